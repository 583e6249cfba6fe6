"""Allowances for sums. Below, K is the number of terms, M is Σ|terms|, and N is the root of Σ terms²."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.model.dtypes import is_float, is_half
from refinterp.model.values import FEW, Tensor, distinct_positions, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Arithmetic, Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.techniques import STILL_GOOD_IN_HALVES

_RMS_ROUNDING = 0.425
"""The RMS error of one rounding to the nearest, in units of u."""
_SHORT = 32
"""So few terms can't drift far, even if they all round the same way."""
_MANY_RUNS = 0.25
_STOPS = 8
"""The partial sums of a matrix product are looked at in this many places."""


@dataclass(frozen=True)
class Terms:
    """What is known of the terms of each sum, beyond M."""

    norm: Tensor | None = None
    """N, which matters in a half type. By default it is that of normally distributed terms."""
    partial: Tensor | float = 0.0
    """Twice the mean size of the partial sums, in the given order. For terms of one sign that is the result itself."""
    runs: Tensor | float = 0.0
    """The share of the terms that equal the one before, and so round the same way."""

    def wandering(self, count: int) -> Tensor:
        """The noise that the rounding of those partial sums gives, in units of u."""
        return np.asarray(self.partial * (math.sqrt(count) / 2 + self.runs * count / 4))


def sum_bound(
    magnitude: Tensor, result: Tensor, count: int, arithmetic: Arithmetic, terms: Terms | None = None
) -> Bound:
    """For sums of `count` terms, with M as `magnitude`."""
    size, wide, terms = np.abs(result), arithmetic.wide_unit, terms or Terms()
    bound = _in_wide_type(magnitude, size, count, wide)
    if np.any(terms.partial):  # runs of both signs can cancel in the result while their errors don't
        beyond = np.fmax(terms.partial - size, 0)
        bound = bound.plus(Bound(wide * count / 2 * beyond, wide * terms.wandering(count), 0.0))
    distinct = len(distinct_positions(np.asarray(result)))
    if distinct < FEW:  # the terms may be equal too, and then round the same way at every step
        bound = replace(bound, drift=None)
    if not is_half(arithmetic.dtype):
        return bound
    norm = magnitude * min(1, 2 / math.sqrt(max(count, 1))) if terms.norm is None else terms.norm
    bound = bound.plus(_rounded_to_half(magnitude, size, norm, arithmetic.unit))
    if not arithmetic.accumulates_in_half and not 0 < distinct < FEW:
        return bound
    further = _accumulated_in_half(magnitude, size, replace(terms, norm=norm), count, arithmetic.unit)
    if arithmetic.accumulates_in_half:
        return bound.plus(further)
    # So few errors of such an accumulator can't be told from a factor.
    error = np.sum(further.own_error * (4 / math.sqrt(distinct)) + further.shared_error)
    return replace(bound, lean=float(np.fmin(error / np.sum(size), STILL_GOOD_IN_HALVES)))


def _in_wide_type(magnitude: Tensor, size: Tensor, count: int, unit: float) -> Bound:
    """The limit holds for any order, and for terms of one sign that round the same way every time.

    Adding one by one is the least accurate usual order, with an RMS error of u·(0.27 M + 0.24 √K |result|). A tensor
    core truncates its sum after every 8 or 16 terms, which shrinks the result by up to K/8 u.
    """
    root = math.sqrt(count)
    magnitude = np.broadcast_arrays(magnitude, size)[0]
    return Bound(
        k.affine(magnitude, unit * (2 + 2 * root), k.mul(size, unit * count / 2)),
        noise=k.affine(magnitude, unit, k.mul(size, unit * root / 2)),
        drift=k.mul(size, unit * (4 + count / 8)),
    )


def _rounded_to_half(magnitude: Tensor, size: Tensor, norm: Tensor, unit: float) -> Bound:
    """The sum is kept in float32. Each term may be rounded, and so may the result, before and after a bias or scale.

    All elements share the rounding of a scale. Truncating both operands to TF32 shrinks them by 1.44 u.
    """
    return Bound(unit * (3 * size + np.minimum(2 * magnitude, 6 * norm)), unit * (size + norm), 1.5 * unit * size)


def _accumulated_in_half(magnitude: Tensor, size: Tensor, terms: Terms, count: int, unit: float) -> Bound:
    """Each partial sum is rounded. On its way to the result it wanders, with a mean square of N²/6 + result²/3.

    A sum of terms of one sign also stagnates, as they fall below its last digit. That sets in as K nears 1/u.
    """
    usual = 2 * _RMS_ROUNDING * np.sqrt(count * (np.square(np.asarray(terms.norm)) / 6 + size**2 / 3))
    noise = unit * np.maximum(usual, terms.wandering(count))
    one_signed = np.fmin(size / magnitude, 1) ** 2
    drift = size * np.minimum(unit * count / 8 * min(unit * count / 4, 1) * one_signed, STILL_GOOD_IN_HALVES)
    return Bound(5 * noise + drift, noise, drift)


def positive_sum_drift(terms: Tensor, axes: Sequence[int], arithmetic: Arithmetic) -> tuple[Tensor, float]:
    """The relative error of each sum of positive `terms`, which all that is divided by it shares, and the lean."""
    count, wide = math.prod(terms.shape[axis] for axis in axes), arithmetic.wide_unit
    if not is_half(arithmetic.dtype):
        return _drift_of(terms, axes, count, wide), 0.0
    plain = np.asarray(wide * count / 8)
    if arithmetic.accumulates_in_half:
        return plain + _drift_of(terms, axes, count, arithmetic.unit), 0.0
    if len(distinct_positions(k.reduce("sum", terms * terms, axes))) >= FEW or not terms.size:
        return plain, 0.0
    return plain, float(np.fmin(np.mean(_drift_of(terms, axes, count, arithmetic.unit)), STILL_GOOD_IN_HALVES))


