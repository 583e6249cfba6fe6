"""Copies of host arrays on the device. Those of weights stay there."""

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cuda.indexing import Table, layout
from refinterp.oracle.kernels.cuda.runtime import DeviceArray, allocate, cuda


class Strided(NamedTuple):
    """A tensor on the device. Its strides count elements of the flat `data`."""

    data: DeviceArray
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def layout(self, axes: Iterable[int]) -> Table:
        chosen = list(axes)
        return layout([self.shape[axis] for axis in chosen], [self.strides[axis] for axis in chosen])


class _Kept(NamedTuple):
    data: DeviceArray
    size: int
    owner: "weakref.ref[Tensor]"


class DeviceMemory:
    """Keeps copies of arrays that can't change, up to `capacity` bytes. The least recently used go first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        self.table = lru_cache(4096)(_upload_table)

    def upload(self, x: Tensor) -> Strided:
        """In the order in which it lies on the host, and without the repeats of a broadcast."""
        core = x[(..., *(slice(None) if stride else slice(1) for stride in x.strides))]
        order = sorted(range(x.ndim), key=lambda axis: -abs(core.strides[axis]))
        ordered = core.transpose(order)
        strides = dict(zip(order, _dense_strides(ordered.shape), strict=True))
        steps = tuple(strides[axis] if x.strides[axis] else 0 for axis in range(x.ndim))
        return Strided(self._copy(ordered), x.shape, steps)

    def upload_dense(self, x: Tensor) -> Strided:
        """In C order."""
        return Strided(self._copy(x), x.shape, _dense_strides(x.shape))

    def _copy(self, x: Tensor) -> DeviceArray:
        owner = _unchanging_owner(x)
        if owner is None:
            return _to_device(x)
        # An address can be reused, so a copy counts only while the array that it was made from lives.
        key = id(owner), x.ctypes.data, x.dtype, layout(x.shape, x.strides)
        if key in self._kept and self._kept[key].owner() is owner:
            self._kept.move_to_end(key)
            return self._kept[key].data
        size = x.size * _device_type(x.dtype).itemsize
        if size > self.capacity:
            return _to_device(x)
        self._make_room(size)
        self._kept[key] = _Kept(_to_device(x), size, weakref.ref(owner))
        return self._kept[key].data

    def _make_room(self, size: int) -> None:
        self._kept = OrderedDict((key, kept) for key, kept in self._kept.items() if kept.owner() is not None)
        needed = size + sum(kept.size for kept in self._kept.values())
        while needed > self.capacity:
            needed -= self._kept.popitem(last=False)[1].size


def _unchanging_owner(x: Tensor) -> Tensor | None:
    """The array that `x` is a view of, if neither it nor the buffer under it can be written to."""
    while not x.flags.writeable and isinstance(x.base, np.ndarray):
        x = x.base
    buffer: Any = b"" if x.base is None else x.base
    try:
        return x if not x.flags.writeable and memoryview(buffer).readonly else None
    except TypeError:  # not a buffer, so nothing is known of it
        return None


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _device_type(dtype: np.dtype) -> np.dtype:
    """Float32 holds every narrower float exactly."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize <= 4 else FLOAT64


def _to_device(x: Tensor) -> DeviceArray:
    flat = np.ascontiguousarray(x, _device_type(x.dtype)).reshape(-1)
    copy = allocate(flat.size, flat.dtype)
    if flat.size:
        copy.copy_to_device(flat)
    return copy


def _upload_table(table: Table) -> DeviceArray:
    return cuda.to_device(np.array(table, np.int64))
