"""The kernel interface with results that stay on the device. This module shapes the launches."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal

import numpy as np

from refinterp.model.dtypes import FLOAT64, is_float
from refinterp.model.values import Tensor, as_tensor
from refinterp.oracle.kernels.cuda import products, reductions, rows  # noqa: F401  (reductions defines kernels)
from refinterp.oracle.kernels.cuda.buffers import Device, Shape, View
from refinterp.oracle.kernels.cuda.indexing import geometry
from refinterp.oracle.kernels.cuda.runtime import BLOCK_THREADS
from refinterp.oracle.kernels.cuda.tensors import BOOL, DeviceTensor, view_on
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window


class ResidentKernels(Kernels):
    """Arguments may be on either side. Results are `DeviceTensor`s."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def adopt(self, x: Tensor) -> Tensor:
        """Floats and Booleans become tensors that go to the device once, when a kernel first reads them."""
        if type(x) is DeviceTensor or not x.size or not (is_float(x.dtype) or x.dtype == BOOL):
            return x
        return _tensor(self.device.view_of(x))

    def fetch(self, x: Any) -> Tensor:
        return x.on_host if type(x) is DeviceTensor else x

    def holds(self, x: Any) -> bool:
        return type(x) is DeviceTensor and x.is_only_on_device

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        return self._map(f"unary {name}", x)

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        return self._map(f"binary {name}", a, b)

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return self._map("affine", x, scale, shift)

    def surround(self, x: Tensor, shape: Shape, place: tuple[slice, ...], fill: Any) -> Tensor:
        if not self.holds(x) or x.dtype != FLOAT64:
            return super().surround(x, shape, place, fill)
        result = self._view(as_tensor(fill).astype(FLOAT64)).stretched(shape).copy(FLOAT64)
        part = result.seen_as(result.array[place])
        part.fill(self._view(x).stretched(part.shape))
        return _tensor(result)

    def amend(self, y: Tensor, where: Tensor, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Picking the elements out would take the host, so all are computed."""
        return np.where(where, function(x), y)

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        return _tensor(products.matmul(self.device, self._factor(a), self._factor(b), absolute))

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        shift = None if bias is None else self._view(bias)
        return _tensor(products.conv(self.device, self._factor(x), self._factor(w), shift, window, groups, absolute))

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        source, result = self._view(x), self.device.empty(x.shape[:2] + window.output)
        tables = source.layout((0, 1)), geometry(window, x.shape[2:], source.strides[2:])
        sizes = prod(window.output), prod(window.kernel)
        self.device.launch(f"pool {name}", result.array.size, result.data(), source.data(FLOAT64), *tables, *sizes)
        return _tensor(result)

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        source, shape = self._view(x), _reduced(x.shape, axes)
        if _has_rows(x, axes) and source.array.flags.c_contiguous:
            return self._along_rows(f"reduce rows {name}", [shape], source, axes)[0]
        return self._along_lines(f"reduce {name}", shape, source, axes)

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        return self._along_lines(f"accumulate {name}", x.shape, self._view(x).dense(), (axis,))

    # Along other axes, neighbouring lines lie side by side, so the steps of these two read coalesced as they are.

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        if not _has_rows(x, (axis,)):
            return super().softmax(self.adopt(x), axis)
        return self._along_rows("softmax", [x.shape], self._view(x), (axis,))[0]

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
        if not _has_rows(x, axes):
            return super().standardize(self.adopt(x), axes, epsilon)
        shapes = [x.shape, _reduced(x.shape, axes), _reduced(x.shape, axes)]
        y, mean, variance = self._along_rows("standardize", shapes, self._view(x), axes, float(epsilon))
        return y, mean, variance

    def _view(self, x: Tensor) -> View:
        return view_on(self.device, x)

    def _factor(self, x: Tensor) -> View:
        """Products read float32 and float64."""
        view = self._view(x)
        if is_float(view.buffer.dtype):
            return view
        return view.copy(FLOAT64) if type(x) is DeviceTensor else self._view(x.astype(FLOAT64))

    def _map(self, name: str, *operands: Tensor) -> Tensor:
        return _tensor(self.device.map(name, *((self._view(x), FLOAT64) for x in operands)))

    def _along_lines(self, name: str, shape: Shape, x: View, axes: Shape) -> Tensor:
        result, lines = self.device.empty(shape), prod(_reduced(x.shape, axes))
        if result.array.size:
            tables = x.layout(i for i in range(len(shape)) if i not in axes), x.layout(axes, from_start=False)
            length = prod(x.shape[axis] for axis in axes)
            self.device.launch(name, lines, result.data(), x.data(FLOAT64), *tables, lines, length)
        return _tensor(result)

    def _along_rows(self, name: str, shapes: list[Shape], x: View, axes: Shape, *more: float) -> list[Tensor]:
        results, count = [self.device.empty(shape) for shape in shapes], prod(_reduced(x.shape, axes))
        arguments = *(y.data() for y in results), x.dense().data(FLOAT64), count, x.array.size // count, *more
        self.device.launch(name, -(-count // rows.ROWS) * BLOCK_THREADS, *arguments)
        return list(map(_tensor, results))


def _tensor(view: View) -> Any:
    return DeviceTensor(view)


def _has_rows(x: Tensor, axes: Shape) -> bool:
    return bool(x.size and axes) and axes == tuple(range(x.ndim - len(axes), x.ndim))


def _reduced(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))
