"""Running sums and products along an axis."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.ops.integers import numeric_operator
from refinterp.oracle.registry import operator


def _running_sum(magnitude: Callable[[Step], Tensor], result: Callable[[Step], Tensor] = lambda s: s.result) -> Rule:
    """The sum rule, with each position's own count of terms, rounded up to a power of two."""

    def bound(step: Step) -> Bounds:
        axis = step.attributes["axis"] if "axis" in step.attributes else int(step.inputs[1].item())
        limit = np.zeros(step.result.shape)
        order = -1 if step.attributes.get("reverse") else 1
        limits, sizes, sums = (np.moveaxis(x, axis, 0)[::order] for x in (limit, magnitude(step), result(step)))
        for power in range(len(limits).bit_length() + 1):
            part, count = slice(2**power // 2, 2**power), min(2**power, len(limits))
            limits[part] = sum_bound(sizes[part], sums[part], count, step.summing()).limit
        return Bound(limit)

    return Rule("sum", bound)


def _accumulate(name: Literal["sum", "prod"], x: Tensor, axis: Tensor, exclusive: int, reverse: int) -> Tensor:
    along, order = int(axis.item()), -1 if reverse else 1
    terms = np.moveaxis(x, along, -1)[..., ::order]
    if exclusive:
        identity = np.full_like(terms[..., :1], name == "prod")
        terms = np.concatenate([identity, terms[..., :-1]], -1)
    return np.moveaxis(k.accumulate(name, terms, -1)[..., ::order], -1, along)


def _on_absolute_terms(step: Step) -> Tensor:
    return step.again(np.abs(step.input(0)), step.inputs[1])[0]


@numeric_operator("CumSum", versions=(11, 14), allowance=_running_sum(_on_absolute_terms))
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _accumulate("sum", x, axis, exclusive, reverse)


@numeric_operator("CumProd", versions=(26,), allowance=_running_sum(lambda step: np.abs(step.result)))
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _accumulate("prod", x, axis, exclusive, reverse)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = np.where(a == b, 0.0, np.abs(k.sub(a, b)))  # equal infinities have no difference
    return k.add(k.maximum(a, b), k.log1p(k.exp(-gap)))


def _logarithm_size(step: Step) -> Tensor:
    """Each step rounds a number as large as the result, after an exponential and a logarithm near 1."""
    return np.abs(step.result) + 2


@operator("LogCumSumExp", versions=(29,), allowance=_running_sum(_logarithm_size, _logarithm_size))
def log_cumulative_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    """Each pass doubles the stretch that every position covers. No one shift would suit all the prefixes."""
    y, reach = np.moveaxis(x, axis, 0), 1
    while reach < len(y):
        y = np.concatenate([y[:reach], _log_add_exp(y[:-reach], y[reach:])])
        reach *= 2
    return np.moveaxis(y, 0, axis)
