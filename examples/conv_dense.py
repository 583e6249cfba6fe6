"""Writes a net of two convolutions and a dense layer, whose results on MXNet 1.2.1 change from run to run.

python examples/conv_dense.py conv_dense.onnx
OMP_NUM_THREADS=4 refinterp check conv_dense.onnx --target mxnet@1.2.1
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = {"w1": (64, 3, 7, 7), "w2": (64, 64, 3, 3), "w3": (100, 64), "b3": (100,)}


def conv_dense() -> onnx.ModelProto:
    generator = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["a"], "conv1", kernel_shape=[7, 7], pads=[3] * 4, strides=[2, 2]),
        helper.make_node("Conv", ["a", "w2"], ["b"], "conv2", kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
        helper.make_node("GlobalAveragePool", ["b"], ["c"], "pool"),
        helper.make_node("Flatten", ["c"], ["d"], "flatten"),
        helper.make_node("Gemm", ["d", "w3", "b3"], ["scores"], "dense", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "conv_dense",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, 224, 224))],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, (1, 100))],
        [numpy_helper.from_array(generator.normal(0, 0.1, s).astype(np.float32), name) for name, s in WEIGHTS.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 7)], ir_version=4)


if __name__ == "__main__":
    onnx.save(conv_dense(), sys.argv[1] if len(sys.argv) > 1 else "conv_dense.onnx")