def _drift_of(terms: Tensor, axes: Sequence[int], count: int, unit: float) -> Tensor:
    """Adding a term rounds it to the spacing of the sum. What the terms lose on that grid mostly cancels, and adds up
    where they repeat. The grid is tried in two places, since the target's terms need not be the oracle's to the bit.
    """
    if count <= _SHORT:
        return np.asarray(unit * count / 2)
    steps = k.div(terms, k.reduce("sum", terms, axes) * (2 * unit))  # in units of the widest spacing
    is_lost = steps < 0.5
    lost = k.reduce("sum", steps * is_lost, axes)
    kept = ~is_lost
    shared = sum(np.abs(k.reduce("sum", (x - np.rint(x)) * kept, axes)) for x in (steps, steps + 0.25))
    scattered = np.sqrt(kept.sum(tuple(axes), keepdims=True))
    return np.nan_to_num(2 * unit * (lost + shared + scattered))


def _on_absolute_inputs(step: Step) -> Tensor:
    inputs = [np.abs(x) if x is not None and is_float(x.dtype) else x for x in step.inputs]
    return step.again(*inputs)[0]


def sum_of_terms(count: Callable[[Step], int], magnitude: Callable[[Step], Tensor] = _on_absolute_inputs) -> Rule:
    """`count` gives the terms per element, and `magnitude` their M: by default, the operator on |inputs|."""

    def bound(step: Step) -> Bounds:
        if not is_float(step.output_types[0]):
            return ()
        return sum_bound(magnitude(step), step.result, count(step), step.summing())

    return Rule("sum", bound)


def product_bound(step: Step, count: int, terms: Callable[[Step], Terms] = lambda _: Terms()) -> Bound:
    """For an operator that gives its own M when it gets the keyword `absolute`. A half type needs no `terms`, since
    its own rounding is far above that of the float32 sum."""
    magnitude = step.again(*step.inputs, absolute=True)[0]
    if not is_half(step.dtype):
        return sum_bound(magnitude, step.result, count, step.summing(), terms(step))
    squares = [np.square(widen(x)) if x is not None and is_float(x.dtype) else x for x in step.inputs]
    # A factor among the attributes is not squared, so N is held within what M permits.
    norm = np.clip(np.sqrt(step.again(*squares, absolute=True)[0]), magnitude / math.sqrt(max(count, 1)), magnitude)
    return sum_bound(magnitude, step.result, count, step.summing(), Terms(norm))


def equal_terms(a: Tensor, b: Tensor) -> Terms:
    """Of the matrix product a @ b, where a term equals the one before if both of its factors do.

    Equal terms round the same way at every step, so their errors add up with K and not with its root, as when attention
    averages tokens that are all alike. Each rounds at the size of the partial sum, which is far above the result where
    a run cancels an earlier term. A few such terms change nothing.
    """
    if a.ndim < 2 or b.ndim < 2 or (of_rows := share_of_runs(a, -1)).max(initial=0) < _MANY_RUNS:
        return Terms()
    runs = of_rows[..., None] * share_of_runs(b, -2)[..., None, :]
    if not (has_runs := runs >= _MANY_RUNS).any():
        return Terms()
    pieces = zip(np.array_split(a, _STOPS, -1), np.array_split(b, _STOPS, -2), strict=True)
    total = sizes = np.zeros(runs.shape)
    for left, right in pieces:
        before, total = total, total + k.matmul(left, right)
        sizes = sizes + np.abs(before) + np.abs(total)
    return Terms(partial=np.where(has_runs, np.fmax(sizes / _STOPS, np.abs(total)), 0.0), runs=runs * has_runs)


def share_of_runs(x: Tensor, axis: int) -> Tensor:
    """The share of the elements along an axis that equal the one before. Zeros add no rounding, and don't count."""
    rows = np.moveaxis(x, axis, -1)
    repeats = np.count_nonzero((rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] != 0), axis=-1)
    return np.asarray(repeats / max(rows.shape[-1], 1))


def sum_of_products(count: Callable[[Step], int], terms: Callable[[Step], Terms] = lambda _: Terms()) -> Rule:
    def bound(step: Step) -> Bounds:
        return product_bound(step, count(step), terms) if is_float(step.output_types[0]) else ()

    return Rule("sum", bound, products=count)


def as_rows(x: Tensor, axes: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    """What a reduction over `axes` combines into each element of a result of `shape`, along one last axis."""
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*shape, math.prod(x.shape[axis] for axis in axes))


def reduction_bound(x: Tensor, axes: Sequence[int], step: Step, *, mean: bool) -> Bound:
    """The sum rule for a sum or a mean over `axes`, whose terms can be looked at. A flat part of an image is a run."""
    rows = as_rows(x, axes, step.result.shape)
    count = rows.shape[-1]

    def total(terms: Tensor) -> Tensor:
        return k.reduce("sum", terms, -1, keepdims=False)

    divisor = count if mean else 1
    terms = Terms(
        norm=np.sqrt(total(rows * rows)) / divisor if is_half(step.dtype) else None,
        partial=total(np.abs(k.accumulate("sum", rows, -1))) * (2 / (count + 1) / max(divisor, 1)),
        runs=share_of_runs(rows, -1),
    )
    return sum_bound(total(np.abs(rows)) / divisor, step.result, count + mean, step.summing(), terms)
