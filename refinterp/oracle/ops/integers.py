"""Integer results of operators that are defined on real numbers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from refinterp.model.dtypes import FLOAT64, integer_range, is_float, is_integer
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.elementwise import basic_arithmetic
from refinterp.oracle.allowances.open_results import one_of, open_where
from refinterp.oracle.allowances.rules import Bounds, Rule, Step, exact
from refinterp.oracle.registry import F, operator


def to_integer(x: Tensor, dtype: np.dtype) -> Tensor:
    """Truncate. What doesn't fit becomes 0, where NumPy's answer would depend on the machine."""
    return np.where(fits(x, dtype), np.trunc(x), 0).astype(dtype)


def operand_for(x: Tensor, attribute: float) -> Tensor | float:
    """A float attribute as an operand beside `x`. A whole number lets integers stay exact."""
    if is_float(x.dtype) or not attribute.is_integer():
        return attribute
    return np.asarray(int(attribute) % 2**64, np.uint64).astype(x.dtype)


def fits(x: Tensor, dtype: np.dtype) -> Tensor:
    """Where floats, once truncated, are values of an integer type."""
    low, high = integer_range(dtype)
    return np.asarray((np.trunc(x) >= float(low)) & (x < float(high + 1)))


def like(real: Tensor, x: Tensor) -> Tensor:
    """A result that may have been computed in floats, truncated if the operand `x` holds integers."""
    return real if is_float(x.dtype) or not is_float(real.dtype) else to_integer(real, x.dtype)


def divide_truncating(a: Tensor, b: Tensor) -> Tensor:
    return np.asarray((a - np.fmod(a, b)) // b)


def overflowed(real: Tensor, result: Tensor) -> Tensor:
    """Where an integer result is not the `real` one, which float64 has only estimated."""
    low, high = integer_range(result.dtype)
    in_range = (np.trunc(real) >= float(low)) & (np.trunc(real) <= float(high))
    return np.asarray(~in_range | (np.abs(real - result) > (high - low) / 4))


def numeric_operator(name: str, *, versions: Iterable[int], allowance: Rule) -> Callable[[F], F]:
    """Like `operator`, with `allowance` for floats only.

    Integer results are exact. The spec leaves open those that overflow, and which way a fraction is rounded; running
    the function on floats shows where that happens.
    """

    def register(function: F) -> F:
        on_integers = Rule(
            "exact", lambda step: _integer_bound(function, step, wraps=allowance in (basic_arithmetic, exact))
        )
        rule = replace(allowance, select=lambda step: on_integers if is_integer(step.output_types[0]) else allowance)
        return operator(name, versions=versions, allowance=rule)(function)

    return register


def _integer_bound(function: Callable[..., Any], step: Step, *, wraps: bool) -> Bounds:
    """With `wraps` the operator is one step, which can only wrap around or saturate. Several steps can end anywhere."""
    real = function(*(None if x is None else x.astype(FLOAT64) for x in step.inputs), **step.attributes)
    result = step.result
    ends = (np.asarray(end, result.dtype) for end in integer_range(result.dtype))
    bound = open_where(overflowed(real, result), one_of(result, *ends) if wraps else None)
    fraction = np.isfinite(real) & (real != np.trunc(real))
    if not fraction.any():
        return bound
    return replace(bound, neighbour=np.where(fraction, to_integer(real + np.sign(real), result.dtype), result))
