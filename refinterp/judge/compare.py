"""One traced tensor against its expectation, by both tests, and how sharp they were."""

import math
from dataclasses import replace

import numpy as np

from refinterp.judge.elements import excess_of, is_vacuous, meaningful, underflow
from refinterp.judge.judgement import Comparison
from refinterp.judge.locate import mismatch_of, mismatch_of_whole
from refinterp.judge.twin import MARGIN, USUAL, Slope, Spread, no_group_can_fail, slope_of, spread_of, typical_error
from refinterp.model.dtypes import is_float, precision, type_name
from refinterp.model.values import (
    Data,
    Tensor,
    Typed,
    are_equal,
    distance,
    leaves,
    outline,
    relative_error,
    tensors_in,
    typed,
    widen,
)
from refinterp.oracle.allowances.expected import Expectation, Twin
from refinterp.oracle.kernels.cpu import gaps
from refinterp.results import Test, bluntest

BLUNT = 0.1
"""A tensor that could be this far off and pass is not judged."""
_WAIVABLE = 4
"""In units of u. A waiver can forgive a factor this much further off, which the rounding of a scalar input gives."""


def compare(name: str, got: Data, expected: Expectation, margin: float = MARGIN, *, locate: bool = True) -> Comparison:
    """Without `locate`, a tensor that fails may get no `mismatch`, and only the figures of the first test."""
    if malformed := malformation(got, expected):
        return Comparison(name, math.inf, error=math.inf, relative_error=math.inf, malformed=malformed)
    with np.errstate(all="ignore"):
        triples = list(zip(leaves(got), leaves(expected.value.data), expected.limits, strict=True))
        found = [_compare_tensor(name, *triple, expected, margin, locate) for triple in triples]
        worst = max(found, key=lambda comparison: comparison.excess, default=Comparison(name))
        sharpness = bluntest(comparison.sharpness for comparison in found)
        is_blunt = bool(found) and all(comparison.vacuous for comparison in found)
        vacuous = is_blunt or is_vacuous([(value, limit) for _, value, limit in triples], expected.value.dtype)
    error, unconstrained = max((c.error for c in found), default=0.0), sum(c.open for c in found)
    return replace(worst, error=error, sharpness=sharpness, open=unconstrained, vacuous=worst.passed and vacuous)


def malformation(got: Data, expected: Expectation) -> str:
    if outline(got) != outline(expected.value.data):
        return f"got {outline(got)}, expected {outline(expected.value.data)}"
    for tensor in tensors_in(got):
        if typed(tensor).dtype != expected.value.dtype:
            return f"got type {type_name(tensor.dtype)}, expected {type_name(expected.value.dtype)}"
    return ""


def _compare_tensor(
    name: str, got: Tensor, value: Tensor, limit: Tensor | float, expected: Expectation, margin: float, locate: bool
) -> Comparison:
    dtype = expected.value.dtype
    dtype = dtype if is_float(dtype) or not is_float(value.dtype) else got.dtype  # the values of a map
    is_real = _is_real(value, dtype)
    if getattr(limit, "ndim", 0) == 0 and limit == 0 and expected.signed_zeros is None and are_equal(got, value):
        return Comparison(name, sharpness=_WAIVABLE * precision(dtype).unit if is_real else None)
    if not is_real:
        return _by_element(name, got, value, limit, expected, dtype)[0]

    twin = expected.twin or Twin(0.0, limit)
    found = gaps.measure(got, value, dtype, underflow(dtype), limit, twin.noise, twin.drift, margin, USUAL)
    is_plain = expected.signed_zeros is None and expected.reachable is None
    is_plain = is_plain and _is_finite(found) and found.loosest < math.inf
    if is_plain and found.excess > 1 and expected.neighbour is None and not locate:
        return _summed_up(name, found, dtype)
    if is_plain and found.excess <= 1 and not found.spared:
        comparison, near = _summed_up(name, found, dtype), got
        is_typical = no_group_can_fail(found.atypical, value.shape)
    else:
        (comparison, near), is_typical = _by_element(name, got, value, limit, expected, dtype), False
    if not is_typical and expected.twin is not None:
        errors = np.subtract(near, value, dtype=np.float64)
        spread = spread_of(np.asarray(np.nan_to_num(errors / typical_error(value, twin, dtype, margin))), value)
        comparison = _with_spread(comparison, spread, got, value, limit)
    return _with_slope(comparison, slope_of(near, value, limit, twin, dtype), got, value, limit, twin, dtype)


