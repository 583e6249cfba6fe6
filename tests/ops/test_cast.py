"""Casts, against the tables and examples in the spec."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto as T

import refinterp
from refinterp.errors import InvalidNode
from tests.models import evaluate, make_model, node
from tests.ops.one_node import OneNode

NAN, INF = np.nan, np.inf


def cast(x, to, opset=28, **attributes):
    return evaluate("Cast", x, to=to, opset=opset, **attributes)


@pytest.mark.parametrize(("to", "third"), [(T.FLOAT, 1 / 3), (T.DOUBLE, 1 / 3), (T.FLOAT16, 1365 / 4096)])
def test_only_a_narrowing_cast_rounds(to, third):
    feeds = {"x": np.float32([3])}
    model = make_model([node("Reciprocal", "x", "third"), node("Cast", "third", "y", to=to)], feeds)
    assert refinterp.Interpreter(model).run(feeds)["y"] == third


@pytest.mark.parametrize(
    ("to", "dtype", "gap"), [(T.FLOAT16, np.float16, 2**-10), (T.BFLOAT16, ml_dtypes.bfloat16, 2**-7)]
)
def test_rounds_once_but_admits_rounding_through_float32(to, dtype, gap):
    x = np.array([1 + gap / 2 + 2**-40, 1 + gap / 2])
    assert cast(x, to).tolist() == [1 + gap, 1]
    assert OneNode("Cast", x, to=to).verdict(np.array([1, 1], dtype)) == "right"
    assert OneNode("Cast", x, to=to).verdict(np.array([1, 1 + gap], dtype)) == "wrong"


@pytest.mark.parametrize(
    ("to", "largest", "overflow"),
    [
        (T.FLOAT8E4M3FN, 448, NAN),
        (T.FLOAT8E4M3FNUZ, 240, NAN),
        (T.FLOAT8E5M2, 57344, INF),
        (T.FLOAT8E5M2FNUZ, 57344, NAN),
    ],
)
def test_float8_tables(to, largest, overflow):
    x = np.float32([INF, -1e6, largest * 1.01, NAN])
    assert_array_equal(cast(x, to), [largest, -largest, largest, NAN])
    assert_array_equal(cast(x, to, saturate=0), [overflow, -overflow, largest, NAN])
    assert_array_equal(cast(x[:1], to, opset=19), NAN if to in (T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2FNUZ) else largest)


@pytest.mark.parametrize(
    ("to", "expected"), [(T.FLOAT4E2M1, [6, -6, 2]), (T.FLOAT6E2M3, [7.5, -7.5, 2.25]), (T.FLOAT6E3M2, [28, -28, 2])]
)
def test_floats_without_infinity_always_saturate(to, expected):
    assert cast(np.float32([INF, -100, 2.25]), to, saturate=0).tolist() == expected


@pytest.mark.parametrize(("mode", "expected"), [("up", [1, 2, 2]), ("down", [1, 1, 1]), ("nearest", [1, 1, 2])])
def test_powers_of_two(mode, expected):
    x = np.float32([1, 1.25, 1.5, 0, INF, NAN])
    assert_array_equal(cast(x, T.FLOAT8E8M0, round_mode=mode), [*expected, 2.0**-127, 2.0**127, NAN])
    assert_array_equal(cast(x, T.FLOAT8E8M0, round_mode=mode, saturate=0), [*expected, NAN, NAN, NAN])


def test_integers_and_booleans():
    assert cast(np.int16([200, -129]), T.INT8).tolist() == [-56, 127]
    assert cast(np.int64([9, 2**40 - 1]), T.INT4).tolist() == [-7, -1]
    assert cast(np.array([-1, 7], ml_dtypes.int4), T.UINT2).tolist() == [3, 3]
    assert cast(np.float64([-2.9, 2.9, 2.0**62]), T.INT64).tolist() == [-2, 2, 2**62]
    assert cast(np.float32([0, -0.0, 1e-40, NAN]), T.BOOL).tolist() == [False, False, True, True]
    assert cast(np.int32([2**24 + 1]), T.FLOAT).tolist() == [2**24]
    assert cast(np.int32([70000]), T.FLOAT16).tolist() == [INF]
    assert cast(np.float32([1.5]), "INT32", opset=1).dtype == np.int32


def test_a_float_that_does_not_fit_an_integer_is_open():
    to_byte = OneNode("Cast", np.float32([256, NAN, 255.9, -0.9]), to=T.UINT8)
    assert to_byte.verdict(np.uint8([255, 128, 255, 0])) == "right"
    assert to_byte.verdict(np.uint8([255, 128, 0, 0])) == "wrong"
    assert to_byte.verdict(np.uint8([255, 128, 255, 255])) == "wrong"


def test_strings():
    texts = np.array(["3.14", "1E8", "+inf", "-INF", "nAn"], object)
    assert_array_equal(cast(texts, T.DOUBLE), [3.14, 1e8, INF, -INF, NAN])
    assert cast(np.array([str(2**60 + 1), "-7"], object), T.INT64).tolist() == [2**60 + 1, -7]
    assert cast(np.float32([0.1, 1e-5, -INF, NAN]), T.STRING).tolist() == ["0.1", "0.00001", "-INF", "NaN"]
    assert cast(np.int64([2**60 + 1]), T.STRING).tolist() == [str(2**60 + 1)]
    with pytest.raises(InvalidNode, match="not a number"):
        cast(np.array(["1_000"], object), T.FLOAT)


def test_any_spelling_of_the_right_number_passes():
    printed = OneNode("Cast", np.float32([1 / 3, 1e-5, INF, NAN]), to=T.STRING)
    assert printed.verdict(*printed.on_onnxruntime()) == "right"
    assert printed.verdict(np.array(["0.33333334", "1e-5", "inf", "nan"], object)) == "right"
    assert printed.verdict(np.array(["0.333", "1e-5", "inf", "nan"], object)) == "wrong"


def test_bit_cast():
    assert evaluate("BitCast", np.float32([1]), to=T.INT32, opset=26).tolist() == [0x3F800000]
    assert evaluate("BitCast", np.array([-1], ml_dtypes.int4), to=T.FLOAT4E2M1, opset=26).tolist() == [-6]
    with pytest.raises(InvalidNode, match="same width"):
        evaluate("BitCast", np.int8([1]), to=T.INT4, opset=26)


def test_an_int64_just_above_a_tie_of_bfloat16_is_rounded_once():
    tie = 2**60 + 2**52
    results = evaluate("Cast", np.int64([tie + 1, tie, -tie - 1, tie - 1]), to=T.BFLOAT16)
    assert results.tolist() == [2**60 + 2**53, 2**60, -(2**60) - 2**53, 2**60]


@pytest.mark.parametrize(("value", "verdict"), [(6, "right"), (0, "wrong")])
def test_nan_becomes_six_in_float4(value, verdict):
    cast = OneNode("Cast", np.float32([np.nan, 1]), to=T.FLOAT4E2M1, opset=23)
    assert cast.verdict(np.array([value, 1], ml_dtypes.float4_e2m1fn)) == verdict


@pytest.mark.parametrize(("zero", "verdict"), [(-0.0, "right"), (0.0, "wrong")])
def test_float8_keeps_the_sign_of_a_zero(zero, verdict):
    cast = OneNode("Cast", np.float32([-0.0, 1]), to=T.FLOAT8E4M3FN, opset=21)
    assert cast.verdict(np.array([zero, 1], ml_dtypes.float8_e4m3fn)) == verdict
