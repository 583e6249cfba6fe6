"""An `onnx.backend` module in NumPy for Exp and Sub. Its optimiser computes the two together in float64."""

import numpy as np
from onnx import numpy_helper


def prepare(model, factor="1", optimize=True):
    return Runtime(model.graph, float(factor), optimize)


class Runtime:
    """`factor` is a bug of the fused kernel."""

    def __init__(self, graph, factor, optimize):
        self.graph, self.factor, self.optimize = graph, factor, optimize

    def run(self, inputs):
        values = {weight.name: numpy_helper.to_array(weight) for weight in self.graph.initializer}
        values |= dict(zip((info.name for info in self.graph.input), inputs, strict=True))
        unrounded = {}
        for node in self.graph.node:
            first, [result] = node.input[0], node.output
            if node.op_type == "Exp":
                unrounded[result] = np.exp(values[first].astype(float))
                values[result] = unrounded[result] * (1 + 2**-22 * np.sin(1000 * unrounded[result]))  # a polynomial
            elif self.optimize and first in unrounded:
                values[result] = (unrounded[first] - values[node.input[1]]) * self.factor
            else:
                values[result] = values[first] - values[node.input[1]]
            values[result] = values[result].astype(np.float32)
        return [values[info.name] for info in self.graph.output]
