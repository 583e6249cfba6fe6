"""Kernels along the rows of a dense matrix, which they read coalesced.

A block takes ROWS rows. All its threads load a stretch of each into shared memory, neighbour beside neighbour. Then one
thread for each row adds that stretch to its total, so each sum is still one ascending chain.
"""

import math
from collections.abc import Callable

import numpy as np

from refinterp.oracle.kernels.cuda.indexing import at_most
from refinterp.oracle.kernels.cuda.runtime import BLOCK_THREADS, SMALL_BLOCKS, Scalar, cuda, device_function, kernel
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.scalars import REDUCTIONS, add, div, exp, maximum, mul, sqrt, sub

ROWS = 2 if SMALL_BLOCKS else 8
_PITCH = BLOCK_THREADS + 1  # puts the rows in different banks of shared memory


def _folding(combine: Scalar, identity: float, term: Scalar) -> Callable[..., None]:
    @device_function
    def fold(totals: Array, centres: Array, tile: Array, x: Array, top: int, count: int, length: int) -> None:
        """Folds term(element, its row's centre) into `totals`. All threads must call it, and then all may read them."""
        thread, total = cuda.threadIdx.x, identity
        for first in range(0, length, BLOCK_THREADS):
            if first + thread < length:
                for row in range(count):
                    tile[row, thread] = term(x[(top + row) * length + first + thread], centres, row)
            cuda.syncthreads()
            if thread < count:
                for i in range(at_most(BLOCK_THREADS, length - first)):
                    total = combine(total, tile[thread, i])
            cuda.syncthreads()
        if thread < count:
            totals[thread] = total
        cuda.syncthreads()

    return fold


@device_function
def _itself(x: float, centres: Array, row: int) -> float:
    return x


@device_function
def _power(x: float, peaks: Array, row: int) -> float:
    return exp(sub(x, peaks[row]))


@device_function
def _square(x: float, means: Array, row: int) -> float:
    return mul(sub(x, means[row]), sub(x, means[row]))


_peaks, _sums = _folding(maximum, -math.inf, _itself), _folding(add, 0.0, _itself)
_sums_of_powers, _sums_of_squares = _folding(add, 0.0, _power), _folding(add, 0.0, _square)


def _define_reduce(name: str, fold: Callable[..., None]) -> None:
    @kernel(f"reduce rows {name}")
    def reduce(y: Array, x: Array, rows: int, length: int) -> None:
        tile = cuda.shared.array((ROWS, _PITCH), np.float64)
        totals = cuda.shared.array(ROWS, np.float64)
        for top in range(cuda.blockIdx.x * ROWS, rows, cuda.gridDim.x * ROWS):
            count = at_most(ROWS, rows - top)
            fold(totals, totals, tile, x, top, count, length)
            if cuda.threadIdx.x < count:
                y[top + cuda.threadIdx.x] = totals[cuda.threadIdx.x]


@kernel("softmax")
def _softmax(y: Array, x: Array, rows: int, length: int) -> None:
    tile = cuda.shared.array((ROWS, _PITCH), np.float64)
    peaks = cuda.shared.array(ROWS, np.float64)
    totals = cuda.shared.array(ROWS, np.float64)
    for top in range(cuda.blockIdx.x * ROWS, rows, cuda.gridDim.x * ROWS):
        count = at_most(ROWS, rows - top)
        _peaks(peaks, peaks, tile, x, top, count, length)
        _sums_of_powers(totals, peaks, tile, x, top, count, length)
        for row in range(count):
            for at in range((top + row) * length + cuda.threadIdx.x, (top + row + 1) * length, BLOCK_THREADS):
                y[at] = div(_power(x[at], peaks, row), totals[row])


@kernel("standardize")
def _standardize(y: Array, mean: Array, variance: Array, x: Array, rows: int, length: int, epsilon: float) -> None:
    tile = cuda.shared.array((ROWS, _PITCH), np.float64)
    means = cuda.shared.array(ROWS, np.float64)
    deviations = cuda.shared.array(ROWS, np.float64)
    totals = cuda.shared.array(ROWS, np.float64)
    thread = cuda.threadIdx.x
    for top in range(cuda.blockIdx.x * ROWS, rows, cuda.gridDim.x * ROWS):
        count = at_most(ROWS, rows - top)
        _sums(totals, totals, tile, x, top, count, length)
        if thread < count:
            mean[top + thread] = means[thread] = div(totals[thread], float(length))
        cuda.syncthreads()
        _sums_of_squares(totals, means, tile, x, top, count, length)
        if thread < count:
            variance[top + thread] = own = div(totals[thread], float(length))
            deviations[thread] = sqrt(add(own, epsilon))
        cuda.syncthreads()
        for row in range(count):
            for at in range((top + row) * length + thread, (top + row + 1) * length, BLOCK_THREADS):
                y[at] = div(sub(x[at], means[row]), deviations[row])


for _name, (_combine, _identity) in REDUCTIONS.items():
    _define_reduce(_name, _folding(_combine, _identity, _itself))
