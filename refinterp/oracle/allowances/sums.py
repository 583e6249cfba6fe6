"""Allowances for sums."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refinterp.model.dtypes import FLOAT32, is_float, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step


def sum_bound(magnitude: Tensor, result: Tensor, count: int, dtype: np.dtype) -> Bound:
    """For sums of `count` terms whose absolute values add up to `magnitude`.

    Independent rounding errors grow as the root of the count. Terms of one sign can round the same way every time,
    which the part in |result| covers. A half type may accumulate in itself or wider, but gets no room for that drift.
    """
    root, unit = math.sqrt(count), precision(dtype).unit
    wide = min(unit, precision(FLOAT32).unit)
    per_magnitude, per_result, share = wide * (2 + 2 * root), wide * count / 2, 1 / (2 + 2 * root)
    if unit > wide:
        per_magnitude, per_result, share = per_magnitude + 2 * unit, per_result + unit * root / 2, 0.25
    return Bound(k.add(k.mul(magnitude, per_magnitude), k.mul(np.abs(result), per_result)), share)


def _on_absolute_inputs(step: Step) -> Tensor:
    inputs = [np.abs(x) if x is not None and is_float(x.dtype) else x for x in step.inputs]
    return step.again(*inputs)[0]


def sum_of_terms(count: Callable[[Step], int], magnitude: Callable[[Step], Tensor] = _on_absolute_inputs) -> Rule:
    """`count` gives the terms per element, and `magnitude` their Σ|terms|: by default, the operator on |inputs|."""

    def bound(step: Step) -> Bounds:
        if not is_float(step.output_types[0]):
            return ()
        return sum_bound(magnitude(step), step.result, count(step), step.dtype)

    return Rule("sum", bound)


def as_rows(x: Tensor, axes: Sequence[int], shape: tuple[int, ...]) -> Tensor:
    """What a reduction over `axes` combines into each element of a result of `shape`, along one last axis."""
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*shape, math.prod(x.shape[axis] for axis in axes))


def reduction_bound(x: Tensor, axes: Sequence[int], step: Step, *, mean: bool) -> Bound:
    """The sum rule for a sum or a mean over `axes`, with the drift taken from the partial sums.

    A run of equal terms, such as a flat part of an image, rounds the same way each time. Runs of both signs can cancel
    in the result while their errors don't. For terms of one sign, twice the mean partial sum is the result itself.
    """
    rows = as_rows(x, axes, step.result.shape)
    count = rows.shape[-1]
    magnitude = k.reduce("sum", np.abs(rows), -1, keepdims=False)
    partial = k.reduce("sum", np.abs(k.accumulate("sum", rows, -1)), -1, keepdims=False) * (2 / (count + 1))
    divisor = count if mean else 1
    return sum_bound(magnitude / divisor, np.maximum(partial / divisor, np.abs(step.result)), count + mean, step.dtype)


def sum_of_products(count: Callable[[Step], int]) -> Rule:
    """The sum rule for an operator that gives its own Σ|terms| when it gets the keyword `absolute`."""
    return sum_of_terms(count, lambda step: step.again(*step.inputs, absolute=True)[0])
