"""An `onnx.backend` module that computes the output `y` with one kernel for the whole layer normalisation before it.

The other tensors come from onnx.reference, node by node.
"""

import numpy as np
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator


class Fusing:
    def __init__(self, model, bug):
        self.graph, self.bug, self.evaluator = model.graph, bug, ReferenceEvaluator(model)
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    def run(self, inputs):
        feeds = dict(zip((info.name for info in self.graph.input), inputs, strict=True))
        results = dict(zip(self.evaluator.output_names, self.evaluator.run(None, feeds), strict=True))
        if "y" in results and len(self.graph.node) == 9:
            results["y"] = self.normalised(feeds["x"].astype(np.float64)).astype(np.float32)
        elif "y" in results and self.bug == "factor":  # too small to show over the pattern, and only in the lone node
            results["y"] = results["y"] * np.float32(1.000001)
        return results

    def normalised(self, x):
        variance = x.var(-1, keepdims=True, ddof=self.bug == "unbiased")
        epsilon = 2e-4 if self.bug == "epsilon" else self.weights["epsilon"]
        y = (x - x.mean(-1, keepdims=True)) / np.sqrt(variance + epsilon) * self.weights["scale"] + self.weights["bias"]
        if self.bug == "stale":
            y[3, 5] += 1e-3
        return y


def prepare(model, bug=""):
    return Fusing(model, bug)
