"""Follows the walks of `layout`."""

from refinterp.oracle.kernels.cpu.native.primitives import Words, inline, least, split
from refinterp.oracle.kernels.cpu.native.vectors import LANES


@inline
def offset(walk: Words, index: int) -> int:
    total, rank = 0, walk[0]
    for axis in range(1, rank):
        index, position = split(index, walk[2 * axis - 1])
        total += position * walk[2 * axis]
    return total + index * walk[2 * rank]


@inline
def tabulate(table: Words, walk: Words, start: int, count: int) -> None:
    """The offsets of `count` indices from `start` on."""
    done = 0
    while done < count:
        run = least(count - done, walk[1] - split(start + done, walk[1])[1])
        first, step = offset(walk, start + done), walk[2]
        for i in range(run):
            table[done + i] = first + i * step
        done += run


@inline
def tabulate_columns(table: Words, walk: Words, start: int, count: int) -> None:
    """Lanes beyond the last column get that one again. What they compute is never stored."""
    tabulate(table, walk, start, count)
    for lane in range(LANES):
        table[count + lane] = table[count - 1]


@inline
def is_contiguous(walk: Words, size: int) -> bool:
    return walk[0] == 1 and walk[2] == size


@inline
def are_adjacent(offsets: Words, size: int) -> bool:
    """Whether one vector's worth of elements, of `size` bytes each, lie side by side."""
    gaps = 0
    for lane in range(1, LANES):
        gaps |= offsets[lane] - offsets[0] - lane * size
    return gaps == 0
