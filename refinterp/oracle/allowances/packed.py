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


def packed_bound(step: Step, x: Tensor, weight: Packed, bias: Tensor | None = None, int8_block: int = 0) -> Bound:
    """For `x`, which is [M, K], times the weight. With `int8_block`, so many activations share an int8 scale."""
    result = step.result.reshape(len(x), weight.shape[0])
    magnitude, squares, offsets = np.empty(result.shape), np.zeros(result.shape), np.zeros(weight.shape[0])
    int8 = _Int8(x, result, int8_block) if int8_block and x.size else None
    x_squared = np.square(x)
    for rows, panel in weight.panels():
        magnitude[:, rows] = k.matmul(x, panel.T, absolute=True)
        if weight.offsets:
            offsets[rows] = weight.offsets(rows)
        if is_half(step.dtype):
            squares[:, rows] = k.matmul(x_squared, np.square(panel).T)
        if int8:
            int8.add(rows, panel)
    if bias is not None:
        magnitude, squares = magnitude + np.abs(bias), squares + np.square(bias)
    count, arithmetic = x.shape[1] + (bias is not None), step.summing()
    bound = sum_bound(magnitude, result, count, arithmetic, Terms(np.sqrt(squares)))
    # A kernel may sum x·code·scale and x·zero·scale apart. Both are rounded, however small their difference is.
    apart = k.reduce("sum", np.abs(x), 1) * offsets * (2 * arithmetic.wide_unit)
    bound = bound.plus(Bound(apart * (2 + 2 * math.sqrt(count)), apart, 0.0))
    bound = (bound.plus(int8.bound()) if int8 else bound).reshaped(result.shape, step.result.shape)
    if int8 and not np.isfinite(x).all():  # no int8 scale fits such a row
        is_lost = np.broadcast_to(~np.isfinite(x).all(1, keepdims=True), result.shape).reshape(step.result.shape)
        neighbour = np.where(is_lost, np.nan, step.result)
        return replace(bound, limit=np.where(is_lost, np.inf, bound.limit), neighbour=neighbour)
    return bound


def int8_rounding(x: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """The errors of the usual quantiser on [M, K], and the standard deviation of those of any.

    The usual one maps the largest size in each block to 127. An error is uniform within half a step, except that an
    element below half a step may vanish, and loses no more than itself.
    """
    starts = np.arange(0, x.shape[1], block)
    steps = (np.maximum.reduceat(np.abs(x), starts, 1) / 127).take(np.arange(x.shape[1]) // block, 1)
    errors = np.where(steps > 0, np.rint(x / steps) * steps - x, 0.0)
    deviations = np.where(np.abs(x) < steps / 2, np.abs(x), steps / math.sqrt(12))
    return np.nan_to_num(errors, posinf=0, neginf=0), np.nan_to_num(deviations, posinf=0)


class _Int8:
    """What rounding the activations does to the product, collected panel by panel.

    Independent errors give each element a variance. Those of equal or vanishing activations are not independent, so
    the errors of the usual quantiser go through the product too.
    """

    def __init__(self, x: Tensor, result: Tensor, block: int) -> None:
        self._errors, deviations = int8_rounding(x, block)
        self._variances, self._result = np.square(deviations), np.nan_to_num(result, posinf=0, neginf=0)
        self._usual, self._variance, self._weighted = (np.zeros(result.shape) for _ in range(3))
        self._pull = np.zeros(x.shape)
        """How much each activation's error moves the slope. Rows of the weight that are alike pull the same way."""

    def add(self, rows: slice, panel: Tensor) -> None:
        self._usual[:, rows] = k.matmul(self._errors, panel.T)
        self._variance[:, rows] = variance = k.matmul(self._variances, np.square(panel).T)
        self._weighted[:, rows] = weighted = np.where(variance > 0, self._result[:, rows] / variance, 0.0)
        self._pull += k.matmul(weighted, panel)

    def bound(self) -> Bound:
        """The drift is the factor that these errors can mimic, with each element weighed as the judge weighs it."""
        deviation, usual = np.sqrt(self._variance), np.abs(self._usual)
        by_chance = math.sqrt(np.sum(self._variances * np.square(self._pull)))
        shared = abs(np.sum(self._usual * self._weighted)) + _TAIL_OF_SLOPE * by_chance
        slope = np.nan_to_num(shared / np.sum(self._result * self._weighted), posinf=0)
        limit = _TAIL * deviation + usual
        return Bound(limit, np.maximum(_NOISE * deviation, usual), np.minimum(slope * np.abs(self._result), limit))
