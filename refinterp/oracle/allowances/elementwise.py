"""Allowances for functions of single elements."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, Precision, is_float, is_half, precision
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import one_of
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.allowances.techniques import SHORT_POLYNOMIAL

_ULPS = 8
"""Vector libraries promise 4 ulps, and a formula may chain two of their functions."""
_SHORTER = 16
"""A polynomial with one or two terms fewer loses about this factor. tract's Erf is 24 u off."""


def working_precision(step: Step) -> Precision:
    """Runtimes do the intermediate steps of a half type in float32."""
    return precision(FLOAT64 if step.dtype == FLOAT64 else FLOAT32)


def polynomial_unit(step: Step) -> float:
    """The u that approximations are measured in. A half type loses far fewer of its own, so it gets a quarter."""
    return max(working_precision(step).unit, step.unit / 4)


def approximated(absolute: Callable[[Step], k.Operand] = lambda _: 0.0, edge: Edge = Edge.SMOOTH) -> Rule:
    """A function that runtimes replace by a polynomial: 8 ulps, plus `absolute` times u for what the formula loses.

    An exponential's scaling by 2^n may underflow or overflow a factor of two early. Where `absolute` is infinite, the
    spec's formula gives NaN, and the oracle its limit.
    """

    def bound(step: Step) -> Bounds:
        unit, wide, result = polynomial_unit(step), working_precision(step), step.result
        size = np.abs(result)
        limit = k.affine(size, 2 * _ULPS * unit, k.affine(np.asarray(absolute(step)), unit, 2 * wide.smallest_normal))
        huge = size > wide.largest / 2
        found = Bound(limit)  # a polynomial's error is smooth, so all of it may be shared
        if is_half(step.dtype):  # most of the error is rounding, which is biased only where it swallows the result
            found = Bound(limit, k.mul(limit, 0.25), np.where(size < limit / 2, limit / 2, 2 * step.unit * size))
        elif step.dtype == FLOAT32 and step.uses(SHORT_POLYNOMIAL):
            found = Bound(limit * _SHORTER, drift=limit * (_SHORTER / 4))
        return replace(
            found,
            lean=2 * _ULPS * _SHORTER * wide.unit,
            neighbour=np.where(huge, result * np.inf, result) if huge.any() else None,
            plausible=one_of(np.nan, result),
        )

    return Rule("elementwise", bound, edge)


def arithmetic(roundings: int) -> Rule:
    """Two ulps for Add, Mul and the like. `roundings` counts the operands that may be rounded or inverted beforehand.

    All elements share the error of such an operand. That of the result itself is unbiased.
    """

    def bound(step: Step) -> Bounds:
        if not is_float(step.output_types[0]):
            return ()
        noise = k.mul(np.abs(step.result), step.unit)
        drift = k.mul(noise, roundings) if roundings else 0.0
        return Bound(k.mul(noise, 4.0), noise, drift, correctly_rounded=True)

    return Rule("elementwise", bound)


basic_arithmetic = arithmetic(0)
by_rounded_factor = arithmetic(2)
"""A division may multiply by a reciprocal that is good to an ulp, and a float32 attribute is rounded to the type."""


def keeping_signed_zeros(rule: Rule, since: int) -> Rule:
    """For an operator whose text says, from this version on, that -0 gives -0."""

    def bound(step: Step) -> Bounds:
        given = rule.bound(step) if rule.bound else ()
        own = given if isinstance(given, Bound) else Bound()
        return replace(own, signed_zeros=step.input(0) == 0) if step.version >= since else own

    return replace(rule, bound=bound)
