"""Kernels with one thread per line or window, so that each sum is one ascending chain.

A line is the `length` elements that differ only in the reduced axes. `starts` lays out the lines and `steps` one line.
A result of the input's shape is written at the input's offsets, so that input must be dense.
"""

from refinterp.oracle.kernels.cuda.indexing import locate, locate_tap, split
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.runtime import Scalar, cuda, kernel
from refinterp.oracle.kernels.cuda.scalars import REDUCTIONS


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
                is_inside, offset = locate_tap(position, tap, geometry)
                if is_inside:
                    total = combine(total, x[start + offset])
            y[i] = total


for _name, (_combine, _identity) in REDUCTIONS.items():
    _define_reduce(_name, _combine, _identity)
    if _name in ("sum", "prod"):
        _define_accumulate(_name, _combine)
    if _name in ("sum", "max"):
        _define_pool(_name, _combine, _identity)
