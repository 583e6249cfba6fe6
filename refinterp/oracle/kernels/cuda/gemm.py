"""The tiled product under matmul and conv.

It computes y[batch] = a[batch] @ patches(b[batch]) + bias, where the patches are gathered while a tile is loaded.
A plain matrix is its own patches under a window of one element.
"""

import numpy as np

from refinterp.oracle.kernels.cuda.indexing import OUTSIDE, locate, locate_tap, split
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.runtime import cuda, device_function, kernel
from refinterp.oracle.kernels.cuda.scalars import add, fma

# A block of SIDE² threads computes TILE² results, SHARE² per thread, taking DEPTH terms of each sum at a time.
SIDE, SHARE, DEPTH = 8, 4, 16
TILE, THREADS = SIDE * SHARE, SIDE * SIDE
_PADDED_DEPTH = DEPTH + 1  # puts the rows of a tile in different banks of shared memory


@device_function
def count_tiles(length: int) -> int:
    return (length + TILE - 1) // TILE


@device_function
def _at_most(limit: int, length: int) -> int:
    """The built-in CUDA target can't compile `min`."""
    return length if length < limit else limit


@device_function
def _term(value: float, absolute: bool) -> float:
    return abs(np.float64(value)) if absolute else np.float64(value)


@kernel("gemm")
def _gemm(
    y: Array,
    a: Array, a_batches: Array, a_row_stride: int, a_terms: Array,
    b: Array, b_batches: Array, b_channel_stride: int, b_geometry: Array,
    bias: Array, bias_length: int,
    batches: int, rows: int, columns: int, terms: int, taps: int, absolute: bool,
) -> None:  # fmt: skip
    a_tile = cuda.shared.array((TILE, _PADDED_DEPTH), np.float64)
    b_tile = cuda.shared.array((DEPTH, TILE), np.float64)
    sums = cuda.local.array((SHARE, SHARE), np.float64)
    thread = cuda.threadIdx.x
    own_row, own_column = thread // SIDE, thread % SIDE

    # The bounds of the loops around a barrier are the same for all threads of a block, so all of them reach it.
    for tile in range(cuda.blockIdx.x, batches * count_tiles(rows) * count_tiles(columns), cuda.gridDim.x):
        band, tile_column = split(tile, count_tiles(columns))
        batch, tile_row = split(band, count_tiles(rows))
        top, left = tile_row * TILE, tile_column * TILE
        height, width = _at_most(TILE, rows - top), _at_most(TILE, columns - left)
        a_start, b_start = locate(batch, a_batches) + top * a_row_stride, locate(batch, b_batches)
        for i in range(SHARE):
            for j in range(SHARE):
                sums[i, j] = 0.0

        for first in range(0, terms, DEPTH):
            depth = _at_most(DEPTH, terms - first)
            for slot in range(thread, height * DEPTH, THREADS):
                row, k = slot // DEPTH, slot % DEPTH
                if k < depth:
                    a_tile[row, k] = _term(a[a_start + row * a_row_stride + locate(first + k, a_terms)], absolute)
            for slot in range(thread, depth * TILE, THREADS):
                k, column = slot // TILE, slot % TILE
                if column < width:
                    channel, tap = split(first + k, taps)
                    offset = locate_tap(left + column, tap, b_geometry)
                    at = b_start + channel * b_channel_stride + offset
                    b_tile[k, column] = 0.0 if offset == OUTSIDE else _term(b[at], absolute)
            cuda.syncthreads()
            for k in range(depth):
                for i in range(SHARE):
                    for j in range(SHARE):
                        row, column = own_row + i * SIDE, own_column + j * SIDE
                        if row < height and column < width:
                            sums[i, j] = fma(a_tile[row, k], b_tile[k, column], sums[i, j])
            cuda.syncthreads()

        for i in range(SHARE):
            for j in range(SHARE):
                row, column = own_row + i * SIDE, own_column + j * SIDE
                if row < height and column < width:
                    line, total = batch * rows + top + row, sums[i, j]
                    if bias_length:
                        total = add(total, _term(bias[line % bias_length], absolute))
                    y[line * columns + left + column] = total
