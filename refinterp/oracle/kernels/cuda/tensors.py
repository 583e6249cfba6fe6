"""A tensor on the device that operators can take for a NumPy array.

Views, copies, casts, gathers and NumPy's exact functions keep it on the device. For anything else that reads it, it is
fetched and NumPy does the work. It can't be written to.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float
from refinterp.model.values import Resident, Tensor
from refinterp.oracle.kernels.cuda.buffers import Device, Shape, View
from refinterp.oracle.kernels.cuda.indexing import layout

BOOL = np.dtype(np.bool_)

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""By NumPy's function or ufunc, what stands in for it. That gets the device first, and may return NotImplemented."""


class DeviceTensor(Resident, NDArrayOperatorsMixin):
    def __init__(self, view: View, dtype: np.dtype | None = None) -> None:
        self.place = view
        self.dtype = view.array.dtype if dtype is None else dtype
        """It may be wider than the buffer's type, which makes widening free."""
        self.shape, self.ndim, self.size = view.shape, view.array.ndim, view.array.size
        self.itemsize = self.dtype.itemsize

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """With this, `isinstance` tells it from a sequence or a map as it does any other tensor."""
        return np.ndarray

    def __repr__(self) -> str:
        return f"DeviceTensor({self.dtype}, {list(self.shape)})"

    @property
    def is_only_on_device(self) -> bool:
        return not self.place.buffer.is_on_host

    @cached_property
    def on_host(self) -> Tensor:
        return self.place.fetched().astype(self.dtype, copy=False)

    # What stays on the device

    def viewed(self, function: Callable[..., Tensor], *arguments: Any, **options: Any) -> "DeviceTensor":
        """`function` must give a view, and read no element."""
        return DeviceTensor(self.place.seen_as(function(self.place.array, *arguments, **options)), self.dtype)

    def transpose(self, *axes: Any) -> "DeviceTensor":
        return self.viewed(np.ndarray.transpose, *axes)

    @property
    def T(self) -> "DeviceTensor":
        return self.transpose()

    def swapaxes(self, first: int, second: int) -> "DeviceTensor":
        return self.viewed(np.ndarray.swapaxes, first, second)

    def squeeze(self, axis: int | Shape | None = None) -> "DeviceTensor":
        return self.viewed(np.ndarray.squeeze, axis)

    def reshape(self, *shape: Any) -> "DeviceTensor":
        return DeviceTensor(self.place.reshaped(*shape), self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if dtype == self.dtype or (dtype == FLOAT64 and (is_float(self.dtype) or self.dtype == BOOL)):
            return DeviceTensor(self.place, np.dtype(dtype))
        if dtype == FLOAT32 and self.is_only_on_device:
            return DeviceTensor(self.place.copy(FLOAT32))
        return self._readable().astype(dtype)

    def any(self, *arguments: Any, **options: Any) -> Any:
        return self._apply(np.any, (self, *arguments), options)

    def all(self, *arguments: Any, **options: Any) -> Any:
        return self._apply(np.all, (self, *arguments), options)

    def take(self, indices: Any, axis: int | None = None, mode: Any = "raise") -> Any:
        if axis is None or mode not in ("raise", "clip"):
            return self._readable().take(indices, axis, mode=mode)
        axis, picks = normalize_axis_index(axis, self.ndim), np.asarray(indices, np.intp)
        return self[*[slice(None)] * axis, picks.clip(0, self.shape[axis] - 1) if mode == "clip" else picks, ...]

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            has_ellipsis = any(part is ... for part in parts)
            result = self.viewed(np.ndarray.__getitem__, parts if has_ellipsis else (*parts, ...))
            return result if result.ndim or has_ellipsis else result.on_host[()]
        first = next(i for i, part in enumerate(parts) if type(part) is not slice or part != slice(None))
        indices = parts[first : -1 if parts[-1] is ... else None]
        are_integers = all(isinstance(part, np.ndarray | np.integer) and part.dtype.kind == "i" for part in indices)
        if are_integers and self._gathers_on_device(first, len(indices)):
            return self._gathered(first, indices)
        return self._readable()[from_device(key)]

    def _gathers_on_device(self, first: int, count: int) -> bool:
        """From a weight, sending an index pays if that picks more than the index's own bytes."""
        buffer, picked = self.place.buffer, math.prod(self.shape[:first] + self.shape[first + count :])
        return self.is_only_on_device or (buffer.is_kept(buffer.dtype) and picked * buffer.dtype.itemsize > 8)

    def _gathered(self, first: int, indices: Sequence[Tensor]) -> "DeviceTensor":
        """`indices` pick along adjacent axes, from `first` on."""
        place, device, end = self.place, self.place.buffer.device, first + len(indices)
        offsets = np.zeros((), np.int64)
        for along, size, stride in zip(indices, self.shape[first:end], place.strides[first:end], strict=True):
            if along.size and not -size <= int(along.min()) <= int(along.max()) < size:  # no kernel tests bounds
                raise IndexError(f"an index is out of bounds for an axis of length {size}")
            offsets = np.asarray(offsets + along.astype(np.int64) % max(size, 1) * stride)
        result = device.empty(self.shape[:first] + offsets.shape + self.shape[end:], place.buffer.dtype)
        if result.array.size:
            strides = place.strides[:first] + (0,) * offsets.ndim + place.strides[end:]
            picks = device.view_of(offsets.reshape(offsets.shape + (1,) * (self.ndim - end))).stretched(result.shape)
            source = place.data(), layout(result.shape, strides, place.start)
            device.launch("gather", result.array.size, result.data(), *source, picks.data(), picks.layout())
        return DeviceTensor(result, self.dtype)

    def __len__(self) -> int:
        return len(self.place.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.ndim > 1 else iter(self._readable())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        written = operands[:1] if method == "at" else options.get("out", ())
        if any(type(x) is DeviceTensor for x in written):
            raise TypeError("a tensor on the device can't be written to")
        return self._apply(ufunc if method == "__call__" else getattr(ufunc, method), operands, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        return self._apply(function, arguments, options)

    def _apply(self, function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in FUNCTIONS:
            result = FUNCTIONS[function](self.place.buffer.device, *arguments, **options)
            if result is not NotImplemented:
                return result
        return function(*from_device(arguments), **{name: from_device(x) for name, x in options.items()})

    # What NumPy does on the host

    def _readable(self) -> Tensor:
        """A write to the host's copy would not reach the device's, so it must fail."""
        view = self.on_host.view()
        view.flags.writeable = False
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Tensor:
        return np.array(self._readable(), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._readable(), name)

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator has short cuts that its `power` lacks."""
        return self._readable() ** from_device(exponent)

    def __bool__(self) -> bool:
        return bool(self._readable())

    def __int__(self) -> int:
        return int(self._readable())

    def __float__(self) -> float:
        return float(self._readable())


def from_device(x: Any) -> Any:
    """The same, with a read-only host array for each tensor in it."""
    if type(x) is DeviceTensor:
        return x._readable()
    return type(x)(map(from_device, x)) if type(x) in (list, tuple) else x


def view_on(device: Device, x: Any) -> View:
    """`x` may be on either side."""
    return x.place if type(x) is DeviceTensor else device.view_of(x)


def _through_view(function: Callable[..., Tensor], device: Device, x: Any = None, *more: Any, **options: Any) -> Any:
    if type(x) is not DeviceTensor or (function is np.atleast_1d and more):
        return NotImplemented
    return x.viewed(function, *from_device(more), **options)


for _function in (np.atleast_1d, np.broadcast_to, np.expand_dims, np.moveaxis, np.squeeze, np.swapaxes, np.transpose):
    FUNCTIONS[_function] = partial(_through_view, _function)
