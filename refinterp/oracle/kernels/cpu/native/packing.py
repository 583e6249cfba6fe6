"""Copies blocks of a product's operands into the order in which register tiles read them, widening on the way.

The right operand becomes panels of `COLUMNS` columns, each stored row by row.
"""

from refinterp.oracle.kernels.cpu import host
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


@inline
def _place(packed: Doubles, column: int, depth: int) -> Doubles:
    panel, within = split(column, COLUMNS)
    return advance(packed, panel * COLUMNS * depth + within)


@inline
def pack_right(
    packed: Doubles, b: int, format_: int, absolute: int, rows: Words, depth: int, columns: Words, width: int
) -> None:
    for top in range(0, depth, STRIP):
        bottom = least(top + STRIP, depth)
        for j in range(0, width, LANES):
            target, offsets, start = _place(packed, j, depth), advance(columns, j), b + columns[j]
            if are_adjacent(offsets, size_of(format_)):
                for k in range(top, bottom):
                    prefetch(start + rows[k + STRIP])
                    store(target, k * COLUMNS, magnitude_if(absolute, read_adjacent(start + rows[k], format_)))
            else:
                for k in range(top, bottom):
                    store(target, k * COLUMNS, magnitude_if(absolute, read_scattered(b + rows[k], offsets, format_)))


@inline
def pack_transposed(
    packed: Doubles, b: int, format_: int, absolute: int, depth: int, columns: Words, width: int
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


@inline
def pack_left(packed: Doubles, a: int, format_: int, absolute: int, step: int, depth: int) -> None:
    """One row, whose elements are `step` bytes apart."""
    whole = depth & -LANES if step == size_of(format_) else 0
    for k in range(0, whole, LANES):
        store(packed, k, magnitude_if(absolute, read_adjacent(a + k * step, format_)))
    for k in range(whole, depth):
        packed[k] = first_lane(magnitude_if(absolute, read_one(a + k * step, format_)))
