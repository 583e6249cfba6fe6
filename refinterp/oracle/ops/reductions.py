"""The Reduce operators. Axes are an attribute in the older schemas and an input in the newer ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT64, integer_range, is_float
from refinterp.model.values import Tensor, as_tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import polynomial_unit, working_precision
from refinterp.oracle.allowances.open_results import extreme, one_of
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import as_rows, reduction_bound, sum_bound, sum_of_terms
from refinterp.oracle.ops.integers import like, numeric_operator
from refinterp.oracle.registry import operator

Axes: TypeAlias = tuple[int, ...]
Reducer: TypeAlias = Callable[[Tensor, Axes], Tensor]
"""Keeps the reduced axes, with length 1."""


def _axes(x: Tensor, axes: Tensor | Sequence[int] | None = None, noop_with_empty_axes: int = 0) -> Axes:
    listed = [] if axes is None else [int(axis) for axis in np.ravel(axes)]
    of_scalar = x.ndim == 0 and listed in ([0], [-1])  # PyTorch lets a scalar have these axes, and exports them
    if of_scalar or not (listed or noop_with_empty_axes):
        return tuple(range(x.ndim))
    return tuple({np.lib.array_utils.normalize_axis_index(axis, x.ndim) for axis in listed})


def _reduction(
    name: str, versions: Sequence[int], allowance: Rule, register: Callable[..., Callable] = numeric_operator
) -> Callable[[Reducer], Reducer]:
    def decorate(reducer: Reducer) -> Reducer:
        @register(name, versions=versions, allowance=allowance)
        def reduce(x: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
            over = _axes(x, axes, noop_with_empty_axes)
            result = as_tensor(reducer(x, over))
            return result if keepdims else result.squeeze(over)

        return reducer

    return decorate


def _count(step: Step) -> int:
    return int(step.inputs[0].size // max(step.outputs[0].size, 1))


def _axes_of(step: Step) -> list[int]:
    axes = step.attributes.get("axes", step.input(1))
    return sorted(_axes(step.inputs[0], axes, step.attributes.get("noop_with_empty_axes", 0)))


def _signed_terms(step: Step, *, mean: bool) -> Bound:
    if mean and step.inputs[0].size == 0:
        return Bound(np.inf, plausible=one_of(np.nan, 0.0))  # the spec calls the mean of nothing undefined
    return reduction_bound(step.input(0), _axes_of(step), step, mean=mean)


_relative = sum_of_terms(_count, lambda step: np.abs(step.result))
"""Nothing cancels among terms of one sign."""


@_reduction("ReduceSum", (1, 11, 13), Rule("sum", partial(_signed_terms, mean=False)))
def reduce_sum(x: Tensor, axes: Axes) -> Tensor:
    return k.reduce("sum", x, axes)


def _mean_bound(step: Step) -> Bounds:
    """The sum rule. A mean is a sum that is then divided, so where that sum overflows, its infinity passes."""
    bound, y = _signed_terms(step, mean=True), step.result
    if not is_float(step.output_types[0]):
        return bound
    huge = np.abs(y) > working_precision(step).largest / max(_count(step), 1)
    return replace(bound, neighbour=np.where(huge, np.copysign(np.inf, y), y)) if huge.any() else bound


@_reduction("ReduceMean", (1, 11, 13, 18), Rule("sum", _mean_bound))
def reduce_mean(x: Tensor, axes: Axes) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    if is_float(x.dtype):
        return k.div(reduce_sum(x, axes), count)
    total = np.asarray(x.astype(object).sum(axes, keepdims=True), object)  # Python's integers don't overflow
    return np.array([abs(n) // max(count, 1) * (-1 if n < 0 else 1) for n in total.flat], x.dtype).reshape(total.shape)


def _product_bound(step: Step) -> Bounds:
    """The sum rule. A result in range is open if a partial product is not, since the order of the factors is free."""
    size, wide = np.abs(step.result), working_precision(step)
    partials = k.accumulate("prod", np.abs(as_rows(step.input(0), _axes_of(step), size.shape)), -1)
    overflows = (partials > wide.largest).any(-1) & (size <= wide.largest)
    underflows = (partials < wide.smallest_normal).any(-1) & (size >= wide.smallest_normal)
    bound = sum_bound(size, size, _count(step), step.summing())
    return replace(bound, limit=np.where(overflows | underflows, np.inf, bound.limit))


@_reduction("ReduceProd", (1, 11, 13, 18), Rule("sum", _product_bound))
def reduce_prod(x: Tensor, axes: Axes) -> Tensor:
    return k.reduce("prod", x, axes)


@_reduction("ReduceL1", (1, 11, 13, 18), _relative)
def reduce_l1(x: Tensor, axes: Axes) -> Tensor:
    return reduce_sum(np.abs(x), axes)


@_reduction("ReduceSumSquare", (1, 11, 13, 18), _relative)
def reduce_sum_square(x: Tensor, axes: Axes) -> Tensor:
    return reduce_sum(k.mul(x, x), axes)


def _norm_bound(step: Step) -> Bounds:
    """The sum rule, and room for squares that underflow. Where their sum overflows, infinity passes."""
    y, wide = step.result, working_precision(step)
    bound, lost = sum_bound(y, y, _count(step), step.summing()), _count(step) * wide.smallest_normal
    huge = y + bound.limit > math.sqrt(wide.largest)
    return replace(bound.plus(Bound(math.sqrt(lost))), neighbour=np.where(huge, np.inf, y) if huge.any() else None)


@_reduction("ReduceL2", (1, 11, 13, 18), Rule("sum", _norm_bound))
def reduce_l2(x: Tensor, axes: Axes) -> Tensor:
    return like(k.sqrt(reduce_sum_square(x.astype(FLOAT64, copy=False), axes)), x)


def _logarithm_bound(step: Step, condition: Tensor, size: Tensor) -> Bound:
    """The sum's relative error, `condition` being Σ|terms| / |Σ terms|, and 8 ulps of numbers as large as `size`."""
    of_sum = sum_bound(condition, np.ones(()), _count(step), step.summing()).limit
    return Bound(of_sum + 16 * polynomial_unit(step) * size)


