"""The first test: each element lies within its allowance."""

import numpy as np

from refinterp.model.dtypes import is_float, precision, round_to
from refinterp.model.values import Data, Tensor, distance, leaves, widen
from refinterp.oracle.allowances.expected import Expectation


def with_underflow(limits: Tensor, dtype: np.dtype) -> Tensor:
    """The allowance in force. One of zero stays zero, since an exact result can't have underflowed on the way."""
    return np.where(limits > 0, limits + underflow(dtype), 0.0) if is_float(dtype) else limits


def over_allowance(gaps: Tensor, limits: Tensor, dtype: np.dtype) -> Tensor:
    """The pass rule: an element passes if this is at most 1."""
    return np.divide(gaps, with_underflow(limits, dtype), out=np.zeros(np.shape(gaps)), where=gaps != 0)


def excess_of(got: Tensor, value: Tensor, limit: Tensor | float, expected: Expectation, dtype: np.dtype) -> Tensor:
    """Each element's error over its allowance, with everything else that passes set to zero."""
    gaps = distance(got, value)
    limits = meaningful(limit, value, dtype)
    is_open = np.isinf(limits)
    passes = (gaps == 0) | is_open
    if expected.plausible is not None and is_open.any():
        passes = (gaps == 0) | (is_open & expected.plausible(widen(got)))
        limits = np.where(is_open, 0.0, limits)
    if expected.reachable is not None:
        limits = np.where(expected.reachable(widen(got)), limits, 0.0)
    if expected.neighbour is not None:
        passes |= distance(got, expected.neighbour) == 0
    if is_float(dtype):
        got, value, format_ = widen(got), widen(value), precision(dtype)
        passes |= distance(got, round_to(value, dtype)) == 0
        passes |= np.isinf(got) & (np.sign(got) * value + limits >= format_.largest)
        if dtype.itemsize > 1:
            passes |= (got == 0) & (np.abs(value) - limits < format_.smallest_normal)
    excess = np.where(passes, 0.0, over_allowance(gaps, limits, dtype))
    if expected.signed_zeros is None:
        return excess
    is_lost = expected.signed_zeros & (value == 0) & ((got != 0) | (np.signbit(got) != np.signbit(value)))
    return np.where(is_lost, np.inf, excess)


def total_allowance(expected: Expectation) -> Data:
    """One absolute allowance per element, around the value rounded to its type, for those who lack this judge."""
    dtype, found = expected.value.dtype, []
    with np.errstate(all="ignore"):
        for value, limit in zip(leaves(expected.value.data), expected.limits, strict=True):
            limits = meaningful(np.broadcast_to(limit, value.shape), value, dtype)
            if expected.neighbour is not None:
                limits = np.maximum(limits, distance(expected.neighbour, value))
            if is_float(dtype):
                rounding = np.nan_to_num(distance(round_to(value, dtype), value), posinf=0)
                limits = with_underflow(np.where(limits > 0, limits + rounding, 0.0), dtype)
            found.append(np.asarray(limits, np.float64))
    return found[0] if isinstance(expected.value.data, np.ndarray) else found


def underflow(dtype: np.dtype) -> float:
    """Any step on the way may have underflowed. Float16 is worked in a wider type, so only its result can."""
    format_ = precision(dtype)
    return format_.smallest_normal if format_.smallest_normal < 1e-30 else format_.smallest


def meaningful(limit: Tensor | float, value: Tensor, dtype: np.dtype) -> Tensor:
    """A rule that scales with the result gives NaN or infinity where the result is one. That is no allowance."""
    limits = np.where(np.isnan(limit), 0.0, limit)
    return np.where(np.isinf(widen(value)), 0.0, limits) if is_float(dtype) else limits


def is_vacuous(tensors: list[tuple[Tensor, Tensor | float]], dtype: np.dtype) -> bool:
    """Whether all zeros would pass for a result that is not zero, or nothing but zeros is constrained."""
    smallest = precision(dtype).smallest_normal if is_float(dtype) else 1
    hides_something = False
    for value, limit in tensors:
        if value.size == 0:
            continue
        middle, is_single = value.size // 2, getattr(limit, "ndim", 0) == 0
        if value.dtype.kind in "fiub" and (is_single or np.shape(limit) == value.shape):
            one = abs(value.item(middle))
            if one >= smallest and one > (limit if is_single else np.asarray(limit).item(middle)):
                return False
        limits = np.broadcast_to(limit, value.shape)
        for part in (slice(None, None, value.size // 61 + 1), slice(None)):  # a few elements nearly always settle it
            some = value.flat[part]
            sizes, allowed = distance(some, np.zeros_like(some)), meaningful(limits.flat[part], some, some.dtype)
            if np.any((sizes > allowed) & (sizes >= smallest)):
                return False
        hides_something |= bool(np.any((sizes >= smallest) | np.isinf(allowed)))
    return hides_something
