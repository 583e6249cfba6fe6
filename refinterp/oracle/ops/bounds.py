"""Allowances that several families of mathematical operators share."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, Precision, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowance import Bound, Bounds, Edge, Rule, Step, sum_bound, sum_of_terms


def open_where(unspecified: Tensor) -> Bound:
    """Exact, but for the elements that the spec leaves open."""
    return Bound(np.where(unspecified, np.inf, 0.0)) if unspecified.any() else Bound()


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


def _nan_is_open(step: Step) -> Bounds:
    return open_where(np.isnan(step.result))


selection = Rule("exact", _nan_is_open, Edge.KINK)
"""Max, Relu and the like. The spec doesn't order NaN, so it may win or lose."""


def working_precision(step: Step) -> Precision:
    """Runtimes do the intermediate steps of a half type in float32."""
    return precision(FLOAT64 if step.dtype == FLOAT64 else FLOAT32)


def polynomial_unit(step: Step) -> float:
    """The u that approximations are measured in. A half type loses far fewer of its own, so it gets a quarter."""
    return max(working_precision(step).unit, step.unit / 4)


def approximated(absolute: Callable[[Step], k.Operand] = lambda _: 0.0, edge: Edge = Edge.SMOOTH) -> Rule:
    """A function that runtimes replace by a polynomial: 8 ulps, plus `absolute` times u for what the formula loses.

    Vector libraries promise 4 ulps, and a formula may chain two of their functions. An exponential's scaling by 2^n
    may underflow or overflow a factor of two early.
    """

    def bound(step: Step) -> Bounds:
        unit, wide, result = polynomial_unit(step), working_precision(step), step.result
        size = np.abs(result)
        limit = k.affine(size, 16 * unit, k.affine(np.asarray(absolute(step)), unit, 2 * wide.smallest_normal))
        huge = size > wide.largest / 2
        return Bound(limit, neighbour=np.where(huge, result * np.inf, result) if huge.any() else None)

    return Rule("elementwise", bound, edge)
