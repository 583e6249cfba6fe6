"""Quantised operators, against the spec's formulas and onnxruntime."""

import ml_dtypes
import numpy as np
import onnx.reference
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto as T

import refinterp
from refinterp.errors import InvalidNode
from tests.models import evaluate, normal, single_node
from tests.ops.one_node import OneNode

f32, u8 = np.float32, np.uint8


def codes(*shape, dtype=u8):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


def test_an_exact_tie_goes_to_even_before_the_zero_point_is_added():
    node = OneNode("QuantizeLinear", f32([1, 3, 5, -1, 1000, -np.inf]), f32(2), u8(1))
    assert node.verdict(u8([1, 3, 3, 1, 255, 0])) == "right"
    assert node.verdict(u8([2, 2, 4, 0, 255, 0])) == "wrong"


@pytest.mark.parametrize(("precision", "expected"), [("float64", 3), ("declared", 4)])
def test_the_quotient_is_rounded_only_with_declared_types(precision, expected):
    """The quotient is 3.4999999, whose nearest float32 is 3.5."""
    model, feeds = single_node("QuantizeLinear", f32(0.35), f32(0.1))
    assert refinterp.Interpreter(model, precision=precision).run(feeds)["y0"] == expected


def test_only_a_near_tie_may_go_either_way():
    node = OneNode("QuantizeLinear", f32([0.35, 0.3501]), f32(0.1))
    assert [node.verdict(u8(y)) for y in ([3, 4], [4, 4], [4, 3], [5, 4])] == ["right", "right", "wrong", "wrong"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("scale", [0.1, 3.0, 0.007])
def test_division_and_reciprocal_both_pass(scale, dtype):
    scale = dtype(scale)
    x = (np.arange(-4000, 4000) / 2 * scale).astype(dtype)
    node = OneNode("QuantizeLinear", x, scale, np.int16(0), opset=21)
    assert {node.verdict(np.rint(steps).astype(np.int16)) for steps in (x / scale, x * (1 / scale))} == {"right"}
    assert node.verdict(np.floor(x / scale).astype(np.int16)) == "wrong"


def test_a_ragged_last_block():
    x, scale, zero = f32([[2, 4, 6, 9, 100]]), f32([[2, 3, 10]]), np.array([[0, 1, -1]], ml_dtypes.int4)
    y = evaluate("QuantizeLinear", x, scale, zero, block_size=2, opset=21)
    assert y.tolist() == [[1, 2, 3, 4, 7]]
    assert evaluate("DequantizeLinear", y, scale, zero, block_size=2, opset=21).tolist() == [[2, 4, 6, 9, 80]]
    with pytest.raises(InvalidNode, match="block_size 3"):
        evaluate("QuantizeLinear", x, scale, zero, block_size=3, opset=21)


def test_quantising_to_float8_keeps_fractions():
    x = f32([0.6, 1e4, np.nan])
    for saturate, largest in ((1, 448), (0, np.nan)):
        y = evaluate("QuantizeLinear", x, f32(2), output_dtype=T.FLOAT8E4M3FN, saturate=saturate, opset=21)
        assert_array_equal(y, [0.3125, largest, np.nan])


def test_dynamic_quantisation_of_zeros():
    assert [y.tolist() for y in evaluate("DynamicQuantizeLinear", f32([0, 0]), outputs=3)] == [[0, 0], 1, 0]


def test_a_symmetric_range_has_two_zero_points_that_do_not_mix():
    node, scale = OneNode("DynamicQuantizeLinear", f32([-1, 0, 0.3, 1]), outputs=3), f32(2 / 255)
    assert node.verdict(u8([0, 127, 165, 254]), scale, u8(127)) == "right"
    assert node.verdict(u8([0, 128, 166, 255]), scale, u8(128)) == "right"
    assert node.verdict(u8([0, 128, 166, 255]), scale, u8(127)) == "wrong"
    assert node.verdict(u8([0, 128, 166, 255]), scale * f32(1.001), u8(128)) == "wrong"


def test_zero_points_per_row_and_per_column():
    a, b, a_zero, b_zero = codes(3, 3), codes(3, 2, dtype=np.int8), codes(3), codes(2, dtype=np.int8)
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert_array_equal(evaluate("MatMulInteger", a, b, a_zero, b_zero), expected, strict=True)


def test_an_exact_tie_in_requantisation_follows_the_spec():
    node = OneNode("QLinearMatMul", u8([[1], [3]]), f32(0.5), u8(0), u8([[1]]), f32(1), u8(0), f32(1), u8(1))
    assert (node.verdict(u8([[1], [3]])), node.verdict(u8([[2], [3]]))) == ("right", "imprecise")
    assert node.verdict(u8([[0], [3]])) == "wrong"


def test_qlinear_conv_has_no_rule_for_ties():
    node = OneNode("QLinearConv", u8([[[1, 2]]]), f32(0.5), u8(0), u8([[[1]]]), f32(1), u8(0), f32(1), u8(1))
    assert [node.verdict(u8([[y]])) for y in ([1, 2], [2, 2], [1, 3])] == ["right", "right", "wrong"]


IMAGE, FILTERS, SCALES = codes(1, 4, 30, 30), codes(6, 2, 3, 3), f32([1, 2, 3, 4, 5, 6]) / 100
GEOMETRY = {"group": 2, "pads": [1, 0, 2, 1], "strides": [1, 2]}


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("QuantizeLinear", (f32(np.arange(6000).reshape(-1, 6) / 200), SCALES, codes(6)), {}),
        ("DynamicQuantizeLinear", (normal(100_000),), {"outputs": 3}),
        ("DynamicQuantizeLinear", (f32(np.arange(-255, 256) / 10),), {"outputs": 3}),
        ("DynamicQuantizeLinear", (f32(np.arange(511) / 2),), {"outputs": 3}),
        ("MatMulInteger", (codes(2, 9, 700), codes(700, 6), u8(3), codes(6)), {}),
        ("QLinearMatMul", (codes(900, 8), f32(0.1), u8(128), codes(8, 6), SCALES, codes(6), f32(2), u8(9)), {}),
        ("ConvInteger", (IMAGE, FILTERS, u8(7), u8(200)), GEOMETRY),
        (
            "QLinearConv",
            (IMAGE, f32(0.1), u8(99), FILTERS, SCALES, u8(128), f32(2), u8(77), np.arange(6, dtype=np.int32) * 999),
            GEOMETRY,
        ),
    ],
)
def test_onnxruntime_passes_and_one_step_off_fails(name, inputs, options):
    node = OneNode(name, *inputs, **options)
    y, *rest = node.on_onnxruntime()
    assert (node.verdict(y, *rest), node.verdict(y ^ 1, *rest)) == ("right", "wrong")


