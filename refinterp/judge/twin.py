"""The second test: a tensor as a whole errs no more than its twin.

Rounding is nearly unbiased over many elements, and bugs are not. Every element is weighed by its own typical error.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from refinterp.judge.elements import underflow
from refinterp.model.dtypes import is_half, is_representable, precision, round_to
from refinterp.model.values import FEW, Tensor, distinct_positions, elements_at, widen
from refinterp.oracle.allowances.expected import Twin
from refinterp.oracle.allowances.noise import MULTIPLE

MARGIN = 2.0
"""The RMS error may be this many times the twin's noise, which is itself twice that of the worst plain algorithm."""
USUAL = 0.8
"""The mean error of any number of elements may be this part of the typical one."""
_TAIL = 25.0
"""Chance exceeds a group's threshold with a probability below e to the minus this."""
_MOST_INDEPENDENT = 1024
"""More elements than this are not trusted to be independent, since they share weights, rows and constants."""
_MOST_SUSPECTS = 8
_FOLDED = 2
"""In units of u. An optimiser may multiply scalar constants together, or divide by 6 for a product with 1/6. That
rounds once or twice for all elements alike, so it is a factor. Half floats are folded in float32."""


@dataclass(frozen=True)
class Slope:
    """The factor by which a result is off, as a whole: 0.01 is 1% too large."""

    found: float
    honest: float
    """How large the twin's can be."""
    visible: float
    """How large it must be to stand out from the rest of the result's errors."""
    scatter: float
    """The RMS of the errors that the factor leaves, over the twin's noise. The worst fifth of them has no say."""


@dataclass(frozen=True)
class Spread:
    """The group of elements whose errors are furthest beyond the twin's."""

    excess: float = 0.0
    where: tuple[slice | int, ...] = ()
    is_offset: bool = False
    """Their mean is too large. Otherwise their RMS is."""


def slope_of(got: Tensor, value: Tensor, limit: Tensor | float, twin: Twin, dtype: np.dtype) -> Slope | None:
    """By weighted least squares over a sample of distinct elements. None if there is no element but zero."""
    at = distinct_positions(value)

    def some(x: Tensor | float) -> Tensor:
        if not isinstance(x, np.ndarray):
            return np.full(len(at), x, np.float64)
        return np.asarray(elements_at(x if x.shape == value.shape else np.broadcast_to(x, value.shape), at), np.float64)

    x, limits = some(value), some(limit)
    usable = np.isfinite(limits) & (np.abs(x) <= precision(dtype).largest)
    at, x, limits = at[usable], x[usable], limits[usable]
    if not len(at):
        return None
    noise, drift = _finite(some(twin.noise)), _finite(some(twin.drift))
    grain = least_error(x, dtype)
    scale = MARGIN * noise + drift + grain
    v = x / scale
    energy = float((v * v).sum())
    if not energy > 0:
        return Slope(0.0, math.inf, math.inf, 0.0)

    def slope(deviations: Tensor) -> float:
        return float((deviations / scale * v).sum()) / energy

    errors = some(got) - x
    found = slope(errors)
    noise = np.maximum(noise, grain)
    chance = math.sqrt(np.square(noise / scale * v).sum() * max(1, len(at) / _MOST_INDEPENDENT))
    # Data on a coarse grid, such as x + 0.1 within one binade, all rounds the same way.
    rounding = widen(round_to(x, dtype)) - x
    of_grid = abs(slope(rounding))
    if found > 0:  # sending ties away from zero is as near as sending them to even, and half-float sums often tie
        of_grid += slope(np.where(is_representable(x - rounding, dtype), np.copysign(rounding, x), 0.0))
    honest = slope(np.copysign(drift, x)) + 4 * chance / energy + of_grid
    if twin.samples:
        slopes = [slope(_finite(some(sample) - x)) for sample in twin.samples]
        folded = 0.0 if is_half(dtype) else _FOLDED * precision(dtype).unit
        honest = max(honest, MULTIPLE * math.sqrt(np.mean(np.square(slopes))), folded)
    honest = min(honest, slope(np.copysign(limits + grain, x)))
    rest = errors - found * x
    standing_out = 0.0 if len(at) < FEW else max(0.37, 6 / math.sqrt(len(at) - 1))  # at 0.37 it is 12% of the squares
    scatter = _quantile(np.abs(rest) / noise, 0.8) / 1.28
    return Slope(found, honest, standing_out * math.sqrt(np.square(rest / scale).sum() / energy), scatter)


