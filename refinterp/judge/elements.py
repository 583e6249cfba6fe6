"""One traced tensor against its expectation."""

import math
from dataclasses import dataclass

import numpy as np

from refinterp.judge.locate import mismatch_of
from refinterp.model.dtypes import is_float, precision, round_to, type_name
from refinterp.model.values import Data, Tensor, distance, leaves, outline, tensors_in, typed, widen
from refinterp.oracle.expectation import Expectation
from refinterp.results import Mismatch

_CHUNK = 1 << 15  # elements; the temporaries of one chunk stay in the processor's cache


@dataclass(frozen=True)
class Comparison:
    tensor: str
    share: float = 0.0
    """The largest error over its allowance. At most 1 passes."""
    error: float = 0.0
    """The largest error over the largest value, in units of u."""
    vacuous: bool = False
    """The allowance is so wide that all zeros would pass for a result that is not zero."""
    malformed: str = ""
    """What is wrong with the shape or the type."""
    mismatch: Mismatch | None = None

    @property
    def passed(self) -> bool:
        return self.share <= 1


def compare(name: str, got: Data, expected: Expectation) -> Comparison:
    if malformed := malformation(got, expected):
        return Comparison(name, math.inf, math.inf, malformed=malformed)
    dtype = expected.value.dtype
    with np.errstate(all="ignore"):
        triples = list(zip(leaves(got), leaves(expected.value.data), expected.limits, strict=True))
        found = [_compare_tensor(name, *triple, expected.neighbour, dtype) for triple in triples]
        worst = max(found, key=lambda comparison: comparison.share, default=Comparison(name))
        vacuous = worst.passed and _is_vacuous([(value, limit) for _, value, limit in triples], dtype)
    return Comparison(name, worst.share, max((c.error for c in found), default=0.0), vacuous, "", worst.mismatch)


def malformation(got: Data, expected: Expectation) -> str:
    if outline(got) != outline(expected.value.data):
        return f"got {outline(got)}, expected {outline(expected.value.data)}"
    for tensor in tensors_in(got):
        if typed(tensor).dtype != expected.value.dtype:
            return f"got type {type_name(tensor.dtype)}, expected {type_name(expected.value.dtype)}"
    return ""


def _compare_tensor(
    name: str, got: Tensor, value: Tensor, limit: Tensor | float, neighbour: Tensor | None, dtype: np.dtype
) -> Comparison:
    if np.ndim(limit) == 0 and limit == 0 and np.array_equal(got, value):
        return Comparison(name)
    dtype = dtype if is_float(dtype) or not is_float(value.dtype) else got.dtype  # the values of a map
    if is_float(dtype) and (quick := _within_plain_limit(name, got, value, limit, dtype)):
        return quick
    shares = shares_of(got, value, limit, neighbour, dtype)
    share = float(shares.max(initial=0))
    mismatch = mismatch_of(name, got, value, np.broadcast_to(limit, value.shape), shares) if share > 1 else None
    error = math.inf if share > 1 else 0.0
    if is_float(dtype):
        gaps = np.where(shares > 0, distance(got, value), 0)
        error = _in_units(gaps.max(initial=0), np.abs(widen(value)).max(initial=0, where=np.isfinite(value)), dtype)
    return Comparison(name, share, error, mismatch=mismatch)


def _within_plain_limit(
    name: str, got: Tensor, value: Tensor, limit: Tensor | float, dtype: np.dtype
) -> Comparison | None:
    """The usual case, quickly: everything is finite and within its limit."""
    flat = [np.broadcast_to(x, value.shape).reshape(-1) for x in (got, value, limit)]
    share = gap = size = 0.0
    for start in range(0, value.size, _CHUNK):
        gots, values, limits = (widen(x[start : start + _CHUNK]) for x in flat)
        gaps = np.abs(gots - values)
        gap, size = max(gap, gaps.max()), max(size, values.max(), -values.min())
        gaps /= limits + 5e-324
        if not (worst := gaps.max()) <= 1:
            return None
        share = max(share, worst)
    return Comparison(name, float(share), _in_units(gap, size, dtype))


def _in_units(gap: float, size: float, dtype: np.dtype) -> float:
    return float(gap / max(size, precision(dtype).smallest_normal) / precision(dtype).unit)


def shares_of(got: Tensor, value: Tensor, limit: Tensor | float, neighbour: Tensor | None, dtype: np.dtype) -> Tensor:
    """Each element's error over its allowance, with everything else that passes set to zero."""
    gaps = distance(got, value)
    limits = _meaningful(limit, value, dtype)
    passes = (gaps == 0) | np.isinf(limits)
    if neighbour is not None:
        passes |= distance(got, neighbour) == 0
    if is_float(dtype):
        got, value, format_ = widen(got), widen(value), precision(dtype)
        passes |= distance(got, round_to(value, dtype)) == 0
        passes |= np.isinf(got) & (np.sign(got) * value + limits >= format_.largest)
        if dtype.itemsize > 1:
            passes |= (got == 0) & (np.abs(value) - limits < format_.smallest_normal)
        limits = np.where(limits > 0, limits + _underflow(dtype), 0)
    return np.where(passes, 0.0, gaps / limits)


def total_allowance(expected: Expectation) -> Data:
    """One absolute allowance per element, around the value rounded to its type, for those who lack this judge."""
    dtype, found = expected.value.dtype, []
    with np.errstate(all="ignore"):
        for value, limit in zip(leaves(expected.value.data), expected.limits, strict=True):
            limits = _meaningful(np.broadcast_to(limit, value.shape), value, dtype)
            if expected.neighbour is not None:
                limits = np.maximum(limits, distance(expected.neighbour, value))
            if is_float(dtype):
                rounding = np.nan_to_num(distance(round_to(value, dtype), value), posinf=0)
                limits = np.where(limits > 0, limits + rounding + _underflow(dtype), 0.0)
            found.append(np.asarray(limits, np.float64))
    return found[0] if isinstance(expected.value.data, np.ndarray) else found


def _underflow(dtype: np.dtype) -> float:
    """Any step on the way may have underflowed. Float16 is worked in a wider type, so only its result can."""
    format_ = precision(dtype)
    return format_.smallest_normal if format_.smallest_normal < 1e-30 else format_.smallest


def _meaningful(limit: Tensor | float, value: Tensor, dtype: np.dtype) -> Tensor:
    """A rule that scales with the result gives NaN or infinity where the result is one. That is no allowance."""
    limits = np.where(np.isnan(limit), 0.0, limit)
    return np.where(np.isinf(widen(value)), 0.0, limits) if is_float(dtype) else limits


def _is_vacuous(tensors: list[tuple[Tensor, Tensor | float]], dtype: np.dtype) -> bool:
    smallest = precision(dtype).smallest_normal if is_float(dtype) else 1
    hides_something = False
    for value, limit in tensors:
        if value.size == 0:
            continue
        limits = np.broadcast_to(limit, value.shape)
        for part in (slice(0, 64), slice(None)):  # the first few elements nearly always settle it
            some = value.flat[part]
            sizes, allowed = distance(some, np.zeros_like(some)), _meaningful(limits.flat[part], some, some.dtype)
            if np.any((sizes > allowed) & (sizes >= smallest)):
                return False
        hides_something |= bool(np.any((sizes >= smallest) | np.isinf(allowed)))
    return hides_something