@pytest.mark.parametrize(
    ("unpacked", "packed", "spelling", "word"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 7], [136, 198, 250], {"bits": 3}, T.UINT8),
        ([1, 2, 3], [3137], {"bits": 5}, T.UINT32),
        ([0, 1, 2, 0, 1, 1, 2], [102, 7], {"radix": 3, "group_size": 5}, T.UINT8),
        ([2] * 39, [(3**39 - 1) % 2**32, (3**39 - 1) >> 32], {"radix": 3, "group_size": 39}, T.UINT32),
    ],
)
def test_pack_and_unpack(unpacked, packed, spelling, word):
    words = evaluate("Pack", u8(unpacked), output_type=word, opset=29, **spelling)
    assert words.tolist() == packed
    assert evaluate("Unpack", words, np.int64(len(unpacked)), opset=29, **spelling).tolist() == unpacked


BLOCKS = (
    "q4_0 32 18, q4_1 32 20, q5_0 32 22, q5_1 32 24, q8_0 32 34, q8_1 32 36, q2_k 256 84, q3_k 256 110, q4_k 256 144, "
    "q5_k 256 176, q6_k 256 210, q8_k 256 292, iq2_xxs 256 66, iq2_xs 256 74, iq3_xxs 256 98, iq1_s 256 50, "
    "iq4_nl 32 18, iq3_s 256 110, iq2_s 256 82, iq4_xs 256 136, iq1_m 256 56, tq1_0 256 54, tq2_0 256 66, "
    "mxfp4 32 17, nvfp4 64 36, q1_0 128 18, q2_0 64 18"
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "elements", "size"), [block.split() for block in BLOCKS.split(",")])
def test_packed_formats_agree_with_onnx_reference(name, elements, size):
    payload, options = codes(40 * int(size)), {"format": f"gguf:{name}", "shape": [40, int(elements)], "opset": 29}
    model, feeds = single_node("DequantizePacked", payload, **options)
    [expected] = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    assert_array_equal(evaluate("DequantizePacked", payload, **options), expected)


@pytest.mark.parametrize(("saturate", "value", "verdict"), [(0, np.nan, "right"), (0, 240, "wrong"), (1, 2, "wrong")])
def test_an_infinity_that_is_not_saturated_becomes_nan_in_fnuz(saturate, value, verdict):
    node = OneNode("QuantizeLinear", f32([np.inf, 1]), f32(1), opset=24, output_dtype=18, saturate=saturate)
    assert node.verdict(np.array([value, 1], ml_dtypes.float8_e4m3fnuz)) == verdict
