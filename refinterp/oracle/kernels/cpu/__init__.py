"""The kernels for the processor. The modules here plan and launch the work; the loops themselves are in `native`."""

import math
from typing import Literal

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import codes, maps, sums
from refinterp.oracle.kernels.cpu.host import describe_cpu
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window
from refinterp.oracle.kernels.packed import Blocks, Form, Packed

__all__ = ["CpuKernels", "describe_cpu"]

_CORRECTLY_ROUNDED: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt,
}  # fmt: skip
SMALL = 4096
"""Up to this many elements, launching a kernel takes longer than NumPy does, and IEEE 754 fixes the result's bits."""

_POWERS = {2: "square", 3: "cube"}


def whole_power(base: Tensor, exponent: Tensor) -> int:
    """The exponent if the power is computed by multiplying, and else 0."""
    is_whole = exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in _POWERS
    return int(exponent.item()) if is_whole else 0


class CpuKernels(Kernels):
    """Weights are widened as they are packed, block by block, so no copy of them is kept."""

    def __init__(self) -> None:
        # Once glibc has seen a block this large freed, it reuses smaller ones instead of mapping fresh pages for each.
        np.empty(31 << 20, np.uint8)

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        if x.size <= SMALL and name in _CORRECTLY_ROUNDED:
            return np.asarray(_CORRECTLY_ROUNDED[name](x))
        return maps.elementwise(name, x)

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        if a.size <= SMALL and b.size <= SMALL and name in _CORRECTLY_ROUNDED:
            return np.asarray(_CORRECTLY_ROUNDED[name](a, b))
        if name == "pow" and (exponent := whole_power(a, b)):
            return maps.elementwise(_POWERS[exponent], a)
        return maps.elementwise(name, a, b)

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        return sums.matmul(a, b, absolute)

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        return sums.conv(x, w, bias, window, groups, absolute)

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        return sums.pool(name, x, window)

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return sums.reduce(name, x, axes)

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        return maps.accumulate(name, x, axis)

    def packed_matmul(self, a: Tensor, weight: Packed, form: Form) -> Tensor:
        if isinstance(weight, Blocks) and codes.can_multiply(weight):
            return codes.multiply(a, weight, form)
        return super().packed_matmul(a, weight, form)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        if not x.size or axis != x.ndim - 1:
            return super().softmax(x, axis)
        return maps.by_rows("softmax", x, x.shape[axis])

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
        first = x.ndim - len(axes)
        if not x.size or axes != tuple(range(first, x.ndim)):
            return super().standardize(x, axes, epsilon)
        mean, variance = (np.empty(x.shape[:first] + (1,) * len(axes)) for _ in range(2))
        length = math.prod(x.shape[first:])
        return maps.by_rows("standardize", x, length, mean, variance, np.array(float(epsilon))), mean, variance

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        if x.size <= SMALL:
            return super().affine(x, scale, shift)
        return maps.elementwise("affine", x, scale, shift)
