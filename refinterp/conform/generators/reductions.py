"""Reductions, rankings and products."""

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Sketch
from refinterp.model.values import Tensor


def _reduce(s: Sketch, x: Tensor) -> None:
    s.node(x, axes=s.axes(x.ndim) if s.chance(0.7) else None)


@generator("ReduceMax ReduceMin")
def extreme(s: Sketch) -> None:
    _reduce(s, s.values(s.shape()))


@generator("ReduceL1 ReduceSum ReduceSumSquare")
@generator("ReduceL2 ReduceLogSumExp ReduceMean", only_floats=True)
def total(s: Sketch) -> None:
    _reduce(s, s.terms(s.shape(1, 3)))


@generator("ReduceLogSum", only_floats=True)
def log_of_total(s: Sketch) -> None:
    _reduce(s, s.positive(s.shape()))


@generator("ReduceProd")
def product(s: Sketch) -> None:
    factors = [1, 1, 1, 2, -1 if s.dtype.kind == "i" else 1] if s.dtype.kind != "f" else [-1.1, 0.7, 0.9, 1.3]
    _reduce(s, s.array(s.numbers.choice(factors, s.shape(1, 2))))


@generator("CumSum CumProd")
def cumulative(s: Sketch) -> None:
    x = (s.terms if s.operator == "CumSum" else s.plain)(s.shape())
    s.node(x, axis=np.array(s.axis(x.ndim), s.pick(np.int64, np.int32)))


def _with_ties(s: Sketch) -> Tensor:
    shape = s.shape()
    return s.numbers.choice(s.values([3]), shape) if s.chance() else s.values(shape)


@generator("ArgMax ArgMin")
def position_of_extreme(s: Sketch) -> None:
    x = _with_ties(s)
    s.node(x, axis=s.maybe(s.axis(x.ndim)))


@generator("TopK")
def top(s: Sketch) -> None:
    x = _with_ties(s)
    axis = s.maybe(s.axis(x.ndim))
    count = s.between(1, x.shape[-1 if axis is None else axis])
    s.node(x, outputs=2, axis=axis, k=count, K=[count])


@generator("Softmax LogSoftmax Hardmax")
def softmax(s: Sketch) -> None:
    x = s.terms(s.shape(2))
    s.node(x, axis=s.maybe(s.axis(x.ndim)))


@generator("Gemm", only_floats=True)
def gemm(s: Sketch) -> None:
    rows, columns, depth = s.between(1, 5), s.between(1, 5), s.pick(3, 1, 8, 70)
    trans_a, trans_b = s.maybe(0, 1, 1), s.maybe(0, 1, 1)
    a, b = (
        s.terms([depth, rows] if trans_a else [rows, depth]),
        s.plain([columns, depth] if trans_b else [depth, columns]),
    )
    c = s.plain(s.broadcastable([rows, columns]))
    s.node(a, b, c if s.opset < 11 else s.maybe(c), transA=trans_a, transB=trans_b)


def matmul_shapes(s: Sketch) -> tuple[list[int], list[int]]:
    batch, depth = s.shape(0, 2), s.pick(3, 1, 8, 70)
    first, second = s.random.sample([batch, s.broadcastable(batch)], 2)
    return [*first, s.between(1, 5), depth], [*second, depth, s.between(1, 5)]


@generator("MatMul")
def matmul(s: Sketch) -> None:
    a, b = matmul_shapes(s)
    s.node(s.terms(a[-1:] if s.chance(0.15) else a), s.plain(a[-1:] if s.chance(0.15) else b))


@generator("Einsum")
def einsum(s: Sketch) -> None:
    equation = s.pick(
        "ij,jk->ik", "bij,bkj->bik", "ji", "ij->j", "ii->i", "ii", "i,j", "i,i", ".ij,.jk->.ik", "kj,ji", "ij,jk,kb->ib"
    )
    sides = dict(zip("bijk.", s.several(5, 1, 4), strict=True))
    shapes = [[sides[letter] for letter in term] for term in equation.partition("->")[0].split(",")]
    s.node(*map(s.plain, shapes), equation=equation.replace(".", "..."))
