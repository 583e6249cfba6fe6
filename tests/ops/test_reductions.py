"""Reductions, ranks and products, against NumPy and Python's integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal

from refinterp.errors import InvalidNode
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **over: np.sum(np.abs(x), **over),
    "ReduceL2": lambda x, **over: np.sqrt(np.sum(x * x, **over)),
    "ReduceSumSquare": lambda x, **over: np.sum(x * x, **over),
    "ReduceLogSum": lambda x, **over: np.log(np.sum(x, **over)),
    "ReduceLogSumExp": lambda x, **over: np.log(np.sum(np.exp(x), **over)),
}


def doubles(*shape):
    return np.asarray(normal(*shape, dtype=np.float64))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(array_shapes(min_dims=0, max_dims=4, max_side=4), st.booleans(), st.sampled_from([11, 18]), st.data())
def test_reductions(shape, keepdims, opset, data):
    x, rank = doubles(*shape), len(shape)
    axes = [axis - rank * data.draw(st.booleans()) for axis in range(rank) if data.draw(st.booleans())]
    noop = opset == 18 and data.draw(st.booleans())
    inputs = [x, np.array(axes, np.int64)] if opset == 18 else [x]
    attributes = {"noop_with_empty_axes": int(noop)} if opset == 18 else {"axes": axes or None}
    for name, function in REDUCTIONS.items():
        expected = function(x, axis=tuple(axes) if axes or noop else None, keepdims=keepdims)
        got = evaluate(name, *inputs, keepdims=int(keepdims), opset=opset, **attributes)
        assert_allclose(got, expected, 1e-11, 1e-14, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype", "identity"),
    [
        ("ReduceMax", np.int8, -128),
        ("ReduceMin", np.uint64, 2**64 - 1),
        ("ReduceMin", bool, True),
        ("ReduceProd", int, 1),
    ],
)
def test_reducing_nothing(name, dtype, identity):
    assert evaluate(name, np.zeros(0, dtype), opset=20).tolist() == [identity]


def test_integer_reductions_are_exact():
    x = np.array([2**62 + 1, 2**62 + 3, -5])
    assert evaluate("ReduceSum", x[1:]).tolist() == [2**62 - 2]
    assert evaluate("ReduceMean", x).tolist() == [(2**63 - 1) // 3]
    assert evaluate("ReduceMean", np.int32([-1, -2])).tolist() == [-1]
    assert evaluate("CumSum", x, np.array(0), exclusive=1, reverse=1).tolist() == [2**62 - 2, -5, 0]
    assert evaluate("Gemm", x[None, 1:], np.array([[1], [1]]), x[2:], beta=-2.0).tolist() == [[2**62 + 8]]
    assert OneNode("ReduceSum", x[1:]).verdict(np.array([2**62])) == "wrong"


def test_ties_go_by_index():
    x = np.array([[-(2**63), 5, 5, -(2**63), 5]])
    assert evaluate("TopK", x, np.array([4]), outputs=2)[1].tolist() == [[1, 2, 4, 0]]
    assert evaluate("TopK", x, np.array([3]), outputs=2, largest=0)[1].tolist() == [[0, 3, 1]]
    assert evaluate("TopK", np.float32(x), k=2, outputs=2, opset=1)[1].tolist() == [[1, 2]]
    assert evaluate("ArgMax", x, axis=1, select_last_index=1).tolist() == [[4]]
    assert OneNode("TopK", x, np.array([2]), outputs=2).verdict([[5, 5]], [[2, 1]]) == "wrong"


def test_unsorted_top_k_may_come_in_any_order():
    node = OneNode("TopK", np.float32([1, 9, 7, 8]), np.array([2]), outputs=2, sorted=0)
    assert node.verdict(np.float32([8, 9]), [3, 1]) == "right"
    assert node.verdict(None, [3, 1]) == "right"
    assert node.verdict(np.float32([8, 9]), [1, 3]) == "wrong"
    assert node.verdict(np.float32([7, 9]), [2, 1]) == "wrong"


def test_only_a_row_with_nan_is_open():
    node = OneNode("ArgMax", np.float32([[1, np.nan, 2], [1, 3, 2]]), axis=1, keepdims=0)
    assert [node.verdict(y) for y in ([1, 1], [2, 1], [2, 2])] == ["right", "right", "wrong"]


@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3))]
)
def test_matmul(left, right):
    a, b = doubles(*left), doubles(*right)
    assert_allclose(evaluate("MatMul", a, b), a @ b, 1e-12, strict=True)


def test_gemm():
    a, b, c = doubles(3, 2), doubles(4, 3), doubles(4)
    options = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": -2.0}
    assert_allclose(evaluate("Gemm", a, b, c, opset=6, broadcast=1, **options), a.T @ b.T / 2 - 2 * c, 1e-12)
    assert_allclose(evaluate("Gemm", b, a, np.array(np.nan), beta=0.0), b @ a, 1e-12)
    with pytest.raises(InvalidNode, match="must be equal"):
        evaluate("Gemm", a, b, c, opset=6, **options)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("aB,c", [(2, 3), (4,)]),
        ("ij,jk,jl,m->lk", [(2, 3), (3, 4), (3, 5), (2,)]),
        (",i->", [(), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    tensors = [doubles(*shape) for shape in shapes]
    assert_allclose(evaluate("Einsum", *tensors, equation=equation), np.einsum(equation, *tensors), 1e-11, strict=True)


@pytest.mark.parametrize("equation", ["ij->ii", "ij->k", "i->i", "ii", "ij,jk", "i1"])
def test_bad_equations(equation):
    with pytest.raises(InvalidNode):
        evaluate("Einsum", doubles(2, 3), equation=equation)


def test_det():
    x = doubles(2, 3, 7, 7)
    assert_allclose(evaluate("Det", x), np.linalg.det(x), 1e-11)
    assert_array_equal(evaluate("Det", np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]]])), [-1, 0, 0])


@pytest.mark.parametrize(
    ("op_type", "x", "got", "verdict"),
    [
        ("ReduceProd", [[2, 3, 1], [1e25, 1e25, 1e-25]], [6, np.inf], "right"),
        ("ReduceProd", [[2, 3, 1], [1e-25, 1e-25, 1e25]], [6, 0], "right"),
        ("ReduceProd", [[2, 3, 1], [1e25, 1e-25, 1e25]], [6, np.inf], "wrong"),
        ("ReduceL2", [[3, 4], [3e25, 4e25]], [5, np.inf], "right"),
        ("ReduceL2", [[3, 4], [3e25, 4e25]], [5, 4e25], "wrong"),
        ("ReduceL2", [[3, 4], [3e18, 4e18]], [5, np.inf], "wrong"),
    ],
)
def test_a_value_on_the_way_may_leave_the_range(op_type, x, got, verdict):
    assert OneNode(op_type, np.float32(x), [1], keepdims=0).verdict(np.float32(got)) == verdict
