"""Elementwise arithmetic. `legacy` stands for the `broadcast` and `axis` attributes of schemas before opset 7."""

from functools import reduce

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT64, is_float, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import (
    approximated,
    basic_arithmetic,
    by_rounded_factor,
    keeping_signed_zeros,
)
from refinterp.oracle.allowances.open_results import one_of, open_where, selection
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step, discrete, either, exact
from refinterp.oracle.allowances.sums import sum_of_terms
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.broadcasting import aligned, require_broadcast, require_same_shape
from refinterp.oracle.ops.integers import divide_truncating, numeric_operator, overflowed, to_integer
from refinterp.oracle.registry import operator


@numeric_operator("Add", versions=(1, 6, 7, 13, 14), allowance=basic_arithmetic)
def add(a: Tensor, b: Tensor, **legacy: int) -> Tensor:
    return k.add(*aligned(a, b, **legacy))


@numeric_operator("Sub", versions=(1, 6, 7, 13, 14), allowance=basic_arithmetic)
def sub(a: Tensor, b: Tensor, **legacy: int) -> Tensor:
    return k.sub(*aligned(a, b, **legacy))


@numeric_operator("Mul", versions=(1, 6, 7, 13, 14), allowance=basic_arithmetic)
def mul(a: Tensor, b: Tensor, **legacy: int) -> Tensor:
    return k.mul(*aligned(a, b, **legacy))


def _undefined_quotients(step: Step) -> Bounds:
    """Division by zero, and the lowest integer divided by -1."""
    return open_where(overflowed(k.div(*aligned(*step.inputs, **step.attributes)), step.result))


_integer_quotient = Rule("exact", _undefined_quotients)
_quotient = either("elementwise", lambda step: by_rounded_factor if is_float(step.result.dtype) else _integer_quotient)


@operator("Div", versions=(1, 6, 7, 13, 14), allowance=_quotient)
def div(a: Tensor, b: Tensor, **legacy: int) -> Tensor:
    a, b = aligned(a, b, **legacy)
    return k.div(a, b) if is_float(a.dtype) else divide_truncating(a, b)


def _through_logarithm(step: Step) -> Tensor:
    """As exp(y·log x), the rounding of the exponent is a relative error of the result."""
    _, exponent = np.frexp(step.result)
    return 3 * np.abs(exponent * step.result)


@numeric_operator("Pow", versions=(1, 7, 12, 13, 15), allowance=approximated(_through_logarithm))
def power(x: Tensor, y: Tensor, **legacy: int) -> Tensor:
    x, y = aligned(x, y, **legacy)
    if not is_float(x.dtype):
        return _integer_power(x, y)
    result = k.power(x, y)
    # Beyond 2^53 an integer exponent becomes even in float64, so the sign comes from the integer itself.
    return result if is_float(y.dtype) else np.where(np.signbit(x) & (y % 2 == 1), -np.abs(result), result)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """Whole exponents are applied in integers, since float64 can't hold every int64."""
    whole = (y >= 0) & (y == np.trunc(y)) & (y < 2.0**64)
    exactly = np.power(x.astype(np.uint64), np.where(whole, y, 0).astype(np.uint64)).astype(x.dtype)
    return np.where(whole, exactly, to_integer(k.power(x, y), x.dtype))


def _remainder_bound(step: Step) -> Bounds:
    """a - n·b may round its product, but not so much that the remainder loses its meaning."""
    a, b = step.input(0), step.input(1)
    if not is_float(a.dtype):
        return open_where(b == 0)
    product = np.minimum(2 * step.unit * np.abs(a), max(2.0**-13, 2 * step.unit) * np.abs(b))
    # The text gives the sign of the remainder of a zero, except with fmod=1 for -0 and a positive divisor.
    signed = (a == 0) & (step.version >= 13) & ~(bool(step.attributes["fmod"]) & np.signbit(a) & (b > 0))
    return Bound(product + 2 * step.unit * np.abs(step.result), signed_zeros=signed, correctly_rounded=True)


