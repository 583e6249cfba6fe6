"""Copies blocks of a product's operands into the order in which register tiles read them, widening on the way.

The right operand becomes panels of `COLUMNS` columns, each stored row by row.
"""

from collections.abc import Callable
from typing import Any

from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.host import PITCH
from refinterp.oracle.kernels.cpu.native.primitives import Doubles, Words, advance, inline, least, prefetch, split
from refinterp.oracle.kernels.cpu.native.vectors import (
    LANES,
    first_lane,
    magnitude_if,
    read_adjacent,
    read_one,
    read_scattered,
    read_transposed,
    size_of,
    store,
)
from refinterp.oracle.kernels.cpu.native.walks import are_adjacent

COLUMNS = host.tile().columns
STRIP = 8
"""The rows of the right operand that are read side by side."""
KINDS = host.COLUMNS + 2 * LANES
"""From a column's offset to what `classify` has noted about it."""
_SCATTERED, _ADJACENT, _WHOLE_PANEL = range(3)
_STRIDE = 16
"""The elements of a row that are widened in one step."""


@inline
def _place(packed: Doubles, column: int, depth: int) -> Doubles:
    panel, within = split(column, COLUMNS)
    return advance(packed, panel * COLUMNS * depth + within)


def by_format(pack: Callable[..., None]) -> Any:
    """Gives float64 and float32 a copy of the loops each, with no test of the format in them."""
    loops = inline(pack)

    @inline
    def choose(format_: int, *arguments: Any) -> None:
        if format_ == 0:
            loops(0, *arguments)
        elif format_ == 1:
            loops(1, *arguments)
        else:
            loops(2 | format_ & 1, *arguments)

    return choose


@by_format
def pack_right(
    format_: int, packed: Doubles, b: int, absolute: int, rows: Words, depth: int, columns: Words, width: int
) -> None:
    size = size_of(format_)
    for top in range(0, depth, STRIP):
        bottom, j = least(top + STRIP, depth), 0
        while j < width:
            target, offsets, start = _place(packed, j, depth), advance(columns, j), b + columns[j]
            if offsets[KINDS] == _WHOLE_PANEL:
                for k in range(top, bottom):
                    prefetch(start + rows[k + STRIP])
                    for lane in range(0, COLUMNS, LANES):
                        values = read_adjacent(start + rows[k] + lane * size, format_)
                        store(target, k * COLUMNS + lane, magnitude_if(absolute, values))
                j += COLUMNS - LANES
            elif offsets[KINDS] == _ADJACENT:
                for k in range(top, bottom):
                    store(target, k * COLUMNS, magnitude_if(absolute, read_adjacent(start + rows[k], format_)))
            else:
                for k in range(top, bottom):
                    prefetch(start + rows[k + STRIP])
                    store(target, k * COLUMNS, magnitude_if(absolute, read_scattered(b + rows[k], offsets, format_)))
            j += LANES


@inline
def classify(columns: Words, width: int, size: int) -> None:
    """Notes after the columns' offsets how `pack_right` can read each vector of them."""
    for j in range(0, width, LANES):
        columns[KINDS + j] = _ADJACENT if are_adjacent(advance(columns, j), size) else _SCATTERED
    for j in range(0, width - COLUMNS + 1, COLUMNS):
        is_whole = True
        for lane in range(0, COLUMNS, LANES):
            is_whole &= (columns[KINDS + j + lane] == _ADJACENT) & (columns[j + lane] == columns[j] + lane * size)
        if is_whole:
            columns[KINDS + j] = _WHOLE_PANEL


@by_format
def pack_transposed(
    format_: int, packed: Doubles, b: int, absolute: int, depth: int, columns: Words, width: int
) -> None:
    """For a right operand whose columns are contiguous, as the weights of PyTorch's linear layers are."""
    size, whole = size_of(format_), depth & -LANES
    for j in range(0, width, LANES):
        target, offsets = _place(packed, j, depth), advance(columns, j)
        for k in range(0, whole, LANES):
            for lane in range(LANES):
                prefetch(b + k * size + offsets[LANES + lane])
            row = k
            for values in read_transposed(b + k * size, offsets, format_):
                store(target, row * COLUMNS, magnitude_if(absolute, values))
                row += 1
        for k in range(whole, depth):
            store(target, k * COLUMNS, magnitude_if(absolute, read_scattered(b + k * size, offsets, format_)))


@by_format
def pack_left(
    format_: int, packed: Doubles, a: int, absolute: int, rows: int, pitch: int, step: int, depth: int
) -> None:
    """A few rows, `pitch` bytes apart, whose elements are `step` bytes apart."""
    for row in range(rows):
        widen_row(format_, advance(packed, row * PITCH), a + row * pitch, absolute, step, depth)


@inline
def widen_row(format_: int, target: Doubles, source: int, absolute: int, step: int, count: int) -> None:
    size = size_of(format_)
    in_vectors = count & -LANES if step == size else 0
    in_strides = in_vectors & -_STRIDE
    for k in range(0, in_strides, _STRIDE):
        for lane in range(0, _STRIDE, LANES):
            store(target, k + lane, magnitude_if(absolute, read_adjacent(source + (k + lane) * size, format_)))
    for k in range(in_strides, in_vectors, LANES):
        store(target, k, magnitude_if(absolute, read_adjacent(source + k * size, format_)))
    for k in range(in_vectors, count):
        target[k] = first_lane(magnitude_if(absolute, read_one(source + k * step, format_)))
