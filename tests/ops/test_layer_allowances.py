"""The rule of each network layer admits onnxruntime in float32 and float16, and still sees a 0.1% error."""

import numpy as np
import pytest

from tests.models import normal
from tests.ops.one_node import OneNode


def draw(*shape, seed=0):
    """Float64 marks the inputs that take the type under test."""
    return normal(*shape, seed=seed, dtype=np.float64)


def recurrent(gates):
    return [draw(30, 2, 8), draw(1, gates * 16, 8) / 3, draw(1, gates * 16, 16) / 4, draw(1, gates * 32)]


IMAGE, ROWS, FOUR = draw(2, 4, 12, 13) + 1, draw(6, 768) * 8, draw(4)
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
BOXES, LABELS = np.array([[-2, 1.5, 9, 7], [3.3, 3, 14, 11.1]]), np.array([0, 5, 2, 700, 2, 1])
HEADS = [draw(2, 4, 20, 16), draw(2, 2, 20, 16), draw(2, 2, 20, 16, seed=1)]

CASES = [
    ("Conv", [IMAGE, draw(6, 2, 3, 3), draw(6)], {"group": 2}),
    ("ConvTranspose", [draw(1, 64, 50), draw(64, 4, 16), FOUR], {"strides": [8], "pads": [4, 4]}),
    ("DeformConv", [IMAGE, draw(3, 4, 2, 2), draw(2, 8, 11, 12)], {"opset": 19}),
    ("Col2Im", [draw(1, 8, 12), np.array([4, 5]), np.array([2, 2])], {}),
    ("AveragePool", [IMAGE], POOL | {"count_include_pad": 1}),
    ("MaxPool", [np.round(IMAGE)], POOL | {"outputs": 2, "storage_order": 1}),
    ("LpPool", [IMAGE], POOL | {"p": 3}),
    ("GlobalAveragePool", [IMAGE], {}),
    ("GlobalLpPool", [IMAGE], {}),
    ("BatchNormalization", [IMAGE, FOUR, -FOUR, FOUR, FOUR**2], {}),
    ("BatchNormalization", [IMAGE, FOUR, -FOUR, FOUR, FOUR**2], {"training_mode": 1, "outputs": 3}),
    ("InstanceNormalization", [draw(1, 4, 30_000), FOUR, -FOUR], {}),
    ("GroupNormalization", [IMAGE, FOUR, -FOUR], {"num_groups": 2, "opset": 21}),
    ("LayerNormalization", [ROWS, draw(768), draw(768, seed=1)], {"outputs": 3}),
    ("RMSNormalization", [ROWS, draw(768)], {"opset": 23}),
    ("LpNormalization", [ROWS], {}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 1.0}),
    ("Softmax", [ROWS], {}),
    ("Softmax", [draw(1, 50_257)], {}),
    ("LogSoftmax", [ROWS], {}),
    ("NegativeLogLikelihoodLoss", [-abs(ROWS), LABELS, abs(draw(768))], {"ignore_index": 2}),
    ("SoftmaxCrossEntropyLoss", [ROWS, LABELS], {"outputs": 2}),
    ("RNN", recurrent(1), {"hidden_size": 16}),
    ("GRU", recurrent(3), {"hidden_size": 16, "linear_before_reset": 1}),
    ("LSTM", recurrent(4), {"hidden_size": 16, "clip": 1.0, "outputs": 3}),
    ("Attention", HEADS, {"opset": 23, "is_causal": 1, "softcap": 30.0}),
    ("RotaryEmbedding", [HEADS[0], draw(2, 20, 8), draw(2, 20, 8, seed=1)], {"opset": 23}),
    *[
        ("Resize", [IMAGE, None, None, np.array([2, 4, 7, 30])], {"mode": mode})
        for mode in ("nearest", "linear", "cubic")
    ],
    ("Resize", [IMAGE, None, np.array([1, 1, 0.4, 0.3], np.float32)], {"mode": "cubic", "antialias": 1}),
    *[("GridSample", [IMAGE, draw(2, 6, 6, 2)], {"mode": mode}) for mode in ("nearest", "bilinear", "bicubic")],
    ("AffineGrid", [draw(2, 2, 3), np.array([2, 1, 7, 30])], {"opset": 20}),
    ("RoiAlign", [IMAGE, BOXES, np.array([1, 0])], {"output_height": 3, "output_width": 2}),
    ("MaxRoiPool", [IMAGE, np.c_[[1, 0], BOXES]], {"pooled_shape": [3, 7]}),
]


def in_type(dtype, op_type, inputs, options):
    return OneNode(op_type, *(x.astype(dtype) if x is not None and x.dtype == float else x for x in inputs), **options)


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_float32_passes_and_a_small_error_fails(case):
    node = in_type(np.float32, *case)
    first, *others = node.on_onnxruntime()
    assert node.verdict(first, *others) == "right"
    assert node.verdict(first * np.float32(1.001), *others) == "wrong"


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_float16_passes_and_a_large_error_fails(case):
    node = in_type(np.float16, *case)
    first, *others = node.on_onnxruntime()
    assert node.verdict(first, *others) == "right"
    assert node.verdict(first * np.float16(1.25), *others) == "wrong"