def _log_sum_bound(step: Step) -> Bounds:
    log_magnitude = step.again(np.abs(step.input(0)), *step.inputs[1:])[0]
    return _logarithm_bound(step, k.exp(log_magnitude - step.result), np.abs(step.result))


@_reduction("ReduceLogSum", (1, 11, 13, 18, 28), Rule("sum", _log_sum_bound))
def reduce_log_sum(x: Tensor, axes: Axes) -> Tensor:
    return like(k.log(reduce_sum(x.astype(FLOAT64, copy=False), axes)), x)


def _log_sum_exp_bound(step: Step) -> Bounds:
    """The result is the maximum plus a logarithm of at most log K, and the two may cancel."""
    return _logarithm_bound(step, np.ones(()), np.abs(step.result) + 1 + math.log1p(_count(step)))


@_reduction("ReduceLogSumExp", (1, 11, 13, 18, 28), Rule("sum", _log_sum_exp_bound))
def reduce_log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    real = x.astype(FLOAT64, copy=False)
    peak = k.reduce("max", real, axes)
    shift = np.where(np.isfinite(peak), peak, 0.0)
    return like(k.add(k.log(reduce_sum(k.exp(k.sub(real, shift)), axes)), shift), x)


def _extremes(dtype: np.dtype) -> tuple[int, int]:
    return (False, True) if dtype == np.bool_ else integer_range(dtype)


@_reduction("ReduceMax", (1, 11, 12, 13, 18, 20), extreme, operator)
def reduce_max(x: Tensor, axes: Axes) -> Tensor:
    return k.reduce("max", x, axes) if is_float(x.dtype) else x.max(axes, keepdims=True, initial=_extremes(x.dtype)[0])


@_reduction("ReduceMin", (1, 11, 12, 13, 18, 20), extreme, operator)
def reduce_min(x: Tensor, axes: Axes) -> Tensor:
    return k.reduce("min", x, axes) if is_float(x.dtype) else x.min(axes, keepdims=True, initial=_extremes(x.dtype)[1])
