"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

from collections.abc import Callable

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import approximated, keeping_signed_zeros
from refinterp.oracle.allowances.rules import Rule, Step
from refinterp.oracle.ops.integers import like, numeric_operator
from refinterp.oracle.registry import operator


def _growth(step: Step) -> Tensor:
    """As 2^(x·log2 e), the rounding of the exponent is a relative error of the result."""
    return 2 * np.abs(step.input(0) * step.result)


def _reduced_argument(step: Step) -> Tensor:
    """Taking multiples of π from x may round like x itself. The cap keeps a 0.1% error in sight at any x."""
    return 2 * np.minimum(np.abs(step.input(0)), 2.0**-13 / step.unit)


def _near_one(step: Step) -> Tensor:
    """log(x + sqrt(x² - 1)) rounds x² before the subtraction, and the sum before the logarithm."""
    return np.where(step.result > 0, 4 + 2 / step.result, 0.0)


_relative = approximated()
_growing_above_zero = approximated(lambda step: np.where(step.result > 0, _growth(step), 0.0))
# The usual formula adds to or subtracts from a number near 1, so a result near 0 keeps that number's error.
_through_one = approximated(lambda _: 4.0)

_FUNCTIONS: list[tuple[str, tuple[int, ...], Callable[[Tensor], Tensor], Rule]] = [
    ("Exp", (1, 6, 13), k.exp, approximated(_growth)),
    ("Expm1", (29,), k.expm1, keeping_signed_zeros(_growing_above_zero, since=29)),
    ("Log", (1, 6, 13), k.log, _through_one),
    ("Log1p", (29,), k.log1p, keeping_signed_zeros(_relative, since=29)),
    ("Sin", (7, 22), k.sin, approximated(_reduced_argument)),
    ("Cos", (7, 22), k.cos, approximated(_reduced_argument)),
    ("Tan", (7, 22), k.tan, approximated(lambda step: _reduced_argument(step) * (1 + step.result**2))),
    ("Asin", (7, 22), k.asin, _through_one),
    ("Acos", (7, 22), k.acos, _through_one),
    ("Atan", (7, 22), k.atan, _relative),
    ("Sinh", (9, 22), k.sinh, approximated(lambda step: 4 + _growth(step))),
    ("Cosh", (9, 22), k.cosh, approximated(_growth)),
    ("Tanh", (1, 6, 13), k.tanh, _through_one),
    ("Asinh", (9, 22), k.asinh, _through_one),
    ("Acosh", (9, 22), k.acosh, approximated(_near_one)),
    ("Atanh", (9, 22), k.atanh, _through_one),
]

for _name, _versions, _function, _rule in _FUNCTIONS:
    operator(_name, versions=_versions, allowance=_rule)(_function)


# Abramowitz and Stegun's formula 7.1.26 is in wide use: it is off by 2.5u, and subtracts a rounded product from 1.
@numeric_operator("Erf", versions=(9, 13), allowance=approximated(lambda _: 16.0))
def erf(x: Tensor) -> Tensor:
    return like(k.erf(x), x)
