"""Arithmetic on single numbers, inside kernels.

The compiler fuses `a * b + c` into one rounding. It never fuses the `_rn` functions, so kernels use no float operator.
"""

import math
from typing import get_args

from refinterp.oracle.kernels.cuda.runtime import Scalar, device_function, libdevice
from refinterp.oracle.kernels.interface import Binary, Reduction, Unary

add, mul, div, fma = libdevice("dadd_rn"), libdevice("dmul_rn"), libdevice("ddiv_rn"), libdevice("fma_rn")
exp, sqrt, _pow = libdevice("exp"), libdevice("sqrt"), libdevice("pow")


@device_function
def sub(a: float, b: float) -> float:
    return add(a, -b)


@device_function
def power(a: float, b: float) -> float:
    return mul(a, a) if b == 2 else _pow(a, b)  # squares, as in a variance, are correctly rounded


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


UNARY: dict[Unary, Scalar] = {name: sigmoid if name == "sigmoid" else libdevice(name) for name in get_args(Unary)}
BINARY: dict[Binary, Scalar] = {
    "add": add, "sub": sub, "mul": mul, "div": div, "pow": power, "max": maximum, "min": minimum,
}  # fmt: skip
REDUCTIONS: dict[Reduction, tuple[Scalar, float]] = {
    "sum": (add, 0.0), "prod": (mul, 1.0), "max": (maximum, -math.inf), "min": (minimum, math.inf),
}  # fmt: skip
"""Each with its identity."""
