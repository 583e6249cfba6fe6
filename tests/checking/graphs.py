"""Models and shorthands that the tests of `check` share."""

import numpy as np
from onnx import TensorProto, helper

from tests.models import make_model, node, normal


def found(result):
    return [(finding.kind, *finding.nodes) for finding in result.findings]


def small_net():
    feeds = {"x": normal(1, 3, 12, 12)}
    nodes = [
        node("Conv", "x, w1, b1", "conv1", pads=[1, 1, 1, 1]),
        node("Relu", "conv1", "relu"),
        node("AveragePool", "relu", "pool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("Conv", "pool, w2", "conv2"),
        node("Tanh", "conv2", "tanh"),
        node("Add", "tanh, pool", "add"),
        node("Flatten", "add", "flat"),
        node("Gemm", "flat, w3", "logits"),
        node("Softmax", "logits", "probabilities"),
    ]
    weights = {"w1": normal(4, 3, 3, 3), "b1": normal(4), "w2": normal(4, 4, 1, 1) / 9, "w3": normal(576, 10) / 99}
    return make_model(nodes, feeds, weights=weights), feeds


def loop_net(trips=5):
    """Each iteration takes the Tanh of a product, then adds an outer tensor."""
    body = helper.make_graph(
        [
            node("MatMul", "state, w", "product"),
            node("Tanh", "product", "squashed"),
            node("Add", "squashed, negated", "next"),
            node("Identity", "go", "go_on"),
        ],
        "body",
        [
            helper.make_tensor_value_info("i", TensorProto.INT64, []),
            helper.make_tensor_value_info("go", TensorProto.BOOL, []),
            helper.make_tensor_value_info("state", TensorProto.FLOAT, [2, 8]),
        ],
        [
            helper.make_tensor_value_info("go_on", TensorProto.BOOL, []),
            helper.make_tensor_value_info("next", TensorProto.FLOAT, [2, 8]),
        ],
    )
    feeds = {"x": normal(2, 8)}
    nodes = [node("Neg", "x", "negated"), node("Loop", "trips, true, x", "loop", body=body), node("Abs", "loop", "y")]
    weights = {"w": normal(8, 8) / 3, "trips": np.int64(trips), "true": np.bool_(True)}
    return make_model(nodes, feeds, weights=weights), feeds
