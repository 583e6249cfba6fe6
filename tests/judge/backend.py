"""An `onnx.backend` module in NumPy, with one habit that a waiver forgives, and optionally a real bug behind it."""

import numpy as np
from onnx import numpy_helper

TARGET = "backend:tests.judge.backend"

KERNELS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "MatMul": np.matmul,
    "Exp": np.exp,
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),  # wrong for large values
    "Neg": np.negative,
    "Abs": np.abs,
    "Identity": lambda x: x,
    "Round": np.rint,
    "Shape": lambda x: np.int64(x.shape),
    "Slice": lambda x, starts, ends: x[starts[0] : ends[0]],
}


def prepare(model, habit="", bug=""):
    return Runtime(model.graph, habit, bug)


class Runtime:
    """Habits and bugs act on the node named `b`, and where they say so on the one named `a` that it reads.

    wide       float32 is kept between half-float nodes
    recompute  `b` works `a` out again, in another order
    garbles    the exposed copy of `b` is negated, and what reads it gets the right one
    int32      `b` is limited to the range of int32
    cut        `b` is doubled if `a` is exposed and `first` is not. With `first` unexposed, `y` is an ulp larger

    stale      a row of `b` is zero, but only if `a` is computed in the same graph
    factor     `b` is 0.6% too large
    offset     the elements of `b` that are near zero are 0.001 too large
    ties       `b` rounds ties up
    int8       `b` is limited to the range of int8
    fused      `b` is doubled whenever `a` is computed and not exposed
    """

    def __init__(self, graph, habit, bug):
        self.graph, self.habit, self.bug = graph, habit, bug

    def run(self, inputs):
        values = {weight.name: numpy_helper.to_array(weight) for weight in self.graph.initializer}
        values |= dict(zip((info.name for info in self.graph.input if info.name not in values), inputs, strict=True))
        outputs, declared = [info.name for info in self.graph.output], {name: x.dtype for name, x in values.items()}
        for node in self.graph.node:
            operands = [values[name] for name in node.input]
            operands = [x.astype(np.float32) if x.dtype == np.float16 else x for x in operands]
            result = self._b(node, operands, values, outputs) if node.name == "b" else KERNELS[node.op_type](*operands)
            declared[node.name] = result.dtype if node.op_type == "Shape" else declared[node.input[0]]
            values[node.name] = result if self.habit == "wide" else result.astype(declared[node.name])
        if self.habit == "garbles" and "a" in declared and "b" in values and len(self.graph.node) > 1:
            values["b"] = -values["b"]
        if self.habit == "cut" and "y" in values and self._hides_first(outputs):
            values["y"] = np.nextafter(values["y"], np.inf)
        return [values[name].astype(declared[name]) for name in outputs]

    def _b(self, node, operands, values, outputs):
        producer = next((other for other in self.graph.node if other.name == "a"), None)
        if self.habit == "recompute" and producer:
            left, right = (values[name] for name in producer.input)
            operands[0] = sum(left[:, [k]] * right[k] for k in reversed(range(len(right))))
        y = np.floor(operands[0] + 0.5) if self.bug == "ties" else np.array(KERNELS[node.op_type](*operands))
        if self.bug == "stale" and producer:
            y[-1] = 0
        if self.bug == "offset":
            y[np.abs(y) < 1e-3] += 1e-3
        is_fused = producer is not None and "a" not in outputs
        is_cut = "a" in outputs and self._hides_first(outputs)
        if (is_fused and self.bug == "fused") or (is_cut and self.habit == "cut"):
            y = y * 2
        if self.habit == "int32":
            y = np.minimum(y, 127 if self.bug == "int8" else 2**31 - 1)
        return y * (1.006 if self.bug == "factor" else 1)

    def _hides_first(self, outputs):
        return "first" not in outputs and any(node.name == "first" for node in self.graph.node)
