"""Allowances that several families of mathematical operators share."""

from collections.abc import Callable

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, Precision, is_float, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step


def open_where(unspecified: Tensor) -> Bound:
    """Exact, but for the elements that the spec leaves open."""
    return Bound(np.where(unspecified, np.inf, 0.0)) if unspecified.any() else Bound()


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


def elementwise(ulps: float, absolute: float = 0.0, edge: Edge = Edge.SMOOTH) -> Rule:
    """A relative error of `ulps` (each up to 2u), plus `absolute` times u for a function that saturates."""

    def bound(step: Step) -> Bounds:
        if not is_float(step.output_types[0]):
            return ()
        return Bound(k.affine(np.abs(step.result), 2 * ulps * step.unit, absolute * step.unit))

    return Rule("elementwise", bound, edge)


def _basic_arithmetic(step: Step) -> Bounds:
    if not is_float(step.output_types[0]):
        return ()
    return Bound(k.mul(np.abs(step.result), 4 * step.unit), correctly_rounded=True)


basic_arithmetic = Rule("elementwise", _basic_arithmetic)
"""Add, Sub, Mul and the like: two ulps, and no noise where the result needs no rounding."""
