"""Memory that may be on the device, on the host or on both, and the views of it that kernels read."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cuda import elementwise, movement, runtime  # noqa: F401  (define the kernels)
from refinterp.oracle.kernels.cuda.indexing import Table, layout
from refinterp.oracle.kernels.cuda.memory import DeviceMemory
from refinterp.oracle.kernels.cuda.runtime import DeviceArray

Shape = tuple[int, ...]


class Device:
    def __init__(self, capacity: int) -> None:
        self.memory = DeviceMemory(capacity)
        self.launches = 0

    def launch(self, name: str, threads: int, *arguments: Any, block: int = runtime.BLOCK_THREADS) -> None:
        """Those `arguments` that are tuples are tables."""
        if threads:  # a launch with none is an error
            ready = [self.memory.table(x) if type(x) is tuple else x for x in arguments]
            runtime.launch(name, -(-threads // block), block, *ready)
            self.launches += 1

    def empty(self, shape: Shape, dtype: np.dtype = FLOAT64) -> "View":
        """A dense result, for a kernel to fill."""
        require_size(shape)
        buffer = Buffer(self, np.empty(math.prod(shape), dtype))
        return View(buffer, buffer.mirror.reshape(shape))

    def view_of(self, x: Tensor) -> "View":
        """Nothing is sent yet. It will go in the order in which it lies, and without the repeats of a broadcast."""
        x = np.asarray(x)
        if x.flags.c_contiguous:
            return View(Buffer(self, x.reshape(-1), x), x)
        core = x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]
        order = sorted(range(x.ndim), key=lambda axis: -abs(core.strides[axis]))
        source = core.transpose(order)
        if source.flags.c_contiguous:
            return View(Buffer(self, source.reshape(-1), source), x)
        mirror = np.empty(source.shape, x.dtype)
        view = np.broadcast_to(mirror.transpose(np.argsort(order)), x.shape)
        return View(Buffer(self, mirror.reshape(-1), source), view)

    def map(self, name: str, *operands: tuple["View", np.dtype], dtype: np.dtype = FLOAT64) -> "View":
        """Runs an elementwise kernel. Each operand comes with the type that it is read in."""
        result = self.empty(np.broadcast_shapes(*(x.shape for x, _ in operands)), dtype)
        if result.array.size:
            arguments = [part for x, read in operands for part in (x.data(read), x.stretched(result.shape).layout())]
            self.launch(name, result.array.size, result.data(), *arguments)
        return result


class Buffer:
    """Flat memory that never changes once it is filled.

    `mirror` is its place on the host. Until it is fetched, that is address space that nothing touches, whose views let
    NumPy work out shapes and strides.
    """

    def __init__(self, device: Device, mirror: Tensor, source: Tensor | None = None) -> None:
        self.device, self.mirror = device, mirror
        self._source = source
        """The host array that it was made from, if no kernel made it."""
        self._is_fetched = source is not None and source.flags.c_contiguous
        self._copies: dict[np.dtype, DeviceArray] = {}
        self.dtype = FLOAT32 if is_float(mirror.dtype) and mirror.itemsize < 4 else mirror.dtype
        """Its type on the device. Float32 holds every narrower float exactly."""
        if source is None:
            self._copies[self.dtype] = runtime.allocate((max(mirror.size, 1),), self.dtype)

    @property
    def is_on_host(self) -> bool:
        """Whether it can be read without the bus."""
        return self._is_fetched or self._source is not None or not self.mirror.size

    def is_kept(self, dtype: np.dtype) -> bool:
        """Whether it is a weight, whose copy in that type stays on the device from one run to the next."""
        return self._source is not None and self.device.memory.keeps(self._source, dtype)

    def data(self, dtype: np.dtype) -> DeviceArray:
        """What crosses the bus in every run does so in its own type, and is widened on the device."""
        if dtype not in self._copies:
            if self._source is not None and (dtype == self.dtype or self.mirror.size <= 1 or self.is_kept(dtype)):
                self._copies[dtype] = self.device.memory.upload(self._source, dtype)
            else:
                self._copies[dtype] = View(self, self.mirror).copy(dtype).data()
        return self._copies[dtype]

    def fetch(self) -> None:
        if not self._is_fetched and self.mirror.size:
            if self._source is None:
                self.device.memory.download(self._copies[self.dtype], self.mirror)
            else:
                self.mirror.reshape(self._source.shape)[...] = self._source
        self._is_fetched = True


class View(NamedTuple):
    buffer: Buffer
    array: Tensor
    """A view of the buffer's mirror. Its elements mean nothing until the buffer is fetched."""

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return tuple(stride // self.array.itemsize for stride in self.array.strides)

    @property
    def start(self) -> int:
        if not self.array.size:
            return 0
        return (self.array.ctypes.data - self.buffer.mirror.ctypes.data) // self.array.itemsize

    def data(self, dtype: np.dtype | None = None) -> DeviceArray:
        return self.buffer.data(self.buffer.dtype if dtype is None else dtype)

    def layout(self, axes: Iterable[int] | None = None, *, from_start: bool = True) -> Table:
        """Of layouts whose offsets are added up, only one may count `from_start`."""
        chosen, strides = list(range(self.array.ndim) if axes is None else axes), self.strides
        start = self.start if from_start else 0
        return layout([self.shape[axis] for axis in chosen], [strides[axis] for axis in chosen], start)

    def seen_as(self, array: Tensor) -> "View":
        """`array` must be a view of this one's."""
        return View(self.buffer, array)

    def stretched(self, shape: Shape) -> "View":
        return self if shape == self.shape else self.seen_as(np.broadcast_to(self.array, shape))

    def reshaped(self, *shape: Any) -> "View":
        try:
            return self.seen_as(self.array.reshape(*shape, copy=False))
        except ValueError:  # no strides give that shape, or it is wrong, which the next line says too
            dense = self.copy()
            return dense.seen_as(dense.array.reshape(*shape))

    def dense(self) -> "View":
        """In C order, from the start of a buffer."""
        return self if self.array.flags.c_contiguous and not self.start else self.copy(FLOAT64)

    def copy(self, dtype: np.dtype | None = None) -> "View":
        result = self.buffer.device.empty(self.shape, self.buffer.dtype if dtype is None else dtype)
        result.fill(self)
        return result

    def fill(self, source: "View") -> None:
        """Only for a part of a new buffer."""
        if count := self.array.size:
            self.buffer.device.launch("copy", count, self.data(), self.layout(), source.data(), source.layout(), count)

    def fetched(self) -> Tensor:
        """Of a larger buffer, only this part crosses the bus."""
        if not self.buffer.is_on_host and 2 * self.array.size <= self.buffer.mirror.size:
            return self.copy().fetched()
        self.buffer.fetch()
        return self.array
