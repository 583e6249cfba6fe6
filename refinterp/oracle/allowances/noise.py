"""Kernels that add noise of the size of rounding to every result, to measure an operator's sensitivity."""

import math
from functools import cache
from typing import Literal

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window

_POOL_SIZE = 131_071  # a prime, so that its repeats line up with no axis of a large tensor
_SATURATING = ("sigmoid", "tanh", "erf", "erfc", "sin", "cos")


@cache
def _pool() -> Tensor:
    generator = np.random.default_rng(0)
    return generator.choice([-1.0, 1.0], _POOL_SIZE) * generator.uniform(0.5, 1.5, _POOL_SIZE)


class Noise:
    """Seeded draws of about ±1. None is near zero, so that a few samples of one rounding can't all be small."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)
        self._draws = _pool()

    def like(self, x: Tensor) -> Tensor:
        """A view into one repeating pool, which is far quicker than drawing anew."""
        start = int(self._generator.integers(_POOL_SIZE))
        if start + x.size > self._draws.size:
            self._draws = np.resize(_pool(), _POOL_SIZE + x.size)
        return self._draws[start : start + x.size].reshape(x.shape)


class NoisyKernels(Kernels):
    """Fused kernels are left to their definitions, so that each of their steps gets its noise."""

    def __init__(self, clean: Kernels, unit: float, noise: Noise) -> None:
        self._clean, self._unit, self._noise = clean, unit, noise

    def _rounded(self, result: Tensor, units: Tensor | float) -> Tensor:
        return np.where(np.isinf(result), result, result + self._noise.like(result) * (self._unit * units))

    def _summed(self, result: Tensor, magnitude: Tensor, count: int) -> Tensor:
        """About three times the RMS error of adding the terms one by one, which is the least accurate order."""
        return self._rounded(result, magnitude + np.abs(result) * (math.sqrt(count) / 2))

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        result = self._clean.unary(name, x)
        return self._rounded(result, 2 * np.abs(result) + (name in _SATURATING))

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        result = self._clean.binary(name, a, b)
        return result if name in ("max", "min") else self._rounded(result, np.abs(result) * (4 if name == "pow" else 1))

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        result = self._clean.matmul(a, b, absolute=absolute)
        return self._summed(result, self._clean.matmul(a, b, absolute=True), a.shape[-1])

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        result = self._clean.conv(x, w, bias, window, groups, absolute=absolute)
        return self._summed(result, self._clean.conv(x, w, bias, window, groups, absolute=True), math.prod(w.shape[1:]))

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        result = self._clean.pool(name, x, window)
        if name == "max":
            return result
        return self._summed(result, self._clean.pool(name, np.abs(x), window), math.prod(window.kernel))

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        result, count = self._clean.reduce(name, x, axes), math.prod(x.shape[axis] for axis in axes)
        if name in ("max", "min"):
            return result
        return self._summed(result, np.abs(result) if name == "prod" else self._clean.reduce(name, abs(x), axes), count)

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        result = self._clean.accumulate(name, x, axis)
        return self._summed(result, self._clean.accumulate(name, np.abs(x), axis), x.shape[axis])
