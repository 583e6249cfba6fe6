"""Applies a function to each element of broadcast operands."""

import inspect
from collections.abc import Callable
from typing import Any

from refinterp.oracle.kernels.cpu.native.functions import FORMULAS, FUNCTIONS, along_row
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


def _loop(function: Any, arity: int) -> Any:
    """LLVM vectorises it."""

    def loop(count: int, target: Doubles, xs: Doubles, ys: Doubles, zs: Doubles) -> None:
        for i in range(count):
            target[i] = function(*(xs[i], ys[i], zs[i])[:arity])

    return inline(loop)


def elementwise(name: str) -> Callable[..., None]:
    """One loop over adjacent elements serves every layout."""
    arity = len(inspect.signature(FUNCTIONS[name]).parameters)
    apply = along_row(lambda x, *_: FORMULAS[name](x)) if name in FORMULAS else _loop(inline(FUNCTIONS[name]), arity)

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
            apply(count, advance(result, index), xs, ys, zs)
            index += count

    return kernel
