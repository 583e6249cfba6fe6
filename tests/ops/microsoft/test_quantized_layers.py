"""The QLinear family and the quantisers, against NumPy and onnxruntime."""

import numpy as np
import pytest
from onnx import helper

from refinterp.errors import InvalidNode
from tests.models import normal
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import verdicts

F32, U8 = np.float32, np.uint8
GENERATOR = np.random.default_rng(0)
A, B = GENERATOR.integers(0, 256, (2, 2, 24, 14, 14), U8)
FIRST, SECOND = [A, F32(0.023), U8(120)], [B[0], F32(0.011), U8(7)]
X, Y = (A - 120.0) * FIRST[1], (B[0] - 7.0) * SECOND[1]
EXPONENTIALS = np.exp(X)

CASES = [
    ("QLinearAdd", [*FIRST, *SECOND], {}, 0.031, X + Y),
    ("QLinearMul", [*FIRST, *SECOND], {}, 0.07, X * Y),
    ("QLinearLeakyRelu", FIRST, {"alpha": 0.25}, 0.019, np.maximum(X, X / 4)),
    ("QLinearSigmoid", FIRST, {}, 0.007, 1 / (1 + np.exp(-X))),
    ("QLinearSoftmax", FIRST, {"axis": 2, "opset": 13}, 1 / 256, EXPONENTIALS / EXPONENTIALS.sum(2, keepdims=True)),
    (
        "QLinearSoftmax",
        FIRST,
        {"axis": 2, "opset": 11},
        1 / 4096,
        EXPONENTIALS / EXPONENTIALS.sum((2, 3), keepdims=True),
    ),
    ("QLinearGlobalAveragePool", FIRST, {}, 0.005, X.mean((2, 3), keepdims=True)),
    ("QLinearGlobalAveragePool", FIRST, {"channels_last": 1}, 0.005, X.mean((1, 2), keepdims=True)),
    ("QLinearAveragePool", FIRST, {"kernel_shape": [2, 1]}, 0.019, (X[:, :, 1:] + X[:, :, :-1]) / 2),
    ("QLinearAveragePool", FIRST, {"kernel_shape": [2, 1], "channels_last": 1}, 0.019, (X[:, 1:] + X[:, :-1]) / 2),
    ("QLinearWhere", [B < 99, *FIRST, *SECOND], {}, 0.019, np.where(B < 99, X, Y)),
    ("QLinearConcat", [*FIRST, B[:1], *SECOND[1:]], {"axis": 0}, 0.019, np.concatenate([X, Y[None]])),
]


def node_of(name, inputs, attributes, scale):
    """`opset` is an attribute here."""
    result = [F32(scale), U8(100)]
    inputs = [*result, *inputs] if name == "QLinearConcat" else [*inputs, *result]
    model, feeds = vendor_node(name, *inputs)
    model.graph.node[0].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    return model, feeds


@pytest.mark.parametrize(("name", "inputs", "attributes", "scale", "real"), CASES, ids=[case[0] for case in CASES])
def test_the_formula_and_onnxruntime_pass_and_one_step_in_one_element_does_not(name, inputs, attributes, scale, real):
    model, feeds = node_of(name, inputs, attributes, scale)
    steps = real / F32(scale)
    expected = np.clip(np.rint(steps) + 100, 0, 255).astype(U8)
    assert verdicts(model, feeds, {"y0": expected}) == verdicts(model, feeds) == {"right"}
    off_tie = np.abs(steps % 1 - 0.5)
    at = np.argmin(np.where((off_tie > 0.005) & (expected > 0) & (expected < 255), off_tie, 1))
    expected.flat[at] = int(expected.flat[at]) + np.sign(steps - np.rint(steps)).flat[at]
    assert verdicts(model, feeds, {"y0": expected}) == {"wrong"}


def test_a_tie_may_go_either_way_but_no_further():
    one, zero = F32(1), U8(0)
    model, feeds = vendor_node("QLinearAdd", U8([2]), one, zero, U8([3]), one, zero, F32(2), zero)
    assert [y for y in range(6) if verdicts(model, feeds, {"y0": U8([y])}) == {"right"}] == [2, 3]


def test_absent_zero_points_are_zero_in_the_type_of_the_operands():
    y = vendor_result("QLinearMul", np.int8([-3, 100]), F32(1), None, np.int8([4]), F32(1), None, F32(2))
    assert (y.dtype, y.tolist()) == (np.int8, [-6, 127])


def test_sixteen_bit_quantisers_along_an_axis():
    x, scale, zero = normal(40, 3), F32([0.001, 0.002, 0.0003]), np.int16([5, -900, 0])
    codes = np.int16(np.rint(x.astype(float) / scale) + zero)
    np.testing.assert_array_equal(vendor_result("QuantizeLinear", x, scale, zero, axis=1), codes)
    model, feeds = vendor_node("QuantizeLinear", x, scale, zero, axis=1)
    assert (verdicts(model, feeds), verdicts(model, feeds, {"y0": codes + 1})) == ({"right"}, {"wrong"})
    np.testing.assert_allclose(vendor_result("DequantizeLinear", codes, scale, zero, axis=1), x, atol=0.001)
    assert_sharp(*vendor_node("DequantizeLinear", codes, scale, zero, axis=1))
    with pytest.raises(InvalidNode, match="without an axis"):
        vendor_result("QuantizeLinear", x, scale, zero)


def test_max_pool_with_the_channels_last():
    expected = np.maximum(A[:, 1:], A[:, :-1])
    np.testing.assert_array_equal(vendor_result("NhwcMaxPool", A, kernel_shape=[2, 1]), expected)


def test_a_scale_must_be_a_scalar():
    with pytest.raises(InvalidNode, match="a scale must have the shape"):
        vendor_result("QLinearSigmoid", A, F32([1, 2]), None, F32(1))


@pytest.mark.parametrize(("x", "zero"), [(F32(A), None), (A, np.int8(1))])
def test_an_operand_must_be_bytes_of_one_kind(x, zero):
    with pytest.raises(InvalidNode, match="must both be int8, or both uint8"):
        vendor_result("QLinearSigmoid", x, F32(1), zero, F32(1))
