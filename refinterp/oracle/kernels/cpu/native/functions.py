"""The elementwise functions.

exp, sigmoid, tanh and erf, which real models apply to large tensors, are written without calls, so that they run on
vectors. They are within two ulps everywhere, and give the same bits on every processor. The rest come from
the C library. scripts/fit_polynomials.py derives the coefficients.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from refinterp.oracle.kernels.cpu.native.primitives import from_c_library, primitive
from refinterp.oracle.kernels.cpu.native.reals import Real, emit_row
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


def _polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Horner's rule in x², on the even and the odd powers side by side, which halves the wait for each step."""

    def horner(variable: Real, terms: Sequence[Any]) -> Real:
        return reduce(lambda total, term: variable.fma(total, term), reversed(terms))  # type: ignore[no-any-return]

    square = x * x
    return horner(x, [coefficients[0], horner(square, coefficients[1::2]), horner(square, coefficients[2::2])])


def _exp_parts(x: Real) -> tuple[Real, ir.Value]:
    """m and n with exp(x) = m * 2**n, and m near 1. Only the lowest 12 bits of n count."""
    rounded = x.fma(_LOG2_E, _TO_INTEGER)
    n = rounded - _TO_INTEGER
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return 1.0 + (r * r).fma(_polynomial(r, _EXP), r), rounded.bits()


def _exp_in_range(x: Real) -> Real:
    """For a result that is known to be a normal number."""
    m, n = _exp_parts(x)
    return m.with_bits(x.builder.add(m.bits(), x.builder.shl(n, n.type(52))))


def _exp(x: Real) -> Real:
    (result, n), builder = _exp_parts(x.unless(x > 710.0, 710.0)), x.builder
    half = builder.lshr(n, n.type(1))
    for exponent in (half, builder.sub(n, half)):  # in two factors, 2**n reaches the subnormals and infinity
        result *= x.with_bits(builder.shl(builder.add(exponent, n.type(1023)), n.type(52)))
    return result.unless(x < -746.0, 0.0)


def _sigmoid(x: Real) -> Real:
    power = _exp(-abs(x))
    return Real(x.builder, x.lift(1.0)).unless(x < 0.0, power) / (1.0 + power)


def _tanh(x: Real) -> Real:
    size = abs(x).unless(abs(x) > 20.0, 20.0)
    near = (size * (size * size)).fma(_polynomial(size * size, _TANH), size)
    far = 1.0 - 2.0 / (_exp_in_range(2.0 * size) + 1.0)
    return near.unless(size > 0.625, far).apply("copysign", x)


def _erf(x: Real) -> Real:
    size = abs(x).unless(abs(x) > 6.0, 6.0)
    near = size.fma(_polynomial(size * size, _ERF), size)
    far = (-_exp_in_range(-size * size)).fma(_polynomial(1.0 / (size + 2.5) - 0.25, _ERFC), 1.0)
    return near.unless(size > 1.0, far).apply("copysign", x)


FORMULAS: dict[str, Callable[[Real], Real]] = {
    "exp": _exp, "sigmoid": _sigmoid, "tanh": _tanh, "erf": _erf, "sqrt": lambda x: x.apply("sqrt"),
}  # fmt: skip


def _of_number(formula: Callable[[Real], Real]) -> Any:
    return primitive(types.float64)(lambda builder, x: formula(Real(builder, x)).value)


def along_row(formula: Callable[..., Real]) -> Any:
    """For kernels, a function of a count, a target and operands, as `emit_row` takes them."""
    return primitive(types.void)(lambda builder, count, target, *more: emit_row(builder, formula, count, target, more))


def _of_one(function: Any) -> Callable[[float], float]:
    return lambda x: function(x)


_pow = from_c_library("pow")
_FROM_C_LIBRARY = "expm1 log log1p erfc sin cos tan asin acos atan sinh cosh asinh acosh atanh"

FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: _of_one(from_c_library(name)) for name in _FROM_C_LIBRARY.split()},
    **{name: _of_one(_of_number(formula)) for name, formula in FORMULAS.items()},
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
