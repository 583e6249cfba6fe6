"""Writes examples/tiny.onnx: a Conv, a Relu and a Softmax at opset 11, where `axis=1` spans the trailing axes too."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

TEXT = """
<ir_version: 6, opset_import: ["" : 11]>
tiny (float[1, 3, 8, 8] image) => (float[1, 4, 6, 6] heat) {
    [conv] features = Conv(image, weight)
    [relu] positive = Relu(features)
    [softmax] heat = Softmax<axis = 1>(positive)
}
"""

if __name__ == "__main__":
    model = parser.parse_model(TEXT)
    weight = np.random.default_rng(0).normal(0, 0.2, (4, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
    onnx.save(model, Path(__file__).with_suffix(".onnx"))
