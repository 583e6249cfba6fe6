"""Kernels see flat arrays of any rank through small tables of int64, which the host builds and the device reads."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from refinterp.oracle.kernels.cuda.runtime import DeviceArray, device_function
from refinterp.oracle.kernels.interface import Window

Table: TypeAlias = tuple[tuple[int, ...], ...]
"""It has at least one row."""


def layout(shape: Iterable[int], strides: Iterable[int], start: int = 0) -> Table:
    """A row with the offset of the first element, then rows of (length, stride).

    Axes that step evenly into each other become one, which saves divisions.
    """
    rows = [(1, 0)]
    for length, stride in zip(shape, strides, strict=True):
        if length == 1:
            continue
        if rows[-1][0] == 1 or rows[-1][1] == length * stride:
            rows[-1] = (rows[-1][0] * length, stride)
        else:
            rows.append((length, stride))
    return ((start, 0), *rows)


def geometry(window: Window, shape: Sequence[int], strides: Sequence[int]) -> Table:
    """A window over the spatial axes of a tensor, for `locate_tap`."""
    columns = window.output, window.kernel, window.strides, window.dilations, window.before, shape, strides
    return tuple(zip(*columns, strict=True)) or ((1, 1, 1, 1, 0, 1, 0),)


@device_function
def at_most(limit: int, length: int) -> int:
    """The built-in CUDA target can't compile `min`."""
    return length if length < limit else limit


@device_function
def split(index: int, length: int) -> tuple[int, int]:
    """divmod of numbers that are not negative. A GPU does it slowly, and more so with signs."""
    if index < length:
        return 0, index
    quotient = np.int64(np.uint64(index) // np.uint64(length))
    return quotient, index - quotient * length  # type: ignore[return-value]


@device_function
def locate(index: int, layout: DeviceArray) -> int:
    """The offset of the element that is `index`-th in C order."""
    offset, axis = layout[0, 0], len(layout) - 1
    while axis > 1 and index >= layout[axis, 0]:  # a `for` would be unrolled, at the price of many registers
        index, coordinate = split(index, layout[axis, 0])
        offset += coordinate * layout[axis, 1]
        axis -= 1
    return offset + index * layout[axis, 1]


@device_function
def locate_tap(position: int, tap: int, geometry: DeviceArray) -> tuple[bool, int]:
    """Whether an output position reads the input at a kernel position, both counted in C order, and at which offset."""
    offset = 0
    for axis in range(len(geometry) - 1, -1, -1):
        position, output = split(position, geometry[axis, 0])
        tap, step = split(tap, geometry[axis, 1])
        coordinate = output * geometry[axis, 2] + step * geometry[axis, 3] - geometry[axis, 4]
        if coordinate < 0 or coordinate >= geometry[axis, 5]:
            return False, 0
        offset += coordinate * geometry[axis, 6]
    return True, offset
