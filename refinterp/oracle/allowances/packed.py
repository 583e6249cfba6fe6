"""The allowance of a product with a packed weight, whose activations may have been rounded to int8."""

import math
from dataclasses import replace

import numpy as np

from refinterp.model.dtypes import is_half
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Step
from refinterp.oracle.allowances.sums import Terms, sum_bound
from refinterp.oracle.kernels.packed import Packed

_TAIL = 7.0
"""A sum of uniform errors exceeds this many of its standard deviations less than once in 10^10 times."""
_TAIL_OF_SLOPE = 4.0
"""There is only one slope in a result, and the judge adds its own room for chance."""
_NOISE = 1.5
"""In standard deviations. They are worked out from the data, so this needs less room than an estimate does."""
_SOME_ROWS = 256
"""So many rows of a weight tell how alike its rows are."""


def packed_bound(step: Step, weight: Packed, bias: Tensor | None = None, int8_block: int = 0) -> Bound:
    """For the first input times the weight. With `int8_block`, so many activations may share an int8 scale."""
    x, result, arithmetic = step.input(0), step.result, step.summing()
    count, added = weight.shape[1] + (bias is not None), 0.0 if bias is None else np.abs(bias)
    magnitude, norm = k.packed_matmul(np.abs(x), weight, "absolute") + added, None
    if is_half(step.dtype):
        norm = np.sqrt(k.packed_matmul(np.square(x), weight, "squared") + np.square(added))
    bound = sum_bound(magnitude, result, count, arithmetic, Terms(norm))
    # A kernel may sum x·code·scale and x·zero·scale apart. Both are rounded, however small their difference is.
    apart = k.reduce("sum", np.abs(x), -1) * weight.offsets() * (2 * arithmetic.wide_unit)
    bound = bound.plus(Bound(apart * (2 + 2 * math.sqrt(count)), apart, 0.0))
    if not (int8_block and x.size and result.size):
        return bound
    bound = bound.plus(_int8_bound(x, weight, np.nan_to_num(result, posinf=0, neginf=0), int8_block))
    is_lost = ~np.isfinite(x).all(-1, keepdims=True)  # no int8 scale fits such a row
    if not is_lost.any():
        return bound
    return replace(bound, limit=np.where(is_lost, np.inf, bound.limit), neighbour=np.where(is_lost, np.nan, result))


def int8_rounding(x: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """The errors of the usual quantiser, and the standard deviation of those of any. Blocks lie along the last axis.

    The usual one maps the largest size in each block to 127. An error is uniform within half a step, except that an
    element below half a step may vanish, and loses no more than itself.
    """
    columns = np.arange(x.shape[-1])
    steps = (np.maximum.reduceat(np.abs(x), columns[::block], -1) / 127).take(columns // block, -1)
    errors = np.where(steps > 0, np.rint(x / steps) * steps - x, 0.0)
    deviations = np.where(np.abs(x) < steps / 2, np.abs(x), steps / math.sqrt(12))
    return np.nan_to_num(errors, posinf=0, neginf=0), np.nan_to_num(deviations, posinf=0)


def _int8_bound(x: Tensor, weight: Packed, result: Tensor, block: int) -> Bound:
    """Independent errors give each element a variance. Those of equal or vanishing activations are not independent,
    so the errors of the usual quantiser go through the product too.

    The drift is the factor that either kind can mimic, with each element weighed as the judge weighs it.
    """
    errors, deviations = int8_rounding(x, block)
    usual, variance = k.packed_matmul(errors, weight), k.packed_matmul(np.square(deviations), weight, "squared")
    noise = np.maximum(_NOISE * np.sqrt(variance), np.abs(usual))
    weighted = np.where(noise > 0, result / np.square(noise), 0.0)
    by_chance = _shared_slope(deviations, weight, result, variance, weighted)
    slope = _ratio(abs(np.sum(usual * weighted)), np.sum(result * weighted)) + _TAIL_OF_SLOPE * by_chance
    limit = _TAIL * np.sqrt(variance) + np.abs(usual)
    return Bound(limit, noise, np.minimum(slope * np.abs(result), limit))


def _shared_slope(deviations: Tensor, weight: Packed, *of_result: Tensor) -> float:
    """The standard deviation of the slope, beyond that of independent elements.

    Rows of a weight that are alike, as those of a vocabulary are, all pass an activation's error on in the same way.
    """
    some = slice(None, None, -(-weight.shape[0] // _SOME_ROWS))
    result, variance, weighted = (x.reshape(-1, x.shape[-1])[:, some] for x in of_result)
    pull = k.matmul(weighted, weight.widen(some)).reshape(deviations.shape)
    beyond = np.sum(np.square(deviations * pull)) - np.sum(np.square(weighted) * variance)
    return _ratio(np.sqrt(np.fmax(beyond, 0)), np.sum(result * weighted))


def _ratio(a: k.Operand, b: k.Operand) -> float:
    return float(np.nan_to_num(np.divide(a, b), posinf=0))
