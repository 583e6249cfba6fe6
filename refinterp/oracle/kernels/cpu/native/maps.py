"""Applies a function to each element of broadcast operands."""

import inspect
from collections.abc import Callable

from refinterp.oracle.kernels.cpu.native.functions import FUNCTIONS
from refinterp.oracle.kernels.cpu.native.primitives import (
    Address,
    Doubles,
    Words,
    advance,
    as_words,
    doubles_at,
    inline,
    is_set,
    least,
    split,
)
from refinterp.oracle.kernels.cpu.native.walks import offset

RUN = 512
"""The most elements that are handled at a time."""
BUFFER = RUN + 8
"""An operand's part of the scratch space: a run of its elements, then the address that they were copied from."""


@inline
def _side_by_side(buffer: Doubles, x: int, walk: Words, index: int, count: int) -> Doubles:
    """A run of an operand's elements: in place if they are adjacent there, else copied."""
    start, step, origin = x + offset(walk, index), walk[2], as_words(advance(buffer, RUN))
    if step == 8:
        return doubles_at(start)
    if step:
        for i in range(count):
            buffer[i] = doubles_at(start + i * step)[0]
    elif origin[0] != start:
        origin[0], value = start, doubles_at(start)[0]
        for i in range(least(RUN, walk[1])):
            buffer[i] = value
    return buffer


def elementwise(name: str) -> Callable[..., None]:
    """One loop over adjacent elements serves every layout, and LLVM vectorises it."""
    arity, function = len(inspect.signature(FUNCTIONS[name]).parameters), inline(FUNCTIONS[name])
    apply = inline(lambda x, y, z: function(*(x, y, z)[:arity]))

    def kernel(
        task: int, scratch: Doubles, size: int, share: int, x_walk: Words, y_walk: Words, z_walk: Words,
        result: Doubles, x: Address, y: Address, z: Address, stop: Words,
    ) -> None:  # fmt: skip
        for operand in range(3):
            as_words(scratch)[operand * BUFFER + RUN] = 0
        index, end = task * share, least(task * share + share, size)
        while index < end and not is_set(stop):
            count = least(least(RUN, end - index), x_walk[1] - split(index, x_walk[1])[1])
            xs = _side_by_side(scratch, x, x_walk, index, count)
            ys = _side_by_side(advance(scratch, BUFFER), y, y_walk, index, count) if arity > 1 else xs
            zs = _side_by_side(advance(scratch, 2 * BUFFER), z, z_walk, index, count) if arity > 2 else xs
            target = advance(result, index)
            for i in range(count):
                target[i] = apply(xs[i], ys[i], zs[i])
            index += count

    return kernel
