"""Kernels that go along contiguous rows. Softmax and standardize give the very bits of their unfused definitions."""

import math
from collections.abc import Callable
from typing import Any

from refinterp.oracle.kernels.cpu.native.functions import FORMULAS, along_row
from refinterp.oracle.kernels.cpu.native.primitives import Doubles, Words, advance, inline, is_set, least
from refinterp.oracle.kernels.cpu.native.vectors import COMBINERS


def _four_rows(step: Callable[[float, float], float], identity: float) -> Any:
    """Folds up to four rows into `totals`. One chain alone would wait for each of its own steps."""
    combine = inline(step)

    @inline
    def fold(totals: Doubles, x: Doubles, rows: int, length: int) -> None:
        x1, x2 = advance(x, least(1, rows - 1) * length), advance(x, least(2, rows - 1) * length)
        x3 = advance(x, (rows - 1) * length)
        t0 = t1 = t2 = t3 = identity
        for i in range(length):
            t0, t1, t2, t3 = combine(t0, x[i]), combine(t1, x1[i]), combine(t2, x2[i]), combine(t3, x3[i])
        totals[0], totals[1], totals[2], totals[3] = t0, t1, t2, t3

    return fold


_sums = _four_rows(lambda total, x: total + x, 0.0)
_sums_of_squares = _four_rows(lambda total, x: total + x * x, 0.0)
_peaks = _four_rows(lambda peak, x: peak if peak > x else x, -math.inf)  # a NaN that this drops spoils the sum anyway
_powers = along_row(lambda x, peak: FORMULAS["exp"](x - peak))


@inline
def _divide(x: Doubles, length: int, divisor: float) -> None:
    for i in range(length):
        x[i] /= divisor


def softmax() -> Callable[..., None]:
    def kernel(
        task: int, totals: Doubles, count: int, length: int, share: int, result: Doubles, x: Doubles, stop: Words
    ) -> None:
        for first in range(task * share, least(task * share + share, count), 4):
            if is_set(stop):
                return
            rows, source, target = least(4, count - first), advance(x, first * length), advance(result, first * length)
            _peaks(totals, source, rows, length)
            for row in range(rows):
                _powers(length, advance(target, row * length), advance(source, row * length), totals[row])
            _sums(totals, target, rows, length)
            for row in range(rows):
                _divide(advance(target, row * length), length, totals[row])

    return kernel


def standardize() -> Callable[..., None]:
    def kernel(
        task: int, totals: Doubles, count: int, length: int, share: int, result: Doubles, x: Doubles,
        means: Doubles, variances: Doubles, epsilon: Doubles, stop: Words,
    ) -> None:  # fmt: skip
        for first in range(task * share, least(task * share + share, count), 4):
            if is_set(stop):
                return
            rows, source, target = least(4, count - first), advance(x, first * length), advance(result, first * length)
            _sums(totals, source, rows, length)
            for row in range(rows):
                means[first + row] = mean = totals[row] / length
                for i in range(row * length, row * length + length):
                    target[i] = source[i] - mean
            _sums_of_squares(totals, target, rows, length)
            for row in range(rows):
                variances[first + row] = variance = totals[row] / length
                _divide(advance(target, row * length), length, math.sqrt(variance + epsilon[0]))

    return kernel


def running(name: str) -> Callable[..., None]:
    """A running sum or product, in place, along an axis of `length` whose elements are `step` apart."""
    combine = COMBINERS[name]

    def kernel(task: int, scratch: Doubles, size: int, length: int, step: int, x: Doubles, stop: Words) -> None:
        start = 0
        while start < size and not is_set(stop):
            for i in range(start + step, start + length * step):
                x[i] = combine(x[i - step], x[i])
            start += length * step

    return kernel
