"""Kernels with one thread per element. Each operand comes with its layout over the shape of the result."""

from refinterp.oracle.kernels.cuda.indexing import locate
from refinterp.oracle.kernels.cuda.runtime import DeviceArray as Array
from refinterp.oracle.kernels.cuda.runtime import Scalar, cuda, kernel
from refinterp.oracle.kernels.cuda.scalars import BINARY, ON_BOOLEANS, ON_FLOATS, UNARY, add, mul


def _define_unary(name: str, function: Scalar) -> None:
    @kernel(f"unary {name}")
    def unary(y: Array, x: Array, x_layout: Array) -> None:
        for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
            y[i] = function(x[locate(i, x_layout)])


def _define_binary(name: str, function: Scalar) -> None:
    @kernel(f"binary {name}")
    def binary(y: Array, a: Array, a_layout: Array, b: Array, b_layout: Array) -> None:
        for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
            y[i] = function(a[locate(i, a_layout)], b[locate(i, b_layout)])


@kernel("affine")
def _affine(y: Array, x: Array, x_layout: Array, a: Array, a_layout: Array, b: Array, b_layout: Array) -> None:
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        y[i] = add(mul(x[locate(i, x_layout)], a[locate(i, a_layout)]), b[locate(i, b_layout)])


@kernel("where")
def _where(y: Array, c: Array, c_layout: Array, a: Array, a_layout: Array, b: Array, b_layout: Array) -> None:
    for i in range(cuda.grid(1), len(y), cuda.gridsize(1)):
        y[i] = a[locate(i, a_layout)] if c[locate(i, c_layout)] else b[locate(i, b_layout)]


@kernel("any")
def _any(y: Array, x: Array, x_layout: Array, count: int) -> None:
    """`y` starts as False. Threads that write it at once all write True."""
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        if x[locate(i, x_layout)]:
            y[0] = True


for _unary in UNARY.items():
    _define_unary(*_unary)
for _binary in BINARY.items():
    _define_binary(*_binary)
for _ufunc, _function in (ON_FLOATS | ON_BOOLEANS).items():
    (_define_unary if _ufunc.nin == 1 else _define_binary)(_ufunc.__name__, _function)
