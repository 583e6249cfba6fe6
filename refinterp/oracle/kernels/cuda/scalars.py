"""Arithmetic on single numbers, inside kernels.

The compiler fuses `a * b + c` into one rounding. It never fuses the `_rn` functions, so kernels use no float operator.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from refinterp.oracle.kernels.cuda.runtime import Scalar, device_function, libdevice
from refinterp.oracle.kernels.interface import Binary, Reduction, Unary

add, mul, div, fma = libdevice("dadd_rn"), libdevice("dmul_rn"), libdevice("ddiv_rn"), libdevice("fma_rn")
exp, sqrt, _pow = libdevice("exp"), libdevice("sqrt"), libdevice("pow")


@device_function
def sub(a: float, b: float) -> float:
    return add(a, -b)


@device_function
def power(a: float, b: float) -> float:
    """Squares and cubes are products, as on the CPU."""
    if b == 2:
        return mul(a, a)
    return mul(mul(a, a), a) if b == 3 else _pow(a, b)


@device_function
def maximum(a: float, b: float) -> float:
    return a if a > b or a != a else b


@device_function
def minimum(a: float, b: float) -> float:
    return a if a < b or a != a else b


@device_function
def sigmoid(x: float) -> float:
    small = exp(-abs(x))  # can't overflow, so the lower tail keeps its digits
    return div(small if x < 0 else 1.0, add(1.0, small))


@device_function
def is_nan(x: float) -> bool:
    return x != x


@device_function
def is_infinite(x: float) -> bool:
    return abs(x) == math.inf


@device_function
def is_finite(x: float) -> bool:
    return abs(x) < math.inf


@device_function
def has_sign_bit(x: float) -> bool:
    return math.copysign(1.0, x) < 0


UNARY: dict[Unary, Scalar] = {name: sigmoid if name == "sigmoid" else libdevice(name) for name in get_args(Unary)}
BINARY: dict[Binary, Scalar] = {
    "add": add, "sub": sub, "mul": mul, "div": div, "pow": power, "max": maximum, "min": minimum,
}  # fmt: skip
REDUCTIONS: dict[Reduction, tuple[Scalar, float]] = {
    "sum": (add, 0.0), "prod": (mul, 1.0), "max": (maximum, -math.inf), "min": (minimum, math.inf),
}  # fmt: skip
"""Each with its identity."""

ON_FLOATS: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: operator.neg, np.absolute: abs,
    np.floor: libdevice("floor"), np.ceil: libdevice("ceil"), np.rint: libdevice("rint"),
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.equal: operator.eq, np.not_equal: operator.ne,
    np.isnan: is_nan, np.isinf: is_infinite, np.isfinite: is_finite, np.signbit: has_sign_bit,
}  # fmt: skip
"""NumPy's functions that operators call themselves, because they are exact."""
ON_BOOLEANS: dict[np.ufunc, Callable[..., Any]] = {
    np.logical_not: operator.not_, np.logical_and: operator.and_, np.logical_or: operator.or_,
}  # fmt: skip
