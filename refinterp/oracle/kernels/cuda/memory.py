"""What crosses the bus. Copies of weights stay on the device."""

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cuda import runtime
from refinterp.oracle.kernels.cuda.indexing import Table, layout
from refinterp.oracle.kernels.cuda.runtime import DeviceArray

_MOST_CONSTANTS = 8192


class _Kept(NamedTuple):
    data: DeviceArray
    size: int
    owner: "weakref.ref[Tensor]"


class DeviceMemory:
    """Keeps copies of arrays that can't change, up to `capacity` bytes. The least recently used go first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.moved = 0
        """The bytes that have crossed the bus, in either direction."""
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        self._constants: dict[Hashable, DeviceArray] = {}

    def keeps(self, x: Tensor, dtype: np.dtype) -> bool:
        return x.size * dtype.itemsize <= self.capacity and _unchanging_owner(x) is not None

    def upload(self, x: Tensor, dtype: np.dtype) -> DeviceArray:
        """A flat copy in C order, which no kernel may write to."""
        if x.size == 1:
            return self._constant((dtype, x.dtype, x.tobytes()), x.reshape(1), dtype)
        owner, size = _unchanging_owner(x), x.size * dtype.itemsize
        if owner is None or size > self.capacity:
            return self._send(x, dtype)
        # An address can be reused, so a copy counts only while the array that it was made from lives.
        key = id(owner), x.ctypes.data, x.dtype, layout(x.shape, x.strides), dtype
        with runtime.LOCK:
            if key not in self._kept or self._kept[key].owner() is not owner:
                self._make_room(size)
                self._kept[key] = _Kept(self._send(x, dtype), size, weakref.ref(owner))
            self._kept.move_to_end(key)
            return self._kept[key].data

    def table(self, table: Table) -> DeviceArray:
        return self._constant(table, table, np.dtype(np.int64))

    def download(self, data: DeviceArray, into: Tensor) -> None:
        """Waits for the kernels that were launched before."""
        data.copy_to_host(into)
        self.moved += into.nbytes

    def _constant(self, key: Hashable, values: Tensor | Table, dtype: np.dtype) -> DeviceArray:
        """Single numbers and tables come up again in every run, and are known by their values."""
        with runtime.LOCK:
            if key not in self._constants:
                if len(self._constants) >= _MOST_CONSTANTS:
                    self._constants.clear()
                array = np.array(values, dtype)
                self._constants[key] = self._filled(runtime.allocate(array.shape, dtype), array)
            return self._constants[key]

    def _send(self, x: Tensor, dtype: np.dtype) -> DeviceArray:
        """An empty array gets one element, so that no kernel is handed a null pointer."""
        flat = np.ascontiguousarray(x, dtype).reshape(-1) if x.size else np.zeros(1, dtype)
        return self._filled(runtime.allocate(flat.shape, dtype), flat)

    def _filled(self, copy: DeviceArray, array: Tensor) -> DeviceArray:
        copy.copy_to_device(array)
        self.moved += array.nbytes
        return copy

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
