"""What a result must show before a technique with large errors is believed."""

import math
from dataclasses import replace

import numpy as np

from refinterp.judge.compare import compare
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import verdict_on
from refinterp.judge.twin import MARGIN
from refinterp.model.values import FEW, Data, Tensor, Trace, distance, distinct_positions, widen
from refinterp.oracle.allowances.expected import Expectation, Twin
from refinterp.oracle.expectation import Oracle, Outcome

TECHNIQUE_MARGIN = 0.8
"""Over a technique's noise, which is twice its RMS error. A term dropped from 4,096 costs 1.7 times what a float16
accumulator does, so there is no room for more."""


def as_far_as_evident(oracle: Oracle, plain: Outcome, lenient: Outcome, trace: Trace, names: list[str]) -> Judgement:
    """Judge by the allowances of the half-float techniques, cut down to the part that the result shows throughout.

    Such a technique leaves an error in every element. A result that is precise but for a factor, a channel or a tile
    was not made by one.
    """
    unevenness = max(technique.unevenness for offered in lenient.techniques.values() for technique in offered)
    pairs = {name: (plain.expected[name], lenient.expected[name]) for name in names}
    part = max(_evidence(trace[name], *pair, unevenness) for name, pair in pairs.items())
    expected = {name: _between(*pair, part) for name, pair in pairs.items()}
    still_plain = max(_noise_ratio(plain.expected[name], expected[name]) for name in names)
    margin = TECHNIQUE_MARGIN + (MARGIN - TECHNIQUE_MARGIN) * still_plain
    return verdict_on(oracle, replace(lenient, expected=expected), trace, names, margin)


def _noise_ratio(low: Expectation, high: Expectation) -> float:
    if low.twin is None or high.twin is None or not len(at := distinct_positions(low.value.data)):
        return 1.0
    noises = (np.broadcast_to(twin.noise, low.value.data.shape).flat[at] for twin in (low.twin, high.twin))
    with np.errstate(all="ignore"):
        return min(float(np.median(np.nan_to_num(np.divide(*noises), nan=1.0))), 1.0)


def _evidence(got: Data, plain: Expectation, lenient: Expectation, unevenness: float) -> float:
    """How much of the technique's further noise the result has, from 0 to 1."""
    if plain.twin is None or lenient.twin is None:
        return 0.0
    if len(distinct_positions(plain.value.data)) < FEW:
        return 1.0
    with np.errstate(all="ignore"):
        by_rows = _factors_of_rows(widen(got), widen(plain.value.data), plain.twin, lenient.twin)
    scatter, own = compare("", got, lenient).scatter, _noise_ratio(plain, lenient) / 2
    return min(max(unevenness * math.sqrt(max(scatter**2 - own**2, 0)), by_rows), 1.0)


def _factors_of_rows(got: Tensor, value: Tensor, plain: Twin, lenient: Twin) -> float:
    """A sum that a whole row is divided by leaves a factor of its own in each row. Gives how widely those factors
    differ, as a part of the technique's further drift."""
    if value.ndim < 2 or value[..., 0].size < FEW or plain.samples:
        return 0.0
    noise = np.broadcast_to(plain.noise, value.shape)
    v, errors, further = (
        np.nan_to_num(x / noise, posinf=0, neginf=0) for x in (value, got - value, lenient.drift - plain.drift)
    )
    energy = np.square(v).sum(-1)
    factors, drifts = (np.nan_to_num((x * np.abs(v)).sum(-1) / energy) for x in (errors * np.sign(v), further))
    spread = 1.48 * np.median(np.abs(factors - np.median(factors)))  # as a standard deviation
    chance = np.median(energy**-0.5) / 2
    return float(np.nan_to_num(10 * math.sqrt(max(spread**2 - chance**2, 0)) / np.median(drifts), posinf=0))


def _between(plain: Expectation, lenient: Expectation, part: float) -> Expectation:
    if plain.twin is None or lenient.twin is None:
        return plain

    def mixed(low: Tensor | float, high: Tensor | float) -> Tensor:
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(high - low), low + part * (high - low), low)

    near, far, value = plain.twin, lenient.twin, widen(plain.value.data)
    # A lean stands for a few sums that a whole result shares, which leave no scatter to show for themselves.
    leaning = (1 - part) * near.lean * np.abs(np.where(np.isinf(value), 0.0, value))
    twin = replace(
        near,
        noise=mixed(near.noise, far.noise),
        drift=mixed(near.drift, far.drift) + leaning,
        samples=[mixed(*pair) for pair in zip(near.samples, far.samples, strict=False)],
    )
    return replace(plain, limits=[mixed(plain.limits[0], lenient.limits[0]) + leaning], twin=twin)


def repeats_in_tiles(got: Data, value: Data) -> bool:
    """Whether, along both of the last two axes, the error grows at least fourfold within each tile of one size."""
    if not isinstance(got, np.ndarray) or got.ndim < 4:
        return False
    errors = distance(got, value)

    def grows(errors: Tensor, tile: int) -> bool:
        typical = [np.quantile(errors[..., place::tile], 0.75) for place in range(tile)]
        return bool(max(typical) > 4 * min(typical))

    tiles = range(4, min(8, *got.shape[-2:]) + 1)
    return any(grows(errors, tile) and grows(errors.swapaxes(-1, -2), tile) for tile in tiles)
