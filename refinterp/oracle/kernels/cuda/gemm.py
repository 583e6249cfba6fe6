"""The products under matmul and conv: y[batch] = a[batch] @ b[batch] + bias.

Each operand comes with three layouts: of its batches, of its lines (the rows of `a`, the columns of `b`) and of the
terms of a sum. So the patches of a convolution are a view of its padded input, and are never built.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from refinterp.oracle.kernels.cuda.indexing import at_most, locate, split
from refinterp.oracle.kernels.cuda.runtime import SMALL_BLOCKS, cuda, device_function, kernel
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.scalars import add, fma

# A block of SIDE² threads computes TILE² results, taking SIDE terms of each sum at a time. Each thread keeps 4 by 4
# sums, and loads 4 elements of each operand. Those lie SIDE lines apart, and are tuples so that they stay in registers.
SIDE, SHARE = 2 if SMALL_BLOCKS else 16, 4
TILE, THREADS = SIDE * SHARE, SIDE * SIDE
_PITCH = TILE + 1  # puts the terms of one line in different banks of shared memory

Four: TypeAlias = tuple[Any, Any, Any, Any]


@device_function
def _term(value: float, absolute: bool) -> float:
    return abs(np.float64(value)) if absolute else np.float64(value)


@device_function
def _duty(thread: int, along_terms: bool) -> tuple[int, int]:
    """The term and the first line that a thread loads. Neighbouring threads follow the axis that is contiguous."""
    high, low = thread // SIDE & SIDE - 1, thread & SIDE - 1  # the masks tell the compiler that neither is negative
    return (low, high) if along_terms else (high, low)


@device_function
def _starts(start: int, line: int, count: int, lines: Array) -> Four:
    """A line beyond the edge repeats the last one, and its sums are dropped."""
    return (
        start + locate(at_most(count - 1, line), lines),
        start + locate(at_most(count - 1, line + SIDE), lines),
        start + locate(at_most(count - 1, line + 2 * SIDE), lines),
        start + locate(at_most(count - 1, line + 3 * SIDE), lines),
    )


@device_function
def _load(x: Array, starts: Four, term: int, count: int, terms: Array, absolute: bool, beyond: float) -> Four:
    if term >= count:
        return beyond, beyond, beyond, beyond
    step = locate(term, terms)
    return (
        _term(x[starts[0] + step], absolute),
        _term(x[starts[1] + step], absolute),
        _term(x[starts[2] + step], absolute),
        _term(x[starts[3] + step], absolute),
    )


@device_function
def _put(tile: Array, k: int, line: int, values: Four) -> None:
    tile[k, line], tile[k, line + SIDE], tile[k, line + 2 * SIDE], tile[k, line + 3 * SIDE] = values


@device_function
def _get(tile: Array, k: int, line: int) -> Four:
    return tile[k, line], tile[k, line + SIDE], tile[k, line + 2 * SIDE], tile[k, line + 3 * SIDE]


@device_function
def _advance(sums: Four, a: float, b: Four) -> Four:
    return fma(a, b[0], sums[0]), fma(a, b[1], sums[1]), fma(a, b[2], sums[2]), fma(a, b[3], sums[3])


def _unrolled(count: int) -> Callable[..., Four]:
    """Adds `count` terms, from term `k` of the tiles on, in straight code. A loop would keep its counters."""

    def one(sums: Four, a_tile: Array, b_tile: Array, k: int, row: int, column: int) -> Four:
        (a0, a1, a2, a3), b = _get(a_tile, k, row), _get(b_tile, k, column)
        return _advance(sums[0], a0, b), _advance(sums[1], a1, b), _advance(sums[2], a2, b), _advance(sums[3], a3, b)

    if count == 1:
        return device_function(one)
    half = _unrolled(count // 2)

    def both(sums: Four, a_tile: Array, b_tile: Array, k: int, row: int, column: int) -> Four:
        return half(half(sums, a_tile, b_tile, k, row, column), a_tile, b_tile, k + count // 2, row, column)

    return device_function(both)


_multiply_tiles = _unrolled(SIDE)


@device_function
def _store(y: Array, row: int, left: int, columns: int, sums: Four, bias: Array, layout: Array, absolute: bool) -> None:
    at, shift = row * columns + left, _term(bias[locate(row, layout)], absolute)
    if left < columns:
        y[at] = add(sums[0], shift)
    if left + SIDE < columns:
        y[at + SIDE] = add(sums[1], shift)
    if left + 2 * SIDE < columns:
        y[at + 2 * SIDE] = add(sums[2], shift)
    if left + 3 * SIDE < columns:
        y[at + 3 * SIDE] = add(sums[3], shift)


@kernel("gemm")
def _gemm(
    y: Array,
    a: Array, a_batches: Array, a_lines: Array, a_terms: Array, a_along_terms: bool,
    b: Array, b_batches: Array, b_lines: Array, b_terms: Array, b_along_terms: bool,
    bias: Array, bias_layout: Array, batches: int, rows: int, columns: int, terms: int, absolute: bool,
) -> None:  # fmt: skip
    a_tile = cuda.shared.array((SIDE, _PITCH), np.float64)
    b_tile = cuda.shared.array((SIDE, _PITCH), np.float64)
    own_row, own_column = _duty(cuda.threadIdx.x, False)
    a_term, a_line = _duty(cuda.threadIdx.x, a_along_terms)
    b_term, b_line = _duty(cuda.threadIdx.x, b_along_terms)
    down, across = (rows + TILE - 1) // TILE, (columns + TILE - 1) // TILE

    # The bounds of the loops around a barrier are the same for all threads of a block, so all of them reach it.
    for tile in range(cuda.blockIdx.x, batches * down * across, cuda.gridDim.x):
        band, tile_column = split(tile, across)
        batch, tile_row = split(band, down)
        top, left = tile_row * TILE, tile_column * TILE
        a_starts = _starts(locate(batch, a_batches), top + a_line, rows, a_lines)
        b_starts = _starts(locate(batch, b_batches), left + b_line, columns, b_lines)
        zeros = 0.0, 0.0, 0.0, 0.0
        sums = zeros, zeros, zeros, zeros

        # A term beyond the end is -0 * 0. Adding -0 changes no sum, not even the sign of a zero.
        a_next = _load(a, a_starts, a_term, terms, a_terms, absolute, -0.0)
        b_next = _load(b, b_starts, b_term, terms, b_terms, absolute, 0.0)
        for end in range(SIDE, terms + SIDE, SIDE):
            _put(a_tile, a_term, a_line, a_next)
            _put(b_tile, b_term, b_line, b_next)
            cuda.syncthreads()
            a_next = _load(a, a_starts, end + a_term, terms, a_terms, absolute, -0.0)
            b_next = _load(b, b_starts, end + b_term, terms, b_terms, absolute, 0.0)
            sums = _multiply_tiles(sums, a_tile, b_tile, 0, own_row, own_column)
            cuda.syncthreads()

        row, above, column = top + own_row, batch * rows, left + own_column
        if row < rows:
            _store(y, above + row, column, columns, sums[0], bias, bias_layout, absolute)
        if row + SIDE < rows:
            _store(y, above + row + SIDE, column, columns, sums[1], bias, bias_layout, absolute)
        if row + 2 * SIDE < rows:
            _store(y, above + row + 2 * SIDE, column, columns, sums[2], bias, bias_layout, absolute)
        if row + 3 * SIDE < rows:
            _store(y, above + row + 3 * SIDE, column, columns, sums[3], bias, bias_layout, absolute)


@kernel("depthwise")
def _depthwise(
    y: Array, x: Array, x_starts: Array, taps: Array, w: Array, w_starts: Array,
    bias: Array, bias_layout: Array, positions: int, absolute: bool,
) -> None:  # fmt: skip
    """For filters that each read one channel, where a tile would have nothing to share. A thread makes one result.

    A row of `taps` has the offsets of one kernel position in `x` and in `w`.
    """
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        plane = split(i, positions)[0]
        x_start, w_start, total = locate(i, x_starts), locate(plane, w_starts), 0.0
        for tap in range(len(taps)):
            weight, value = w[w_start + taps[tap, 1]], x[x_start + taps[tap, 0]]
            total = fma(_term(weight, absolute), _term(value, absolute), total)
        y[i] = add(total, _term(bias[locate(plane, bias_layout)], absolute))
