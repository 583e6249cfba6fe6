"""Tells a result that is less precise from one that is wrong."""

import math
from dataclasses import replace

import numpy as np

from refinterp.judge import waivers
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Comparison, Judgement
from refinterp.judge.search import Search
from refinterp.judge.segments import outcome_of, segment_of, verdict_on
from refinterp.judge.twin import MARGIN
from refinterp.judge.waivers import Premise
from refinterp.model.dtypes import is_float, is_half
from refinterp.model.values import FEW, Data, Tensor, Trace, distinct_positions, tensors_in, widen
from refinterp.oracle.allowances.techniques import STILL_GOOD, STILL_GOOD_IN_HALVES
from refinterp.oracle.expectation import Expectation, Oracle, Outcome, Twin

_MARGIN = 0.8
"""Over a technique's noise, which is twice its RMS error. A term dropped from 4,096 costs 1.7 times what a float16
accumulator does, so there is no room for more."""
_SHORT = 8
"""Nodes. Only a segment this short can be searched for every faulty reading."""
_SMALL = 1e-4
"""Of the tensor's RMS, for the largest error. TF32 and Gelu's tanh form are 5 to 20 times further off."""
_MOST_ALLOWANCES = 32
"""An element that should be tiny or exact has a tiny allowance. A masked probability of 1e-5 is small, but wrong."""
_WORST_ORDER = 12
"""Adding all positive terms before the negative ones has √K/8 times the twin's noise."""


def as_imprecise(oracle: Oracle, premise: Premise, wrong: Judgement) -> Judgement | None:
    """A named technique accounts for the error. Or the error is small, and no faulty reading fits it."""
    failed = [comparison for comparison in wrong.comparisons if not comparison.passed]
    nodes = segment_of(oracle, wrong.node, premise.trace)
    judgement = _by_techniques(oracle, premise, wrong, failed)
    if judgement is not None and not _in_halves(judgement):
        return judgement
    if judgement is None and len(nodes) <= _SHORT and all(_is_small(c, premise.trace[c.tensor]) for c in failed):
        judgement = replace(wrong, status="imprecise")
    is_telling = sum(x.size for c in failed for x in tensors_in(premise.trace[c.tensor])) >= FEW
    if judgement is None or len(nodes) > _SHORT or not is_telling:
        return judgement
    # Such an error fits under a bound, which is less than a faulty reading does that predicts it.
    return None if any(Search(oracle, premise.trace, wrong).misreadings()) else judgement


def _in_halves(judgement: Judgement) -> bool:
    return any(technique.in_halves for offered in judgement.techniques.values() for technique in offered)


def _by_techniques(oracle: Oracle, premise: Premise, wrong: Judgement, failed: list[Comparison]) -> Judgement | None:
    types = [x.dtype for x in tensors_in([*premise.trace.values(), *oracle.model.weights.values()])]
    has_halves = any(map(is_half, types)) or bool(oracle.lowerings)
    floats = [c for c in failed if any(is_float(x.dtype) for x in tensors_in(premise.trace[c.tensor]))]
    if not has_halves and any(c.is_scaled or c.relative_error > STILL_GOOD for c in floats):
        return None
    if any(comparison.relative_error > STILL_GOOD_IN_HALVES for comparison in floats):
        return None
    # A target that accumulates in halves may also keep more precision than it exposes.
    premise = (waivers.wider(oracle, premise, wrong) if has_halves else None) or premise
    lenient = outcome_of(oracle, premise.trace, wrong.tensors, premise.evaluation.afresh(techniques=True))
    judgement = replace(
        verdict_on(oracle, lenient, premise.trace, wrong.tensors, _MARGIN), techniques=lenient.techniques
    )
    if not lenient.techniques or judgement.status == "wrong":
        return None
    if in_halves := _in_halves(judgement):
        plain = outcome_of(oracle, premise.trace, wrong.tensors, premise.evaluation)
        judgement = _as_far_as_evident(oracle, plain, lenient, premise.trace, wrong.tensors)
    elif any(c.is_scaled or c.relative_error > STILL_GOOD for c in floats):
        return None
    if judgement.status == "wrong" or judgement.error:
        return None
    # A factor fails by the plain slope test, or in halves by the new one, and at the latest by losing the result.
    tested = judgement.comparisons if in_halves else wrong.comparisons
    comparisons = tuple(
        replace(c, sharpness=test.sharpness and min(test.sharpness, STILL_GOOD_IN_HALVES + c.relative_error))
        for c, test in zip(judgement.comparisons, tested, strict=True)
    )
    return replace(judgement, status="imprecise", comparisons=comparisons, reason="", techniques=lenient.techniques)


def _as_far_as_evident(oracle: Oracle, plain: Outcome, lenient: Outcome, trace: Trace, names: list[str]) -> Judgement:
    """Judge by the allowances of the half-float techniques, cut down to the part that the result shows throughout.

    Such a technique leaves an error in every element. A result that is precise but for a factor, a channel or a tile
    was not made by one.
    """
    if plain.error or lenient.error:
        return verdict_on(oracle, plain if plain.error else lenient, trace, names)
    unevenness = max(technique.unevenness for offered in lenient.techniques.values() for technique in offered)
    pairs = {name: (plain.expected[name], lenient.expected[name]) for name in names}
    part = max(_evidence(trace[name], *pair, unevenness) for name, pair in pairs.items())
    expected = {name: _between(*pair, part) for name, pair in pairs.items()}
    still_plain = max(_noise_ratio(plain.expected[name], expected[name]) for name in names)
    margin = _MARGIN + (MARGIN - _MARGIN) * still_plain
    return verdict_on(oracle, replace(lenient, expected=expected), trace, names, margin)


def _noise_ratio(low: Expectation, high: Expectation) -> float:
    at = distinct_positions(low.value.data) if low.twin and high.twin else []
    if low.twin is None or high.twin is None or not len(at):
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
    leaning = (1 - part) * near.lean * np.abs(value)
    twin = replace(
        near,
        noise=mixed(near.noise, far.noise),
        drift=mixed(near.drift, far.drift) + leaning,
        samples=[mixed(*pair) for pair in zip(near.samples, far.samples, strict=False)],
    )
    return replace(plain, limits=[mixed(plain.limits[0], lenient.limits[0]) + leaning], twin=twin)


def _is_small(comparison: Comparison, got: Data) -> bool:
    """An unbiased error near the allowance. A factor or a shifted channel is a bug, however small."""
    mismatch = comparison.mismatch
    if mismatch is None or comparison.by_slope > 1 or not isinstance(got, np.ndarray) or got.itemsize < 4:
        return False
    if not is_float(got.dtype) or not comparison.by_element <= _MOST_ALLOWANCES:
        return False
    if comparison.by_element <= 1 and comparison.by_twin <= _WORST_ORDER / MARGIN:
        return True
    finite = widen(got)[np.isfinite(got)]
    largest_error = comparison.error * np.finfo(got.dtype).eps / 2 * np.abs(finite).max(initial=0)
    return bool(largest_error <= _SMALL * np.sqrt(np.mean(np.square(finite))))
