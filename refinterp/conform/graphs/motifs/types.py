"""Detours through booleans, integers and quantised values."""

import numpy as np

from refinterp.conform.graphs.motifs.algebra import activation, clip, with_constant
from refinterp.conform.graphs.motifs.layers import pool
from refinterp.conform.graphs.motifs.layouts import concat, pad, reshape, slice_, transpose
from refinterp.conform.graphs.motifs.registry import motif
from refinterp.conform.graphs.seedling import Seedling
from refinterp.model.dtypes import to_onnx

_DETOURS: list[list[type]] = [[], [np.int32], [np.int64], [np.bool_], [np.int32, np.int64], [np.int32, np.bool_]]


def _cast(g: Seedling, x: str, dtype: type) -> str:
    return g.add("Cast", x, to=to_onnx(np.dtype(dtype)))


def _comparison(g: Seedling, x: str) -> str:
    """After a Relu or a Clip, many elements equal the bound."""
    operator = g.pick("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal")
    return g.binary(operator, x, g.other(x) if g.chance(0.3) else g.literal(g.pick(0, 0, 1, 0.5), x))


def _condition(g: Seedling, x: str) -> str:
    if g.chance(0.25):
        shape = g.fitting(x)
        return g.given(g.pick(g.plain(shape, bool), np.full(shape, g.chance())))
    condition = _comparison(g, x)
    for _ in range(g.pick(0, 1, 1, 2)):
        operator = g.pick("Not", "Not", "Not", "And", "Or", "Xor")
        others = [] if operator == "Not" else [_comparison(g, x) if g.chance() else g.tensor(np.array(g.chance()))]
        condition = g.add(operator, condition, *others)
    return condition


@motif(2)
def selection(g: Seedling, x: str) -> str:
    condition = _condition(g, x)
    if g.chance(0.2):
        return g.binary("Mul", x, _cast(g, condition, np.float32))
    for _ in range(g.pick(1, 1, 2)):
        other = g.pick(x, g.other(x), g.other(x), g.tensor(g.literal(0, x)), g.weight(g.fitting(x)))
        x = g.add("Where", condition, *g.random.sample([x, other], 2))
    return x


@motif()
def casts(g: Seedling, x: str) -> str:
    """A detour through a narrower type is no identity."""
    y = x
    for dtype in g.pick(*_DETOURS):
        y = _cast(g, y, dtype)
        y = g.pick(transpose, reshape)(g, y) if g.chance(0.25) else y
    y = _cast(g, y, np.float32)
    return g.binary(g.pick("Add", "Mul"), y, x) if g.chance() else y


@motif()
def integer_arithmetic(g: Seedling, x: str) -> str:
    """Division truncates, so the rules of real numbers don't hold."""
    dtype = g.pick(np.int32, np.int64)
    y = _cast(g, g.add("Mul", x, g.array(8)), dtype) if g.chance() else g.feed(4 * g.plain(g.dims(x), dtype) + 1)
    for _ in range(g.between(1, 3)):
        constant = np.array(g.numbers.choice([1, 2, 3, 4, -1, -3], g.pick([], g.fitting(y))), dtype)
        y = g.add(g.pick("Div", "Div", "Mul", "Mul", "Add", "Sub"), y, constant)
    return g.binary("Add", _cast(g, y, np.float32), x)


@motif(0.5, (2, 3, 4))
def position_of_the_largest(g: Seedling, x: str) -> str:
    """What comes before it can be dropped only if it keeps the order."""
    y = g.pick(with_constant, transpose, activation)(g, x)
    operator = g.pick("ArgMax", "ArgMin")
    return _cast(g, g.add(operator, y, axis=g.axis(g.rank(y)), select_last_index=None), np.float32)


def _grid(g: Seedling, dtype: type) -> tuple[str, str]:
    """A scale and a zero point. The scales are no round numbers, so that round values don't fall on ties."""
    middle = 128 if dtype == np.uint8 else 0
    scale = g.tensor(g.array(g.pick(0.0171, 0.0313, 0.0937)))
    return scale, g.tensor(np.array(middle + g.pick(0, 0, -128, -20), dtype))


def _requantized(g: Seedling, x: str, grid: tuple[str, str]) -> str:
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *grid), *grid)


@motif(1.5, (2, 3, 4, 4))
def quantized(g: Seedling, x: str) -> str:
    """A node between two quantised tensors, which a runtime may compute on the codes."""
    dtype = g.pick(np.uint8, np.uint8, np.int8)
    grid = _grid(g, dtype)
    y = _requantized(g, g.pick(clip, activation)(g, x) if g.chance(0.3) else x, grid)
    if g.chance(0.25):
        operator, other = g.pick("Add", "Mul", "Concat"), _requantized(g, g.other(y), _grid(g, dtype))
        y = g.add(operator, y, other, axis=g.axis(g.rank(y)))
    elif g.chance(0.85):
        y = g.pick(activation, activation, transpose, reshape, slice_, pad, concat, pool if g.rank(y) > 2 else clip)(
            g, y
        )
    return _requantized(g, y, grid if g.chance() else _grid(g, dtype)) if g.chance(0.8) else y


def _dequantized(g: Seedling, shape: list[int], axis: int | None) -> str:
    """A weight with one scale, or one for each position along an axis. Its codes are too small to saturate a sum."""
    scales = abs(g.factor([] if axis is None or g.opset < 13 else [shape[axis]])) / 64
    codes, zero_points = g.numbers.integers(-60, 60, shape, np.int8), np.full(scales.shape, g.pick(0, 0, 3), np.int8)
    return g.add("DequantizeLinear", codes, scales, zero_points, axis=axis if scales.ndim else None)


@motif(1, (2, 3, 4, 4))
def quantized_layer(g: Seedling, x: str) -> str:
    """A runtime's integer kernels take a scale for each column or filter, but none for each term of a sum."""
    dims, grid = g.dims(x), _grid(g, g.pick(np.uint8, np.uint8, np.int8))
    y = _requantized(g, x, grid)
    if len(dims) > 2 and g.chance():
        ones = [1] * (len(dims) - 2)
        y = g.add("Conv", y, _dequantized(g, [dims[1], dims[1], *ones], g.pick(None, 0, 0, 1)), kernel_shape=ones)
    else:
        weight = _dequantized(g, [dims[-1]] * 2, g.pick(None, 1, -1, 0))
        weight = g.add("Transpose", weight) if g.chance(0.25) else weight
        y = g.add(g.pick("MatMul", "Gemm") if len(dims) == 2 else "MatMul", y, weight)
    y = g.pick(with_constant, activation)(g, y) if g.chance() else y
    return _requantized(g, y, grid if g.chance() else _grid(g, g.known[grid[1]].dtype.type)) if g.chance(0.7) else y
