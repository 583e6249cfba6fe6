"""An `onnx.backend` module: onnxruntime with the limits and the faults that its options name."""

import os
import time

import numpy as np
import onnx
from onnx import helper

from tests.conform import backend


def prepare(model, opsets="", types="", constant="", faults="", seconds="0", log=""):
    nodes, fed = model.graph.node, {info.name: info for info in model.graph.input}
    if log:
        with open(log, "a") as file:
            print(*(node.op_type for node in nodes), file=file)
    if opsets and str(model.opset_import[0].version) not in opsets.split(","):
        raise NotImplementedError("this opset is unknown here")
    if types and onnx.TensorProto.DataType.Name(model.graph.input[0].type.tensor_type.elem_type) not in types:
        raise NotImplementedError("this type is unknown here")
    if constant and any(name in fed for node in nodes for name in node.input[int(constant) : int(constant) + 1]):
        raise NotImplementedError("this operand must be an initializer")
    time.sleep(float(seconds))
    changes = {}
    for node in nodes:
        for fault in filter(None, faults.split(",")):
            globals()[fault](node, _settings(node), model, changes)
    return Prepared(backend.prepare(model), [changes.get(info.name) for info in model.graph.output])


class Prepared:
    def __init__(self, prepared, changes):
        self.prepared, self.changes = prepared, changes

    def run(self, inputs):
        return [change(y) if change else y for change, y in zip(self.changes, self.prepared.run(inputs), strict=True)]


def _settings(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _jumbled(y):
    """No reading explains it."""
    return (y + (1 + abs(y)) * np.sin(np.arange(1, y.size + 1)).reshape(y.shape) / 2).astype(y.dtype)


def cubic_and_nearest(node, settings, model, changes):
    if node.op_type == "Resize" and settings.get("mode", b"nearest") != b"linear":
        changes[node.output[0]] = _jumbled


def default_alpha(node, settings, model, changes):
    if node.op_type == "Elu" and "alpha" not in settings:
        node.attribute.append(helper.make_attribute("alpha", 2.0))


def given_alpha(node, settings, model, changes):
    if node.op_type in ("Elu", "Celu") and "alpha" in settings:
        changes[node.output[0]] = _jumbled


def rarer_types(node, settings, model, changes):
    if node.op_type == "Abs":
        changes[node.output[0]] = lambda y: _jumbled(y) if y.dtype != np.float32 else y


def aborts(node, settings, model, changes):
    if node.op_type == "Ceil" or (node.op_type == "Selu" and "gamma" in settings):
        os.write(2, b"assertion failed: rank < 9\n")
        os.abort()
    if node.op_type == "Selu":
        changes[node.output[0]] = _jumbled


def aborts_at_new_opsets(node, settings, model, changes):
    if model.opset_import[0].version > 20:
        os.abort()


def mean_is_zero(node, settings, model, changes):
    if node.op_type == "LayerNormalization" and node.output[1:]:
        changes[node.output[1]] = np.zeros_like


def flat(node, settings, model, changes):
    if node.op_type == "Neg":
        changes[node.output[0]] = lambda y: y[None]


def mean_for_sum(node, settings, model, changes):
    if node.op_type == "Sum":
        node.op_type = "Mean"


def second_of_its_kind(node, settings, model, changes):
    if node.op_type == "Sin" and node != model.graph.node[0]:
        changes[node.output[0]] = _jumbled


def only_matrices_of_three_rows(node, settings, model, changes):
    dims = model.graph.input[0].type.tensor_type.shape.dim
    if node.op_type == "Cos" and (len(dims) != 2 or dims[0].dim_value != 3):
        raise NotImplementedError("not this shape")
