"""Errors of the size of rounding, for the twin."""

import math
from collections.abc import Hashable
from functools import cache
from typing import Literal

import numpy as np

from refinterp.model.dtypes import is_half
from refinterp.model.values import Tensor, is_repetitive
from refinterp.oracle import kernels
from refinterp.oracle.allowances.packed import int8_rounding
from refinterp.oracle.allowances.rules import Arithmetic
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window
from refinterp.oracle.kernels.packed import Form, Packed

SAMPLES = 8
MULTIPLE = 8.0
"""The allowance is this many times the samples' RMS deviation."""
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
        self._shared: dict[Hashable, float] = {}

    def like(self, x: Tensor, slots: Tensor | None = None) -> Tensor:
        """A view into one repeating pool, which is far quicker than drawing anew. Equal `slots` get equal draws."""
        start = int(self._generator.integers(_POOL_SIZE))
        needed = x.size if slots is None else _POOL_SIZE
        if start + needed > self._draws.size:
            self._draws = np.resize(_pool(), _POOL_SIZE + needed)
        draws = self._draws[start : start + needed]
        return draws.reshape(x.shape) if slots is None else np.asarray(draws[slots])

    def shared(self, key: Hashable) -> float:
        """The same draw whenever `key` comes up, as a biased kernel errs the same way in every iteration of a loop."""
        if key not in self._shared:
            self._shared[key] = float(_pool()[self._generator.integers(_POOL_SIZE)])
        return self._shared[key]


def slots_of(value: Tensor) -> Tensor | None:
    """Equal elements round alike, so their errors don't average out in a later sum. None if few of them are equal."""
    if not is_repetitive(value):
        return None
    return np.asarray(np.array(value, np.float64).view(np.uint64) % _POOL_SIZE, np.intp)


class NoisyKernels(Kernels):
    """For an operator with no closed form. Fused kernels are left to their definitions, so each step gets its noise."""

    def __init__(self, clean: Kernels, arithmetic: Arithmetic, noise: Noise, sample: int) -> None:
        self._clean, self._arithmetic, self._noise, self._sample = clean, arithmetic, noise, sample

    def _moved(self, result: Tensor, error: Tensor | float) -> Tensor:
        return np.where(np.isinf(result), result, result + error)

    def _summed(self, result: Tensor, magnitude: Tensor, count: int) -> Tensor:
        with kernels.using(self._clean):
            bound = sum_bound(magnitude, result, count, self._arithmetic)
        drift = self._noise.shared((self._sample, count)) * np.sign(result) * bound.shared_error / 4
        return self._moved(result, self._noise.like(result) * bound.own_error + drift)

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        """Part of a polynomial's error is the same for all inputs near each other. A half type mostly just rounds."""
        result, unit = self._clean.unary(name, x), self._arithmetic.unit
        part = 0.25 if is_half(self._arithmetic.dtype) else 1.0
        draws = self._noise.like(result) + self._noise.shared((self._sample, name)) * np.sign(result) * (part / 2)
        return self._moved(result, draws * unit * ((1 + part) * np.abs(result) + part * (name in _SATURATING)))

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        result = self._clean.binary(name, a, b)
        if name in ("max", "min"):
            return result
        units = np.abs(result) * (4 if name == "pow" else 1)
        return self._moved(result, self._noise.like(result) * self._arithmetic.unit * units)

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        result = self._clean.matmul(a, b, absolute=absolute)
        return self._summed(result, self._clean.matmul(a, b, absolute=True), a.shape[-1])

    def packed_matmul(self, a: Tensor, weight: Packed, form: Form) -> Tensor:
        magnitude = self._clean.packed_matmul(np.abs(a), weight, "squared" if form == "squared" else "absolute")
        return self._summed(self._clean.packed_matmul(a, weight, form), magnitude, a.shape[-1])

    def through_int8(self, x: Tensor, block: int) -> Tensor:
        """The first sample has the errors of the usual quantiser, which need not be independent."""
        errors, deviations = int8_rounding(x, block)
        return self._moved(x, self._noise.like(x) * deviations if self._sample else errors)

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
