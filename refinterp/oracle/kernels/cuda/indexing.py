"""Kernels see flat arrays of any rank through small tables of int64, which the host builds and the device reads."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from refinterp.oracle.kernels.cuda.runtime import DeviceArray, device_function
from refinterp.oracle.kernels.interface import Window

Table: TypeAlias = tuple[tuple[int, ...], ...]
"""One row per axis, and at least one row."""

OUTSIDE = -1


def layout(shape: Iterable[int], strides: Iterable[int]) -> Table:
    """Rows of (length, stride). Axes that step evenly into each other become one, which saves divisions."""
    rows = [(1, 0)]
    for length, stride in zip(shape, strides, strict=True):
        if rows[-1][0] == 1 or rows[-1][1] == length * stride:
            rows[-1] = (rows[-1][0] * length, stride)
        elif length != 1:
            rows.append((length, stride))
    return tuple(rows)


def geometry(window: Window, shape: Sequence[int], strides: Sequence[int]) -> Table:
    """A window over the spatial axes of a tensor, for `locate_tap`."""
    columns = window.output, window.kernel, window.strides, window.dilations, window.before, shape, strides
    return tuple(zip(*columns, strict=True)) or ((1, 1, 1, 1, 0, 1, 0),)


@device_function
def split(index: int, length: int) -> tuple[int, int]:
    """divmod, which a GPU does slowly, with short cuts for the common cases."""
    if index < length:
        return 0, index
    if length == 1:
        return index, 0
    quotient = index // length
    return quotient, index - quotient * length


@device_function
def locate(index: int, layout: DeviceArray) -> int:
    """The offset of the element that is `index`-th in C order."""
    offset = 0
    for axis in range(len(layout) - 1, -1, -1):
        index, coordinate = split(index, layout[axis, 0])
        offset += coordinate * layout[axis, 1]
    return offset


@device_function
def locate_tap(position: int, tap: int, geometry: DeviceArray) -> int:
    """The offset of what an output position reads at a kernel position, both counted in C order, or OUTSIDE."""
    offset = 0
    for axis in range(len(geometry) - 1, -1, -1):
        position, output = split(position, geometry[axis, 0])
        tap, step = split(tap, geometry[axis, 1])
        coordinate = output * geometry[axis, 2] + step * geometry[axis, 3] - geometry[axis, 4]
        if coordinate < 0 or coordinate >= geometry[axis, 5]:
            return OUTSIDE
        offset += coordinate * geometry[axis, 6]
    return offset
