"""Kernels with one thread per line or window, so that each sum is one ascending chain.

A line is the `length` elements that differ only in the reduced axes. `starts` lays out the lines and `steps` one line.
A result of the input's shape is written at the input's offsets.
"""

import math

from refinterp.oracle.kernels.cuda.indexing import OUTSIDE, locate, locate_tap, split
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.runtime import Scalar, cuda, kernel
from refinterp.oracle.kernels.cuda.scalars import REDUCTIONS, add, div, exp, maximum, mul, sqrt, sub


def _define_reduce(name: str, combine: Scalar, identity: float) -> None:
    @kernel(f"reduce {name}")
    def reduce(y: Array, x: Array, starts: Array, steps: Array, lines: int, length: int) -> None:
        for line in range(cuda.grid(1), lines, cuda.gridsize(1)):
            start, total = locate(line, starts), identity
            for i in range(length):
                total = combine(total, x[start + locate(i, steps)])
            y[line] = total


def _define_accumulate(name: str, combine: Scalar) -> None:
    @kernel(f"accumulate {name}")
    def accumulate(y: Array, x: Array, starts: Array, steps: Array, lines: int, length: int) -> None:
        for line in range(cuda.grid(1), lines, cuda.gridsize(1)):
            start = locate(line, starts)
            y[start] = total = x[start]
            for i in range(1, length):
                at = start + locate(i, steps)
                y[at] = total = combine(total, x[at])


def _define_pool(name: str, combine: Scalar, identity: float) -> None:
    @kernel(f"pool {name}")
    def pool(y: Array, x: Array, planes: Array, geometry: Array, positions: int, taps: int) -> None:
        for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
            plane, position = split(i, positions)
            start, total = locate(plane, planes), identity
            for tap in range(taps):
                offset = locate_tap(position, tap, geometry)
                if offset != OUTSIDE:
                    total = combine(total, x[start + offset])
            y[i] = total


@kernel("softmax")
def _softmax(y: Array, x: Array, starts: Array, steps: Array, lines: int, length: int) -> None:
    for line in range(cuda.grid(1), lines, cuda.gridsize(1)):
        start, largest, total = locate(line, starts), -math.inf, 0.0
        for i in range(length):
            largest = maximum(largest, x[start + locate(i, steps)])
        for i in range(length):
            at = start + locate(i, steps)
            y[at] = exp(sub(x[at], largest))
            total = add(total, y[at])
        for i in range(length):
            at = start + locate(i, steps)
            y[at] = div(y[at], total)


@kernel("standardize")
def _standardize(
    y: Array, mean: Array, variance: Array, x: Array, starts: Array, steps: Array, lines: int, length: int, eps: float
) -> None:
    for line in range(cuda.grid(1), lines, cuda.gridsize(1)):
        start, total, squares = locate(line, starts), 0.0, 0.0
        for i in range(length):
            total = add(total, x[start + locate(i, steps)])
        mean[line] = centre = div(total, float(length))
        for i in range(length):
            centred = sub(x[start + locate(i, steps)], centre)
            squares = add(squares, mul(centred, centred))
        variance[line] = div(squares, float(length))
        deviation = sqrt(add(variance[line], eps))
        for i in range(length):
            at = start + locate(i, steps)
            y[at] = div(sub(x[at], centre), deviation)


for _name, (_combine, _identity) in REDUCTIONS.items():
    _define_reduce(_name, _combine, _identity)
    if _name in ("sum", "prod"):
        _define_accumulate(_name, _combine)
    if _name in ("sum", "max"):
        _define_pool(_name, _combine, _identity)