def _finite(x: Tensor) -> Tensor:
    return x if np.isfinite(x).all() else np.nan_to_num(x)


def _quantile(x: Tensor, share: float) -> float:
    """As `np.quantile`, which takes longer than all the rest of the test."""
    ordered, (within, below) = np.sort(x), math.modf(share * (len(x) - 1))
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(x) - 1)]
    return float(low + (high - low) * within)


def least_error(value: Tensor, dtype: np.dtype) -> Tensor:
    """What storing the result costs."""
    return np.asarray(np.abs(widen(value)) * (precision(dtype).unit / 2) + underflow(dtype))


def typical_error(value: Tensor, twin: Twin, dtype: np.dtype, margin: float = MARGIN) -> Tensor:
    return np.asarray(margin * twin.noise + twin.drift + least_error(value, dtype))


def spread_of(ratios: Tensor, value: Tensor) -> Spread:
    """`ratios` are the errors over the typical ones. Tests the RMS and the mean of rows, columns and channels."""
    worst = Spread()
    for where in _suspects(ratios):
        group, values = ratios[where], value[where]
        rms, mean, count = math.sqrt(np.mean(group * group)), abs(float(np.mean(group))), group.size
        if count <= _MOST_INDEPENDENT or rms > 1 or mean > _most_mean(count):  # else it passes with any count
            count = len(np.unique(values[group != 0])) or 1  # equal elements round alike
        candidates = Spread(rms / _most_rms(count), where), Spread(mean / _most_mean(count), where, is_offset=True)
        worst = max(worst, *candidates, key=lambda spread: spread.excess)
    return worst


def no_group_can_fail(atypical: float, shape: tuple[int, ...]) -> bool:
    """`atypical` is the sum of r² - USUAL² over the ratios r above USUAL, which are all assumed to lie in one group.

    Each such term is at least 2·USUAL·(r - USUAL), which bounds the mean. The bound on the RMS then holds too.
    """
    fewest = min(math.prod(shape[axis] for axis in axes) for axes in _groupings(len(shape)))
    return atypical <= 2 * USUAL * math.sqrt(2 * _TAIL * fewest)


def _groupings(rank: int) -> list[tuple[int, ...]]:
    """The axes along which a row, a column and a channel extend."""
    everything = tuple(range(rank))
    return list(dict.fromkeys([everything[-1:], everything[:-1], (0, *everything[2:])])) if rank > 1 else [everything]


def _most_rms(count: int) -> float:
    """Laurent and Massart's bound on the tail of chi-squared."""
    return math.sqrt(1 + 2 * math.sqrt(_TAIL / count) + 2 * _TAIL / count)


def _most_mean(count: int) -> float:
    """A channel shares the rounding of its weights and constants, so its mean need not fall towards zero."""
    return USUAL + math.sqrt(2 * _TAIL / count)


def _suspects(ratios: Tensor) -> Iterator[tuple[slice | int, ...]]:
    """The whole tensor, and the groups that would fail if all their elements were distinct, the worst first."""
    everything = range(ratios.ndim)
    yield (slice(None),) * ratios.ndim
    if ratios.ndim < 2:
        return
    squares = ratios * ratios
    for axes in _groupings(ratios.ndim):
        count = math.prod(ratios.shape[axis] for axis in axes)
        by_rms = np.sqrt(squares.mean(axes, keepdims=True)) / _most_rms(count)
        excess = np.maximum(by_rms, np.abs(ratios.mean(axes, keepdims=True)) / _most_mean(count))
        failing = np.flatnonzero(excess > 1)
        for position in failing[np.argsort(-excess.flat[failing])][:_MOST_SUSPECTS]:
            index = np.unravel_index(position, excess.shape)
            yield tuple(slice(None) if axis in axes else int(index[axis]) for axis in everything)
