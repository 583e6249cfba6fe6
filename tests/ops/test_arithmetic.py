"""Arithmetic and logic, with expected values from the spec's text and from Python's integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from refinterp.errors import InvalidNode, LimitExceeded
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

A = normal(2, 3, 4, 5, dtype=np.float64)
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("shape", "axis", "lined_up"),
    [((), None, ()), ((1, 1), None, ()), ((4, 5), None, (4, 5)), ((3, 4), 1, (3, 4, 1)), ((2,), 0, (2, 1, 1, 1))],
)
@pytest.mark.parametrize(("name", "function"), [("Sub", np.subtract), ("Div", np.divide), ("Less", np.less)])
def test_legacy_broadcast(name, function, shape, axis, lined_up):
    b = np.asarray(normal(*shape, dtype=np.float64))
    assert_array_equal(evaluate(name, A, b, opset=6, broadcast=1, axis=axis), function(A, b.reshape(lined_up)))


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("Add", (A, A[0]), {"opset": 6}),
        ("Add", (A[0], A), {"opset": 6, "broadcast": 1}),
        ("Add", (A, A[0, 0]), {"opset": 6, "broadcast": 1, "axis": 3}),
        ("Sum", (A, A[0]), {"opset": 6}),
        ("PRelu", (A[0], A), {}),
        ("SwiGLU", (A, A[:1]), {"opset": 28}),
        ("Mod", (A, A), {}),
        ("Gelu", (A,), {"opset": 20, "approximate": "fast"}),
        ("BitShift", (np.uint8(1), np.uint8(1)), {"direction": "UP"}),
    ],
)
def test_what_the_spec_forbids_is_refused(name, inputs, options):
    with pytest.raises(InvalidNode, match=name):
        evaluate(name, *inputs, **options)


def test_a_huge_broadcast_is_refused_before_it_is_allocated():
    with pytest.raises(LimitExceeded):
        evaluate("Mul", np.zeros((10**6, 1), np.float32), np.zeros(10**6, np.float32))


def test_legacy_prelu_has_a_slope_per_channel():
    x, slope = -np.ones((1, 2, 2), np.float32), np.float32([2, 3])
    assert evaluate("PRelu", x, slope, opset=6).tolist() == [[[-2, -2], [-3, -3]]]
    assert evaluate("PRelu", x, slope, opset=7).tolist() == [[[-2, -3], [-2, -3]]]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize(
    ("name", "attributes", "function"),
    [
        ("Add", {}, lambda a, b: a + b),
        ("Sub", {}, lambda a, b: a - b),
        ("Mul", {}, lambda a, b: a * b),
        ("Div", {}, truncated),
        ("Mod", {}, lambda a, b: a % b),
        ("Mod", {"fmod": 1}, lambda a, b: a - truncated(a, b) * b),
        ("Max", {}, max),
        ("Min", {}, min),
    ],
)
def test_int64_is_exact_beyond_float64(name, attributes, function):
    a, b = [2**60 + 1, -(2**60) - 3, 2**55 + 7, -11], [3, 7, -5, -3]
    expected = np.array(list(map(function, a, b)))
    node = OneNode(name, np.array(a), np.array(b), **attributes)
    assert_array_equal(evaluate(name, np.array(a), np.array(b), **attributes), expected, strict=True)
    assert (node.verdict(expected), node.verdict(expected ^ 1)) == ("right", "wrong")


def test_integer_powers():
    assert evaluate("Pow", np.array([3, -3, -1, 2]), np.array([39, 39, -3, -1])).tolist() == [3**39, -(3**39), -1, 0]
    assert evaluate("Pow", np.array([3, 10]), np.float32([39, 0.5])).tolist() == [3**39, 3]


def test_shifts_beyond_the_width():
    x, amount = np.int8([-8, 8, -8, 64]), np.int8([8, 9, -1, 1])
    assert evaluate("BitShift", x, amount, opset=28, direction="RIGHT").tolist() == [-1, 0, -1, 32]
    assert evaluate("BitShift", x, amount, opset=28, direction="LEFT").tolist() == [0, 0, 0, -128]


def test_clip():
    x = np.float32([-INF, 0, INF])
    assert evaluate("Clip", x, np.float32(2), np.float32(1)).tolist() == [1, 1, 1]
    assert evaluate("Clip", x, opset=1, max=1.0).tolist() == [np.finfo(np.float32).min, 0, 1]
    assert OneNode("Clip", x, None, np.float32(1)).verdict(np.float32([-INF, 0, 1])) == "right"


@pytest.mark.parametrize(
    ("name", "inputs", "permitted", "wrong"),
    [
        ("Add", (np.int8([100, 1]), np.int8([100, 1])), [[-56, 2], [127, 2]], [-56, 3]),
        ("Mul", (np.int64([2**62, 3]), np.int64([4, 3])), [[0, 9], [2**63 - 1, 9]], [0, 8]),
        ("Div", (np.int32([1, -7]), np.int32([0, 2])), [[0, -3], [-1, -3]], [0, -4]),
        ("Abs", (np.int8([-128, -1]),), [[-128, 1], [127, 1]], [-128, -1]),
        ("Max", (np.float32([NAN, 1]), np.float32([0, 2])), [[NAN, 2], [0, 2]], [NAN, 1]),
        ("Relu", (np.float32([NAN, 1]),), [[NAN, 1], [0, 1]], [0, NAN]),
        ("Pow", (np.int32([10, 9]), np.float32([0.5, 2])), [[3, 81], [4, 81]], [2, 81]),
        ("Exp", (np.float32([88.5, 0]),), [[np.exp(88.5), 1], [INF, 1]], [2e38, 1]),
        ("Div", (np.float32([1, 1]), np.float32([0, 1])), [[INF, 1]], [7, 1]),
    ],
)
def test_only_open_results_may_differ(name, inputs, permitted, wrong):
    node = OneNode(name, *inputs)
    assert {node.verdict(np.array(y, inputs[0].dtype)) for y in permitted} == {"right"}
    assert node.verdict(np.array(wrong, inputs[0].dtype)) == "wrong"


def test_a_half_type_may_round_a_threshold():
    x = np.float16([0.3, 0.301])
    assert float(x[0]) > 0.3
    node = OneNode("ThresholdedRelu", x, alpha=0.3)
    assert [node.verdict(x * np.float16(kept)) for kept in ([1, 1], [0, 1], [0, 0])] == ["right", "right", "wrong"]


def test_an_odd_exponent_beyond_float64_keeps_the_sign():
    assert evaluate("Pow", np.float32([-1, -1, 1]), np.int64([2**53 + 1, 2**53 + 2, 2**53 + 1])).tolist() == [-1, 1, 1]
