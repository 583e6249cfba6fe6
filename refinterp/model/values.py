"""What flows along a graph's edges."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT64, STRING, is_float, round_to

Tensor: TypeAlias = np.ndarray
"""Strings are object arrays of `str`."""

Data: TypeAlias = Any
"""A tensor, a sequence (a list), a map (a dict of Python scalars), or None for an empty optional."""


Trace: TypeAlias = Mapping[str, Data]
"""Tensors by name, in the types that a target gave them. Large ones are read-only maps of files."""


_STRIP = 256


class Typed(NamedTuple):
    """Data with its declared element type, which the oracle's float64 arrays no longer show."""

    data: Data
    dtype: np.dtype


class Resident:
    """A tensor on a GPU or on a tape, which passes for an array. Only the `Interpreter` gives operators one."""


def as_tensor(x: Any) -> Tensor:
    """Like `np.asarray`, which would fetch a tensor from the GPU."""
    return x if issubclass(type(x), Resident) else np.asarray(x)


def tensors_in(data: Data) -> Iterator[Tensor]:
    if isinstance(data, np.ndarray):
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from tensors_in(item)


def leaves(data: Data) -> list[Tensor]:
    """Every number or string in the data, as tensors. A map gives its values in the order of its keys."""
    if isinstance(data, list):
        return [leaf for item in data for leaf in leaves(item)]
    if isinstance(data, dict):
        return [np.array([data[key] for key in sorted(data)])]
    return list(tensors_in(data))


def outline(data: Data) -> str:
    """The structure and the shapes, which two values must share before their elements can be compared."""
    if isinstance(data, list):
        return f"a sequence ({', '.join(map(outline, data))})"
    if isinstance(data, dict):
        return f"a map with the keys {sorted(data)}"
    return "an empty optional" if data is None else f"shape {list(data.shape)}"


def map_tensors(function: Callable[[Tensor], Tensor], data: Data) -> Data:
    if isinstance(data, np.ndarray):
        return function(data)
    if isinstance(data, list):
        return [map_tensors(function, item) for item in data]
    return data


def typed(data: Data, fallback: np.dtype = FLOAT64) -> Typed:
    """Pair data with the type that it is stored in, or with `fallback` if it holds no tensor."""
    first = data if isinstance(data, np.ndarray) else next(tensors_in(data), None)
    if first is None:
        return Typed(data, fallback)
    return Typed(data, STRING if first.dtype.kind in "US" else first.dtype)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.astype(FLOAT64) if tensor.dtype != FLOAT64 and is_float(tensor.dtype) else tensor


def widen(data: Data) -> Data:
    """Floats become float64, exactly. Everything else is left alone."""
    if isinstance(data, np.ndarray):
        return data if data.dtype is FLOAT64 else _widen(data)
    return map_tensors(_widen, data)


def narrow(value: Typed) -> Data:
    """The data in its declared type, rounded once."""
    return map_tensors(lambda tensor: round_to(tensor, value.dtype), value.data)


def are_equal(a: Tensor, b: Tensor) -> bool:
    """As `np.array_equal`. In strips, so that a large transposed view is read from the cache."""
    if a.shape != b.shape or a.size < _STRIP**2 or b.flags.c_contiguous:
        return bool(np.array_equal(a, b))
    return all(np.array_equal(a[..., i : i + _STRIP], b[..., i : i + _STRIP]) for i in range(0, a.shape[-1], _STRIP))


def identical(a: Data, b: Data) -> bool:
    """Same structure, types, shapes and values. NaN equals NaN."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.dtype != b.dtype or a.shape != b.shape:
            return False
        if a.size > _STRIP and not identical(a.flat[:_STRIP], b.flat[:_STRIP]):
            return False
        return bool(np.array_equal(a, b) or np.all((a == b) | ((a != a) & (b != b))))
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(identical, a, b))
    return type(a) is type(b) and bool(a == b)


def distance(a: Tensor, b: Tensor) -> Tensor:
    """|a - b| in float64. Zero for equal infinities and for two NaNs, infinite for one NaN or unequal strings."""
    if a.dtype.kind in "OUS":
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.kind in "iu" and a.dtype == b.dtype:  # exact beyond 2**53
        return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64), np.float64)
    if a.dtype.kind != "c":
        a, b = a.astype(np.float64, copy=False), b.astype(np.float64, copy=False)
    gap = np.asarray(np.abs(a - b), np.float64)
    if np.isnan(np.max(gap, initial=0)):
        gap = np.where((a == b) | ((a != a) & (b != b)), 0.0, np.where(np.isnan(gap), np.inf, gap))
    return gap


def same(names: Iterable[str], first: Trace, second: Trace) -> bool:
    return all(identical(first.get(name), second.get(name)) for name in names)


def largest_gap(names: Iterable[str], first: Trace, second: Trace) -> float:
    pairs = [pair for name in names for pair in zip(leaves(first[name]), leaves(second[name]), strict=False)]
    return float(max((distance(a, b).max(initial=0) if a.shape == b.shape else np.inf for a, b in pairs), default=0))


def relative_error(got: np.ndarray, value: np.ndarray) -> float:
    """RMS of the difference over RMS of the value, among the elements where both are finite."""
    with np.errstate(all="ignore"):
        errors = np.subtract(got, value, dtype=np.float64).reshape(-1)
        squares, size = (float(np.einsum("i,i", x, x, dtype=np.float64)) for x in (errors, value.reshape(-1)))
    if 1e-200 < size < 1e200 and squares < 1e200:  # all is finite, and nothing needs scaling
        return math.sqrt(squares / size)
    finite = np.isfinite(got) & np.isfinite(value)
    got, value = got[finite], value[finite]
    scale = max(np.abs(value).max(initial=0), np.abs(got).max(initial=0))
    if scale == 0:
        return 0.0
    size = np.square(value / scale).sum()
    return float(np.sqrt(np.square(got / scale - value / scale).sum() / size)) if size else 1.0


FEW = 8
"""With fewer distinct elements than this, statistics can't tell a common factor from chance."""
_SAMPLE = 2048


@lru_cache(maxsize=256)
def _scattered(size: int) -> Tensor:
    if size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.fromiter(set((np.random.default_rng(0).random(_SAMPLE) * size).astype(np.intp)), np.intp))


def elements_at(x: Tensor, positions: Tensor) -> Tensor:
    """By their flat positions."""
    return x.take(positions) if x.flags.c_contiguous else x.flat[positions]


def sampled_positions(x: Tensor) -> Tensor:
    """The flat positions of up to 2,048 elements from all over the tensor, which are finite and not zero."""
    some = elements_at(x, positions := _scattered(x.size))
    positions = positions[(some != 0) & np.isfinite(some)]
    if x.size > _SAMPLE and len(positions) < _SAMPLE // 16:  # a sparse tensor
        positions = np.flatnonzero((x != 0) & np.isfinite(x))
        positions = positions[:: len(positions) // _SAMPLE + 1]
    return positions


def distinct_positions(x: Tensor) -> Tensor:
    """Those of `sampled_positions`, with one for each value. Equal elements round alike, and count once."""
    some = elements_at(x, positions := sampled_positions(x))
    ordered = np.sort(some)
    if (ordered[1:] != ordered[:-1]).all():
        return positions
    return positions[np.unique(some, return_index=True)[1]]


def is_repetitive(x: Tensor) -> bool:
    """Whether over a tenth of the elements equal another, zeros apart."""
    ordered = np.sort(elements_at(x, sampled_positions(x)))
    return bool(np.count_nonzero(ordered[1:] == ordered[:-1]) > len(ordered) / 10)