@operator("Mod", versions=(10, 13, 28), allowance=Rule("elementwise", _remainder_bound, Edge.JUMP))
def mod(a: Tensor, b: Tensor, *, fmod: int, ctx: Context) -> Tensor:
    if fmod not in (0, 1):
        raise InvalidNode(f"fmod must be 0 or 1, not {fmod}")
    if not fmod and is_float(a.dtype) and ctx.version < 28:
        raise InvalidNode("before opset 28, floats need fmod=1")
    require_broadcast(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


@numeric_operator("Neg", versions=(1, 6, 13), allowance=exact)
def neg(x: Tensor) -> Tensor:
    return np.negative(x)


@numeric_operator("Abs", versions=(1, 6, 13), allowance=exact)
def absolute(x: Tensor) -> Tensor:
    return np.abs(x)


def _sign_of_nan(step: Step) -> Bounds:
    return open_where(np.isnan(step.result), one_of(np.nan, -1.0, 0.0, 1.0))


@operator("Sign", versions=(9, 13), allowance=Rule("exact", _sign_of_nan, Edge.JUMP))
def sign(x: Tensor) -> Tensor:
    return np.sign(x)


# Vector code refines a hardware estimate by a Newton step for these two, which is not correctly rounded.
_refined = Rule("elementwise", lambda step: Bound(8 * step.unit * np.abs(step.result), correctly_rounded=True))


@operator("Reciprocal", versions=(1, 6, 13), allowance=_refined)
def reciprocal(x: Tensor) -> Tensor:
    return k.div(1.0, x)


@operator("Sqrt", versions=(1, 6, 13), allowance=_refined)
def sqrt(x: Tensor) -> Tensor:
    return k.sqrt(x)


def _operands(tensors: tuple[Tensor, ...], ctx: Context) -> tuple[Tensor, ...]:
    """The variadic operators broadcast from opset 8 on."""
    if ctx.version < 8:
        require_same_shape(*tensors)
    require_broadcast(*tensors)
    return tensors


_over_inputs = sum_of_terms(lambda step: len(step.inputs))


@operator("Sum", versions=(1, 6, 8, 13), allowance=_over_inputs)
def total(*tensors: Tensor, ctx: Context) -> Tensor:
    return reduce(k.add, _operands(tensors, ctx))


@operator("Mean", versions=(1, 6, 8, 13), allowance=_over_inputs)
def mean(*tensors: Tensor, ctx: Context) -> Tensor:
    return k.div(total(*tensors, ctx=ctx), len(tensors))


@operator("Max", versions=(1, 6, 8, 12, 13), allowance=selection)
def maximum(*tensors: Tensor, ctx: Context) -> Tensor:
    return reduce(k.maximum, _operands(tensors, ctx))


@operator("Min", versions=(1, 6, 8, 12, 13), allowance=selection)
def minimum(*tensors: Tensor, ctx: Context) -> Tensor:
    return reduce(k.minimum, _operands(tensors, ctx))


UNBOUNDED_CLIP = Reading(
    "Clip",
    "Does an absent bound clip an infinity?",
    "yes, to the largest finite number, as the text says",
    "no, as in the operator's function body",
)


@operator("Clip", versions=(1, 6), allowance=selection)
def clip_by_attributes(x: Tensor, *, min: float | None = None, max: float | None = None, ctx: Context) -> Tensor:
    low, high = (None if bound is None else np.asarray(bound, FLOAT64) for bound in (min, max))
    return clip(x, low, high, ctx=ctx)


@operator("Clip", versions=(11, 12, 13), allowance=selection)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None, *, ctx: Context) -> Tensor:
    for limit, bound, side in ((k.maximum, low, -1), (k.minimum, high, 1)):
        if bound is not None:
            x = limit(x, bound.reshape(()))
        elif is_float(x.dtype) and (x == side * np.inf).any() and not ctx.takes(UNBOUNDED_CLIP):
            x = limit(x, side * precision(ctx.input_types[0]).largest)
    return x


@operator("Floor", versions=(1, 6, 13), allowance=keeping_signed_zeros(discrete, since=13))
def floor(x: Tensor) -> Tensor:
    return np.floor(x)


@operator("Ceil", versions=(1, 6, 13), allowance=keeping_signed_zeros(discrete, since=13))
def ceil(x: Tensor) -> Tensor:
    return np.ceil(x)


@operator("Round", versions=(11, 22), allowance=keeping_signed_zeros(discrete, since=11))
def round_half_to_even(x: Tensor) -> Tensor:
    return np.rint(x)
