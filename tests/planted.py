"""An `onnx.backend` module: onnxruntime with faults planted at named nodes. Use it through `check_planted`."""

import ctypes
import json
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

TARGET = "backend:tests.planted"


def check_planted(model, inputs=None, *, faults, **options):
    """`faults` maps each kind of fault to the names of the nodes that have it. See `Planted` for the kinds."""
    import refinterp

    return refinterp.check(model, [TARGET], inputs, options={"faults": json.dumps(faults)}, **options).results[0]


def prepare(model, faults="{}"):
    return Planted(model, json.loads(faults))


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _scale(graph, node, factor):
    """Multiply the node's first output by the tensor `factor`."""
    result, raw = node.output[0], f"{node.output[0]}:raw"
    node.output[0] = raw
    position = list(graph.node).index(node)
    graph.node.insert(position + 1, helper.make_node("Mul", [raw, factor], [result]))


class Planted:
    """Kinds: wrong (0.1% too large), fused (wrong by `factor` unless its output is exposed), leaks (wrong from the
    second run on), jitters (one ulp off on every other run), flakes (wrong on every seventh run), refuses, segfaults,
    hangs, and segfaults_fused. `attributes` maps node names to attributes that are replaced."""

    def __init__(self, model, faults):
        import onnxruntime

        self.runs, self.varying = 0, {}
        exposed = {info.name for info in model.graph.output}
        nodes = [(graph, node) for graph in _graphs(model.graph) for node in graph.node]
        self.kinds = set()
        for graph, node in nodes:
            kinds = {kind for kind, names in faults.items() if kind != "factor" and node.name in names}
            if node.output[0] in exposed:
                kinds -= {"fused", "segfaults_fused"}
            self.kinds |= kinds
            for name, value in faults.get("attributes", {}).get(node.name, {}).items():
                kept = [attribute for attribute in node.attribute if attribute.name != name]
                del node.attribute[:]
                node.attribute.extend([*kept, helper.make_attribute(name, value)])
            for kind in kinds & {"wrong", "fused"}:
                factor = f"{node.name}:{kind}"
                graph.initializer.append(numpy_helper.from_array(np.float32(faults.get("factor", 1.001)), factor))
                _scale(graph, node, factor)
            for kind in kinds & {"leaks", "jitters", "flakes"}:
                self.varying[f"{node.name}:{kind}"] = kind
                model.graph.input.append(
                    helper.make_tensor_value_info(f"{node.name}:{kind}", onnx.TensorProto.FLOAT, [])
                )
                _scale(graph, node, f"{node.name}:{kind}")
        if "refuses" in self.kinds:
            raise NotImplementedError("this operator is not implemented")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(self, inputs):
        if self.kinds & {"segfaults", "segfaults_fused"}:
            ctypes.string_at(0)
        if "hangs" in self.kinds:
            time.sleep(3600)
        factors = {
            "leaks": 1 + 0.01 * self.runs,
            "jitters": 1 + 2**-23 * (self.runs % 2),
            "flakes": 1 + 0.01 * (self.runs % 7 == 6),
        }
        self.runs += 1
        feeds = dict(zip((info.name for info in self.session.get_inputs()), inputs, strict=False))
        return self.session.run(None, feeds | {n: np.array(factors[k], np.float32) for n, k in self.varying.items()})
