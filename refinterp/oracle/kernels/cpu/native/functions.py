"""The elementwise functions.

exp, sigmoid, tanh and erf, which real models apply to large tensors, are written without calls, so that loops over them
are vectorised. They are within two ulps everywhere, and give the same bits on every processor. The rest come from
the C library. scripts/fit_polynomials.py derives the coefficients.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from refinterp.oracle.kernels.cpu.native.primitives import (
    DOUBLE,
    bits_of,
    emit_math,
    fma,
    from_bits,
    from_c_library,
    inline,
    primitive,
)
from refinterp.oracle.kernels.cpu.native.vectors import larger, smaller

# fmt: off
_EXP = (
    0.5000000000000013, 0.16666666666666685, 0.04166666666651117, 0.008333333333315918, 0.00138888889480444,
    0.0001984126989880591, 2.4801488929715577e-05, 2.755723268541503e-06, 2.763162978020398e-07, 2.511273148042156e-08,
)
_TANH = (
    -0.3333333333333285, 0.13333333333261696, -0.05396825393120126, 0.02186948757606972, -0.008863221014018957,
    0.0035919893245427805, -0.0014549598448376487, 0.0005863201152168961, -0.00022857197242785423,
    7.715357709509668e-05, -1.6077188444448463e-05,
)
_ERF = (
    0.12837916709551256, -0.3761263890318347, 0.11283791670943219, -0.026866170643026575, 0.005223977605729029,
    -0.000854832591965114, 0.0001205529346521502, -1.4924712509522804e-05, 1.6447154868122808e-06,
    -1.6206608356867929e-07, 1.3712628814674872e-08, -7.783072047256754e-10,
)
_ERFC = (
    0.32158541645431754, 2.617966683721003, 9.022799468115782, 20.81512542206848, 26.271669421678286,
    -2.7073026778031952, -56.89030157482283, -16.473228718370972, 152.54057656575463, 17.528430536155845,
    -499.2272206876867,
)
# fmt: on

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
_TO_INTEGER = 1.5 * 2**52
"""Adding this rounds to an integer, and leaves that integer in the lowest bits."""


def _polynomial(coefficients: tuple[float, ...]) -> Any:
    """Horner's rule in x², on the even and the odd powers side by side, which halves the wait for each step."""

    def horner(builder: ir.IRBuilder, x: ir.Value, terms: list[ir.Value]) -> ir.Value:
        return reduce(lambda total, term: emit_math(builder, "fma", total, x, term), reversed(terms))

    def evaluate(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        first, *rest = map(DOUBLE, coefficients)
        square = builder.fmul(x, x)
        halves = [horner(builder, square, rest[0::2]), horner(builder, square, rest[1::2])]
        return horner(builder, x, [first, *halves])

    return primitive(types.float64)(evaluate)


_exp_near_zero, _tanh_near_zero, _erf_near_zero, _erfc_scaled = map(_polynomial, (_EXP, _TANH, _ERF, _ERFC))


@inline
def _exp_parts(x: float) -> tuple[float, int]:
    """m and n with exp(x) = m * 2**n, and m near 1. Only the lowest 12 bits of n count."""
    rounded = fma(x, _LOG2_E, _TO_INTEGER)
    n = rounded - _TO_INTEGER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return 1.0 + fma(r * r, _exp_near_zero(r), r), bits_of(rounded)


@inline
def _exp_in_range(x: float) -> float:
    """For a result that is known to be a normal number."""
    m, n = _exp_parts(x)
    return from_bits(bits_of(m) + (n << 52))


@inline
def exp(x: float) -> float:
    m, n = _exp_parts(710.0 if x > 710.0 else x)
    half = n >> 1  # in two factors, 2**n reaches the subnormals and infinity
    result = m * from_bits((half + 1023) << 52) * from_bits((n - half + 1023) << 52)
    return 0.0 if x < -746.0 else result


def _sigmoid(x: float) -> float:
    power = exp(-abs(x))
    return (power if x < 0.0 else 1.0) / (1.0 + power)


def _tanh(x: float) -> float:
    size = 20.0 if abs(x) > 20.0 else abs(x)
    near = fma(size * (size * size), _tanh_near_zero(size * size), size)
    far = 1.0 - 2.0 / (_exp_in_range(2.0 * size) + 1.0)
    return math.copysign(far if size > 0.625 else near, x)


def _erf(x: float) -> float:
    size = 6.0 if abs(x) > 6.0 else abs(x)
    near = fma(size, _erf_near_zero(size * size), size)
    far = fma(-_exp_in_range(-size * size), _erfc_scaled(1.0 / (size + 2.5) - 0.25), 1.0)
    return math.copysign(far if size > 1.0 else near, x)


def _of_one(function: Any) -> Callable[[float], float]:
    return lambda x: function(x)


_pow = from_c_library("pow")
_FROM_C_LIBRARY = "expm1 log log1p erfc sin cos tan asin acos atan sinh cosh asinh acosh atanh"

FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: _of_one(from_c_library(name)) for name in _FROM_C_LIBRARY.split()},
    "exp": _of_one(exp),
    "sqrt": _of_one(math.sqrt),
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
    "square": lambda x: x * x,
    "cube": lambda x: x * x * x,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": lambda a, b: _pow(a, b),
    "max": lambda a, b: larger(a, b),
    "min": lambda a, b: smaller(a, b),
    "affine": lambda x, scale, shift: x * scale + shift,
}