def _by_element(
    name: str, got: Tensor, value: Tensor, limit: Tensor | float, expected: Expectation, dtype: np.dtype
) -> tuple[Comparison, Tensor]:
    """Also gives `got` for the second test, with no error where an element is not finite, or is right without being
    near: a neighbour, a flushed zero, or one that the spec leaves open."""
    excess = excess_of(got, value, limit, expected, dtype)
    limits = np.broadcast_to(meaningful(limit, value, dtype), value.shape)
    comparison = Comparison(name, float(excess.max(initial=0)), open=int(np.isinf(limits).sum()))
    if not comparison.passed:
        mismatch = mismatch_of(name, got, value, limits, excess)
        comparison = replace(comparison, mismatch=mismatch, error=math.inf, relative_error=math.inf)
    if not is_float(dtype):
        return comparison, got
    got, value = widen(got), widen(value)
    apart = distance(got, value)
    near = np.asarray(np.where(~np.isfinite(apart) | np.isinf(limits) | (excess == 0) & (apart > limits), value, got))
    largest = np.max(apart, initial=0, where=excess > 0)
    error = _in_units(largest, np.abs(value).max(initial=0, where=np.isfinite(value)), dtype)
    relative = relative_error(near, value) if largest < math.inf else math.inf
    too_large = (np.abs(got) > np.abs(value))[excess > 1]
    is_one_sided = too_large.size > 3 and bool(too_large.all() or not too_large.any())
    return replace(comparison, error=error, relative_error=relative, is_one_sided=is_one_sided), near


def plain_errors(name: str, got: Data, value: Typed) -> Comparison | None:
    """With no allowance, and so only `error` and `relative_error`. None unless both sides are finite floats."""
    if not isinstance(got, np.ndarray) or malformation(got, Expectation(value, ())) or not _is_real(got, value.dtype):
        return None
    found = gaps.measure(got, value.data, value.dtype, limit=math.inf)
    return _summed_up(name, found, value.dtype) if _is_finite(found) else None


def _is_real(value: Tensor, dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize > 1 and value.size > 0


def _is_finite(found: gaps.Gaps) -> bool:
    """Squares that overflow or underflow are left to the general way too, which scales them."""
    return math.isfinite(found.widest + found.squares + found.energy) and not 0 < found.peak < 1e-100


def _summed_up(name: str, found: gaps.Gaps, dtype: np.dtype) -> Comparison:
    relative = math.sqrt(found.squares / found.energy) if found.energy else float(found.excess > 1)
    return Comparison(name, found.excess, error=_in_units(found.widest, found.peak, dtype), relative_error=relative)


def _in_units(gap: float, size: float, dtype: np.dtype) -> float:
    return float(gap / max(size, precision(dtype).smallest_normal) / precision(dtype).unit)


def _with_spread(
    comparison: Comparison, spread: Spread, got: Tensor, value: Tensor, limit: Tensor | float
) -> Comparison:
    comparison = replace(comparison, by_twin=spread.excess)
    if comparison.mismatch is not None or spread.excess <= 1:
        return comparison
    test: Test = "mean" if spread.is_offset else "rms"
    mismatch = mismatch_of_whole(comparison.tensor, got, value, limit, spread.where, test, spread.excess)
    return replace(comparison, mismatch=mismatch)


def _with_slope(
    comparison: Comparison,
    slope: Slope | None,
    got: Tensor,
    value: Tensor,
    limit: Tensor | float,
    twin: Twin,
    dtype: np.dtype,
) -> Comparison:
    if slope is None:
        return comparison
    plain, utmost = max(slope.honest, slope.visible), max(slope.honest + twin.lean, slope.visible)
    sharpness = utmost + abs(slope.found)
    comparison = replace(
        comparison,
        by_slope=abs(slope.found) / plain if plain else 0.0,
        is_scaled=abs(slope.found) > utmost,
        sharpness=sharpness + _WAIVABLE * precision(dtype).unit,
        vacuous=sharpness > BLUNT,
        scatter=slope.scatter,
    )
    if comparison.mismatch is not None or comparison.passed:
        return comparison
    everything = (slice(None),) * value.ndim
    mismatch = mismatch_of_whole(comparison.tensor, got, value, limit, everything, "slope", comparison.by_slope)
    return replace(comparison, mismatch=mismatch)
