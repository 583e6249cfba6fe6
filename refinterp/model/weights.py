"""A model's weights as they are stored. Large ones of under a byte an element stay packed until a node reads them."""

import math
import weakref
from collections.abc import Iterator, Mapping
from typing import TypeAlias, cast

import numpy as np
import onnx

from refinterp.model.origins import Origin, origin_of, with_origin
from refinterp.model.tensors import Shape, bits, from_raw, raw_layout, read_only
from refinterp.model.values import Tensor

_SMALLEST_PACKED = 1 << 16
"""In bytes. Below this, unpacking again and again would cost more than the memory is worth."""


class Packed:
    """Two or four elements to a byte, the first in the lowest bits."""

    def __init__(self, dtype: np.dtype, shape: Shape, data: memoryview | bytes) -> None:
        self.dtype, self.shape, self.size, self.nbytes = dtype, shape, math.prod(shape), len(data)
        self.packed = np.frombuffer(data, np.uint8)
        self._latest: weakref.ref[Tensor] | None = None

    def unpacked(self) -> Tensor:
        """The same array for as long as anything holds it."""
        if self._latest is not None and (held := self._latest()) is not None:
            return held
        width = bits(self.dtype)
        codes = np.empty((self.nbytes, 8 // width), np.uint8)
        for position in range(8 // width):
            np.right_shift(self.packed, position * width, out=codes[:, position])
        codes &= (1 << width) - 1
        array = read_only(codes.reshape(-1)[: self.size].view(self.dtype).reshape(self.shape))
        self._latest = weakref.ref(array)
        return with_origin(array, origin_of(self))


Stored: TypeAlias = Tensor | Packed
"""Either has `dtype`, `shape`, `size` and `nbytes`."""


class _Unpacking(Mapping[str, Tensor]):
    def __init__(self, stored: Mapping[str, Stored]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Tensor:
        return unpacked(self.stored[name])

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


def weight_from_raw(tensor: onnx.TensorProto, data: memoryview, origin: Origin | None, *, copy: bool) -> Stored:
    dtype, shape = raw_layout(tensor, data)
    if bits(dtype) in (2, 4) and len(data) >= _SMALLEST_PACKED:
        return with_origin(Packed(dtype, shape, bytes(data) if copy else data), origin)
    return with_origin(from_raw(tensor, data, copy=copy), origin)


def unpacked(weight: Stored) -> Tensor:
    return weight.unpacked() if isinstance(weight, Packed) else weight


def as_arrays(stored: Mapping[str, Stored]) -> Mapping[str, Tensor]:
    """A packed weight is unpacked whenever it is looked up."""
    has_packed = any(isinstance(weight, Packed) for weight in stored.values())
    return _Unpacking(stored) if has_packed else cast(Mapping[str, Tensor], stored)


def as_stored(weights: Mapping[str, Tensor]) -> Mapping[str, Stored]:
    return weights.stored if isinstance(weights, _Unpacking) else weights
