"""Small models for tests."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import refinterp


def node(op_type, inputs, outputs, name=None, **attributes):
    """Inputs and outputs are names, separated by commas. The node is named after its first output."""
    inputs, outputs = ([part.strip() for part in names.split(",")] if names else [] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, name or outputs[0], **attributes)


def value_info(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_model(nodes, feeds, outputs=None, weights=None, opset=18, domains=None):
    """Inputs are typed after `feeds`, and outputs by inference. They default to those of the last node."""
    graph = helper.make_graph(
        nodes,
        "test",
        [value_info(name, array) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    imports = [helper.make_opsetid(domain, version) for domain, version in {"": opset, **(domains or {})}.items()]
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=imports, ir_version=ir_version))


def single_node(op_type, *inputs, opset=18, outputs=1, domain="", domain_version=1, **attributes):
    """A model of one node, and its feeds. An input of None is left out."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    only = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], "node", domain=domain, **attributes)
    return make_model([only], feeds, opset=opset, domains={domain: domain_version} if domain else None), feeds


def evaluate(op_type, *inputs, **options):
    """The oracle's output for one node, or the list of them if there are several."""
    model, feeds = single_node(op_type, *inputs, **options)
    results = list(refinterp.Interpreter(model).run(feeds).values())
    return results[0] if len(results) == 1 else results


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def parse(text, opset=18, **weights):
    """A model from a graph in ONNX's text form. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    graphs = [model.graph]
    for graph in graphs:
        for each in graph.node:
            each.name = each.output[0]
            graphs += [attribute.g for attribute in each.attribute if attribute.HasField("g")]
    return model
