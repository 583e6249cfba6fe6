"""Allowances that several families of mathematical operators share."""

from collections.abc import Callable

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowance import Bound, Bounds, Edge, Rule, Step


def open_where(unspecified: Tensor) -> Bound:
    """Exact, but for the elements that the spec leaves open."""
    return Bound(np.where(unspecified, np.inf, 0.0)) if unspecified.any() else Bound()


def _nan_is_open(step: Step) -> Bounds:
    return open_where(np.isnan(step.result))


selection = Rule("exact", _nan_is_open, Edge.KINK)
"""Max, Relu and the like. The spec doesn't order NaN, so it may win or lose."""


def finite_part(limit: Tensor, result: Tensor) -> Tensor:
    """An infinite or NaN result has no rounding error, and must not be taken for an open one."""
    if np.isfinite(limit).all():
        return limit
    return np.where(np.isfinite(result) & ~np.isnan(limit), limit, 0.0)


def approximated(absolute: Callable[[Step], k.Operand] = lambda _: 0.0, edge: Edge = Edge.SMOOTH) -> Rule:
    """A function that runtimes replace by a polynomial: 8 ulps, plus `absolute` times u for what the formula loses.

    Vector libraries promise 4 ulps, and a formula may chain two of their functions. Half types are computed in float32
    or by shorter polynomials, and get a quarter of all that. Scaling by 2^n flushes results just above the subnormals.
    """

    def bound(step: Step) -> Bounds:
        wide = precision(FLOAT64 if step.dtype == FLOAT64 else FLOAT32)
        unit, result = max(wide.unit, step.unit / 4), step.result
        floor = k.add(k.mul(absolute(step), unit), 2 * wide.smallest_normal)
        return Bound(finite_part(k.affine(np.abs(result), 16 * unit, floor), result))

    return Rule("elementwise", bound, edge)
