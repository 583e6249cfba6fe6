"""An `onnx.backend` module: onnxruntime with faults planted at named nodes. Use it through `check_planted`."""

import ctypes
import json
import time

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

TARGET = "backend:tests.planted"


def check_planted(model, inputs=None, *, faults, **options):
    """`faults` maps each kind of fault to the names of the nodes that have it. See `Planted` for the kinds."""
    import refinterp

    return refinterp.check(model, [TARGET], inputs, options={"faults": json.dumps(faults)}, **options).results[0]


def prepare(model, faults="{}", optimize=True):
    return Planted(model, json.loads(faults), optimize)


CONDITIONS = {
    "batched": "size = Shape <end = 1> (X)  one = Constant <value_int = 1> ()  holds = Greater (size, one)",
    "last_is_1": "size = Shape <start = -1> (X)  one = Constant <value_int = 1> ()  holds = Equal (size, one)",
    "large": "sizes = Abs (X)  top = ReduceMax <keepdims = 0> (sizes)  c = Constant <value_float = 50.0> ()"
    "  holds = Greater (top, c)",
    "has_zero": "sizes = Abs (X)  low = ReduceMin <keepdims = 0> (sizes)  c = Constant <value_float = 0.0> ()"
    "  holds = Equal (low, c)",
    "empty": "size = Size (X)  c = Constant <value_int = 0> ()  holds = Equal (size, c)",
    "filled": "size = Size (X)  c = Constant <value_int = 0> ()  holds = Greater (size, c)",
    "third_iteration": "c = Constant <value_int = 2> ()  holds = Equal (X, c)",
}
"""On X, which is the node's last input, or for `third_iteration` the first input of the body around it."""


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


def _offset_when(graph, node, condition, operand):
    """Add 0.5 to the node's first output where a condition holds."""
    result, raw, prefix = node.output[0], f"{node.output[0]}:raw", f"{node.name}:when:"
    text = f"""g (float X, float RAW) => (float Y) {{ {CONDITIONS[condition]}  flag = CastLike (holds, RAW)
        two = Add (flag, flag)  unit = Constant <value_float = 0.25> ()  quarter = CastLike (unit, RAW)
        offset = Mul (two, quarter)  Y = Add (RAW, offset) }}"""
    node.output[0], names = raw, {"X": operand, "RAW": raw, "Y": result}
    for position, added in enumerate(onnx.parser.parse_graph(text).node, list(graph.node).index(node) + 1):
        added.input[:], added.output[:] = ([names.get(n, prefix + n) for n in x] for x in (added.input, added.output))
        graph.node.insert(position, added)


def _widen(model):
    for graph in _graphs(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
                info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        for weight in graph.initializer:
            weight.CopyFrom(numpy_helper.from_array(_retyped(numpy_helper.to_array(weight), "f2", "f4"), weight.name))


def _retyped(x, old, new):
    return x.astype(new) if x.dtype == old else x


class Planted:
    """Kinds: wrong (0.1% too large), fused (wrong by `factor` unless its output is exposed), leaks (wrong from the
    second run on), jitters (one ulp off on every other run), flakes (wrong on every seventh run), refuses, segfaults,
    hangs, segfaults_fused, optimised (wrong by `factor` with the optimiser on), needs_optimiser (refused with it off),
    shy (refused if its output is exposed), stale (the loaded model gives its first answer for ever), stale_input (it
    keeps its last input), tired (it refuses other inputs than its first) and wide (no fault: a float16 model is held
    in float32 throughout), rounds (no fault: one ulp off with the optimiser on), uncut (wrong by `factor` only in an
    optimised graph of one output and over 20 nodes), remembers (wrong by `factor` on other inputs than the loaded
    model's first). `unit_axis` names outputs of the model that get a further axis of length 1.
    `attributes` maps node names to attributes that are replaced, and `when` maps them to one of `CONDITIONS`."""

    def __init__(self, model, faults, optimize):
        import onnxruntime

        self.runs, self.varying, self.answer, self.first = 0, {}, None, None
        exposed = {info.name for info in model.graph.output}
        nodes = [(graph, node) for graph in _graphs(model.graph) for node in graph.node]
        self.kinds, self.factor = set(), faults.get("factor", 1.001)
        self.has_unit_axis = [info.name in faults.get("unit_axis", ()) for info in model.graph.output]
        for graph, node in nodes:
            kinds = {kind for kind, names in faults.items() if kind not in ("factor", "type") and node.name in names}
            if node.output[0] in exposed:
                kinds -= {"fused", "segfaults_fused"}
            else:
                kinds -= {"shy"}
            kinds -= {"needs_optimiser"} if optimize else {"optimised", "rounds", "uncut"}
            if len(exposed) > 1 or len(nodes) <= 20:
                kinds -= {"uncut"}
            if condition := faults.get("when", {}).get(node.name):
                if condition != "third_iteration":
                    _offset_when(graph, node, condition, node.input[-1])
                elif graph is not model.graph:
                    _offset_when(graph, node, condition, graph.input[0].name)
            self.kinds |= kinds
            for name, value in faults.get("attributes", {}).get(node.name, {}).items():
                kept = [attribute for attribute in node.attribute if attribute.name != name]
                del node.attribute[:]
                node.attribute.extend([*kept, helper.make_attribute(name, value)])
            for kind in kinds & {"wrong", "fused", "optimised", "uncut", "rounds"}:
                factor = f"{node.name}:{kind}"
                value = np.array(1 + 2**-23 if kind == "rounds" else self.factor, faults.get("type", "float32"))
                graph.initializer.append(numpy_helper.from_array(value, factor))
                _scale(graph, node, factor)
            for kind in kinds & {"leaks", "jitters", "flakes", "remembers"}:
                self.varying[f"{node.name}:{kind}"] = kind
                model.graph.input.append(
                    helper.make_tensor_value_info(f"{node.name}:{kind}", onnx.TensorProto.FLOAT, [])
                )
                _scale(graph, node, f"{node.name}:{kind}")
        if self.kinds & {"refuses", "shy", "needs_optimiser"}:
            raise NotImplementedError("this operator is not implemented")
        if "wide" in self.kinds:
            _widen(model)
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
        self.first = self.first or inputs
        is_other = {"tired", "remembers"} & self.kinds and not all(map(np.array_equal, inputs, self.first))
        factors["remembers"] = self.factor if is_other else 1
        if "tired" in self.kinds and is_other:
            raise RuntimeError("a buffer is corrupt")
        inputs = [*inputs[:-1], self.first[-1]] if "stale_input" in self.kinds else inputs
        feeds = dict(zip((info.name for info in self.session.get_inputs()), inputs, strict=False))
        feeds |= {name: np.array(factors[kind], np.float32) for name, kind in self.varying.items()}
        if self.answer is None or "stale" not in self.kinds:
            self.answer = self._run_wide(feeds) if "wide" in self.kinds else self.session.run(None, feeds)
        return [x[..., None] if has else x for x, has in zip(self.answer, self.has_unit_axis, strict=True)]

    def _run_wide(self, feeds):
        results = self.session.run(None, {name: _retyped(x, "f2", "f4") for name, x in feeds.items()})
        return [_retyped(x, "f4", "f2") for x in results]
