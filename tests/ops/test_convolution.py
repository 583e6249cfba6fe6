"""Convolution and pooling where onnxruntime can't vouch for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refinterp.errors import InvalidNode, LimitExceeded
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

RAMP = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)


def row(*values, dtype=np.float32):
    return np.array([[values]], dtype)


def test_grouped_transposed_convolution_matches_a_loop():
    x, w, bias = (normal(*shape, dtype=np.float64) for shape in ((2, 4, 5), (4, 3, 3), (6,)))
    full = np.zeros((2, 6, 4 * 3 + 2 * 2 + 1 + 1)) + bias[:, None]
    for n, c, i, m, tap in np.ndindex(2, 4, 5, 3, 3):
        full[n, c // 2 * 3 + m, i * 3 + tap * 2] += x[n, c, i] * w[c, m, tap]
    y = evaluate("ConvTranspose", x, w, bias, group=2, strides=[3], dilations=[2], pads=[2, 1], output_padding=[1])
    assert_allclose(y, full[:, :, 2:-1], rtol=1e-13)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"output_shape": [4], "opset": 11}, [10, 102, 20, 200]),
        ({"output_shape": [4], "opset": 10}, [1, 10, 102, 20]),
        ({"auto_pad": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"auto_pad": "SAME_LOWER"}, [10, 102, 20, 200]),
        ({"output_shape": [7]}, [1, 10, 102, 20, 200, 0, 0]),
    ],
)
def test_transposed_convolution_generates_its_pads(options, expected):
    assert_array_equal(evaluate("ConvTranspose", row(1, 2), row(1, 10, 100), strides=[2], **options), row(*expected))


def test_same_transposed_convolution_fills_its_stride():
    assert_array_equal(
        evaluate("ConvTranspose", row(1, 2), row(3), strides=[2], auto_pad="SAME_UPPER"), row(3, 0, 6, 0)
    )


def test_same_padding_counts_the_dilation():
    geometry = {"auto_pad": "SAME_LOWER", "dilations": [3], "kernel_shape": [2]}
    assert_array_equal(evaluate("Conv", RAMP, row(10, 1), **geometry), row(2, 3, 14, 25, 30))
    assert_array_equal(evaluate("MaxPool", -RAMP, **geometry), -row(2, 3, 1, 2, 3))


def test_deformable_convolution_in_one_dimension():
    offsets = np.array([[[-0.5, 0.25, 0, 0], [0, 0, 0.5, 0.5]]], np.float32)
    assert_array_equal(evaluate("DeformConv", RAMP, row(1, 100), offsets, opset=19), row(200.5, 302.25, 453, 254))


def test_col2im_keeps_large_integers_exact():
    columns = np.array([[[2**60, 1], [2**60 + 1, 7]]])
    assert_array_equal(evaluate("Col2Im", columns, [1, 3], [1, 2]), [[[[2**60, 2**60 + 2, 7]]]])


def test_valid_padding_has_one_length_in_either_ceil_mode():
    assert_array_equal(
        evaluate("MaxPool", RAMP, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1), row(2, 4)
    )


def test_either_divisor_passes_under_ceil_mode():
    pool = OneNode("AveragePool", RAMP, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1)
    assert [pool.verdict(row(1.5, 3.5, last)) for last in (2.5, 5, 4)] == ["right", "right", "wrong"]


def test_what_ceil_mode_adds_is_not_padding():
    y = evaluate(
        "AveragePool", row(3, 3, 3, 6), kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1
    )
    assert_array_equal(y, row(2, 4, 3))


def test_counted_padding_is_wrong_unless_asked_for():
    pool = OneNode("AveragePool", RAMP, kernel_shape=[2], strides=[2], pads=[1, 0])
    assert [pool.verdict(row(first, 2.5, 4.5)) for first in (1, 0.5)] == ["right", "wrong"]


@pytest.mark.parametrize(("opset", "verdict"), [(19, "right"), (22, "wrong")])
def test_a_window_beyond_the_input_may_stay_until_opset_22(opset, verdict):
    pool = OneNode("MaxPool", RAMP, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1, opset=opset)
    assert pool.verdict(row(1, 3, 5)) == "right"
    assert pool.verdict(row(1, 3, 5, -np.inf)) == verdict
    assert pool.verdict(row(1, 3, 5, 77)) == "wrong"


def test_any_index_of_a_tied_maximum_passes():
    pool = OneNode("MaxPool", row(7, 7, 1, 7), kernel_shape=[2], strides=[2], outputs=2)
    indices = [row(first, 3, dtype=np.int64) for first in (0, 1, 2, 3)]
    assert [pool.verdict(row(7, 7), found) for found in indices] == ["right", "right", "wrong", "wrong"]
    assert pool.verdict(row(7, 1), indices[0]) == "wrong"


def test_integer_padding_never_wins_a_maximum():
    y = evaluate("MaxPool", row(-128, -5, dtype=np.int8), kernel_shape=[2], pads=[1, 1])
    assert_array_equal(y, row(-128, -5, -5, dtype=np.int8), strict=True)


def test_the_first_lp_pools_take_a_fractional_p():
    assert_allclose(evaluate("LpPool", row(4, -9, 16), kernel_shape=[2], p=0.5, opset=1), row(25, 49))
    assert_allclose(evaluate("GlobalLpPool", row(4, -9, 16), p=0.5, opset=1), row(81))


def test_ceil_mode_may_apply_under_valid_padding():
    pool = OneNode("MaxPool", RAMP, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1)
    assert [pool.verdict(y) for y in (row(2, 4), row(2, 4, 5), row(2, 4, 0))] == ["right", "right", "wrong"]


def test_unpooling_may_count_in_the_given_shape():
    unpool = OneNode("MaxUnpool", row([9]), [[[[3]]]], [1, 1, 3, 3], kernel_shape=[2, 2])
    places = [9 * np.eye(9, dtype=np.float32)[index].reshape(1, 1, 3, 3) for index in (4, 3, 2)]
    assert [unpool.verdict(y) for y in places] == ["right", "right", "wrong"]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Conv", [RAMP, row(1, 1)], {"strides": [0]}, "strides"),
        ("Conv", [RAMP, row(1, 1)], {"kernel_shape": [3]}, "kernel_shape"),
        ("Conv", [RAMP, row(1, 1)], {"auto_pad": "SAME"}, "auto_pad"),
        ("Conv", [RAMP, row(1, 1)], {"auto_pad": "SAME"}, "auto_pad"),
        ("ConvTranspose", [RAMP, row(1, 1)], {"group": 2}, "group"),
        ("AveragePool", [RAMP], {"kernel_shape": [9]}, "doesn't fit"),
        ("MaxUnpool", [row(1), [[[-1]]]], {"kernel_shape": [2]}, "negative"),
    ],
)
def test_invalid_nodes_are_refused(op_type, inputs, options, message):
    with pytest.raises(InvalidNode, match=message):
        evaluate(op_type, *inputs, **options)


def test_a_huge_output_is_refused_before_it_is_allocated():
    with pytest.raises(LimitExceeded):
        evaluate("ConvTranspose", RAMP, row(1), strides=[2**40])
