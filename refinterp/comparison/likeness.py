"""How alike two tensors are, and the layouts in which one can stand for the other."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from refinterp.model.dtypes import FLOAT32, is_float, is_integer, is_representable, precision
from refinterp.model.values import Data, Tensor, Typed, identical, map_tensors, outline, widen

_MOST_TRANSPOSES = 24
_SAMPLE = 1024
_CHUNK = 1 << 15
_NEAR, _NEAREST_IN_HALVES = 2000, 0.05
_FEWEST_TELLING = {"b": 16, "i": 6, "u": 6}
"""Fewer elements are often equal by chance. Shapes are."""


def unit_of(*types: np.dtype) -> float:
    """That of the coarsest float type, or zero if there is none."""
    return max((precision(dtype).unit for dtype in types if is_float(dtype)), default=0.0)


def near_limit(*types: np.dtype) -> float:
    """The `gap` beyond which rounding is not worth asking about. Further tensors are judged only as a last resort."""
    return min(_NEAREST_IN_HALVES, _NEAR * max(unit_of(*types), unit_of(FLOAT32)))


def is_numeric(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind not in "OUSc"


def is_telling(data: Data) -> bool:
    """Whether another tensor is unlikely to hold the same values by chance."""
    if not is_numeric(data) or data.size == 0:
        return False
    if data.size < _FEWEST_TELLING.get(data.dtype.kind, 4):
        return is_float(data.dtype) and has_long_digits(data)
    some = _sample(data)
    return bool(np.any(some != some[0]) or np.any(data != some[0])) and not np.isnan(widen(data)).all()


def has_long_digits(x: Tensor) -> bool:
    """Whether some value needs more than 8 bits, as a result of rounding does. 0.5 and 12 are exact as written."""
    mantissas = np.frexp(widen(x))[0] * 256
    return bool(np.any((mantissas != np.rint(mantissas)) & np.isfinite(mantissas)))


def signature(x: Tensor) -> float:
    """The same for any arrangement of the elements."""
    with np.errstate(all="ignore"):
        sizes = np.abs(x.astype(np.float64, copy=False))
        total = float(sizes.sum())
        return total if math.isfinite(total) else float(sizes[sizes < 1e300].sum())


def _sample(x: Tensor) -> Tensor:
    if x.size <= _SAMPLE:
        return x.reshape(-1)
    return x[np.unravel_index(np.arange(_SAMPLE) * 2654435761 % x.size, x.shape)]


def gap(a: Tensor, b: Tensor) -> float:
    """From 0 to 1, on a sample of tensors of one shape. A few huge elements, such as a mask's, don't dominate it."""
    a, b = (np.nan_to_num(_sample(x).astype(np.float64), nan=3e300, posinf=1e300, neginf=-1e300) for x in (a, b))
    sizes = np.abs(b)
    scale = np.abs(a) + sizes + (np.median(sizes[sizes > 0]) if sizes.any() else 0) + 1e-300
    return float(np.sqrt(np.mean(np.square((a - b) / scale)))) if a.size else 0.0


def layouts(x: Tensor, shape: tuple[int, ...]) -> Iterator[Tensor]:
    """The tensor reshaped to `shape`, and each of its transposes that has that shape, axes of size 1 apart."""
    yield x.reshape(shape)
    core, wanted = x.squeeze(), tuple(size for size in shape if size != 1)
    if sorted(core.shape) == sorted(wanted) and core.ndim <= 6:
        orders = itertools.islice(itertools.permutations(range(core.ndim)), 1, None)
        fitting = (order for order in orders if tuple(core.shape[axis] for axis in order) == wanted)
        yield from (core.transpose(order).reshape(shape) for order in itertools.islice(fitting, _MOST_TRANSPOSES))


def is_close(own: Typed, other: Typed, unit: float) -> bool:
    """Each float is within two roundings of the other, and everything else is equal."""
    if own.dtype != other.dtype or outline(own.data) != outline(other.data):
        return False
    if not isinstance(own.data, np.ndarray) or not is_float(own.dtype):
        return identical(widen(own.data), widen(other.data))
    a, b = widen(own.data).reshape(-1), widen(other.data).reshape(-1)
    with np.errstate(all="ignore"):
        for start in range(0, a.size, _CHUNK):
            x, y = a[start : start + _CHUNK], b[start : start + _CHUNK]
            is_near = np.abs(x - y) <= 2 * unit * np.minimum(np.abs(x), np.abs(y))
            if not is_near.all() and not (is_near | (x == y) | (np.isnan(x) & np.isnan(y))).all():
                return False
    return True


def saturates(own: Typed, other: Typed) -> bool:
    """Whether one has an infinity where the other has about the largest finite number, as two kinds of mask do.

    That is one rounding apart, but neither can stand for the other: a row of the one has no softmax.
    """
    if not is_float(own.dtype) or not is_numeric(own.data) or outline(own.data) != outline(other.data):
        return False
    a, b, largest = np.abs(widen(own.data)), np.abs(widen(other.data)), precision(own.dtype).largest
    finite = np.minimum(a, b)[np.isinf(a) != np.isinf(b)]
    return bool(np.any((largest / 2 < finite) & (finite <= largest)))


def in_type(value: Typed, dtype: np.dtype) -> Typed:
    """Floats in another float type, or integers in another integer type that holds them. Anything else stays."""
    if value.dtype == dtype:
        return value
    if is_float(value.dtype) and is_float(dtype):
        return Typed(widen(value.data), dtype)
    if is_integer(value.dtype) and is_integer(dtype) and is_numeric(value.data):
        converted = map_tensors(lambda x: x.astype(dtype), value.data)
        return Typed(converted, dtype) if np.array_equal(converted, value.data) else value
    return value


def is_rounded(value: Typed) -> bool:
    """Whether its declared type holds it."""
    if not isinstance(value.data, np.ndarray) or not is_float(value.dtype):
        return True
    return bool(np.all(is_representable(value.data, value.dtype) | np.isnan(widen(value.data))))
