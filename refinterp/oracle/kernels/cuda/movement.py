"""Kernels that move elements, with one thread for each."""

from refinterp.oracle.kernels.cuda.indexing import locate, locate_tap, split
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.runtime import cuda, kernel


@kernel("copy")
def _copy(y: Array, y_layout: Array, x: Array, x_layout: Array, count: int) -> None:
    """It converts to the type of `y`, rounding to nearest."""
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        y[locate(i, y_layout)] = x[locate(i, x_layout)]


@kernel("gather")
def _gather(y: Array, x: Array, x_layout: Array, offsets: Array, offsets_layout: Array) -> None:
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        y[i] = x[locate(i, x_layout) + offsets[locate(i, offsets_layout)]]


@kernel("pad")
def _pad(y: Array, x: Array, planes: Array, geometry: Array, positions: int) -> None:
    """Each plane under a window of one element, with zeros around it."""
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        plane, position = split(i, positions)
        is_inside, offset = locate_tap(position, 0, geometry)
        y[i] = x[locate(plane, planes) + offset] if is_inside else 0.0
