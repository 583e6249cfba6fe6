"""Tells a result that is less precise from one that is wrong."""

from dataclasses import replace

import numpy as np

from refinterp.judge import waivers
from refinterp.judge.evidence import TECHNIQUE_MARGIN, as_far_as_evident, repeats_in_tiles
from refinterp.judge.judgement import Comparison, Judgement
from refinterp.judge.search import Search
from refinterp.judge.segments import outcome_of, segment_of, verdict_on
from refinterp.judge.twin import MARGIN
from refinterp.judge.waivers import Premise
from refinterp.model.dtypes import FLOAT32, from_onnx, is_float, is_half, precision
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.values import FEW, Data, Trace, tensors_in, widen
from refinterp.oracle.allowances.techniques import (
    IN_HALVES,
    LARGE_TILES,
    STILL_GOOD,
    STILL_GOOD_IN_HALVES,
    USUAL,
    Technique,
)
from refinterp.oracle.expectation import Oracle, Outcome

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
    floats = [c for c in failed if any(is_float(x.dtype) for x in tensors_in(premise.trace[c.tensor]))]
    nodes = segment_of(oracle, wrong.node, premise.trace)
    has_halves = _has_halves(oracle, nodes, premise.trace)
    if any(c.relative_error > (STILL_GOOD_IN_HALVES if has_halves else STILL_GOOD) for c in floats):
        return _if_small(oracle, premise, wrong, nodes)
    # A target that uses a technique on halves may also keep more precision than it exposes.
    lenient = (waivers.wider(oracle, premise, wrong) if has_halves else None) or premise

    def admitting(techniques: frozenset[Technique]) -> Outcome:
        return outcome_of(oracle, lenient.trace, wrong.tensors, lenient.evaluation.afresh(techniques=techniques))

    def accounts_for_it(outcome: Outcome) -> Judgement | None:
        judgement = verdict_on(
            oracle, outcome, lenient.trace, wrong.tensors, MARGIN if has_halves else TECHNIQUE_MARGIN
        )
        return None if judgement.status == "wrong" else _accounted_for(judgement, outcome, sharp_as=wrong)

    is_scaled = any(comparison.is_scaled for comparison in floats)
    if (is_scaled and not has_halves) or (usual := admitting(USUAL)).error:
        return None
    if usual.techniques and not is_scaled:
        if found := accounts_for_it(usual):
            return found
        is_tiled = any(repeats_in_tiles(lenient.trace[c.tensor], usual.expected[c.tensor].value.data) for c in floats)
        if is_tiled and (found := accounts_for_it(admitting(USUAL | {LARGE_TILES}))):
            return found
    if has_halves:
        every = admitting(USUAL | IN_HALVES)
        if every.techniques != usual.techniques and not every.error:
            judgement = as_far_as_evident(oracle, usual, every, lenient.trace, wrong.tensors)
            if judgement.status != "wrong" and not _has_faulty_reading(oracle, premise, wrong):
                return _accounted_for(judgement, every, sharp_as=judgement)
    return _if_small(oracle, premise, wrong, nodes)


def _has_halves(oracle: Oracle, nodes: list[Node], trace: Trace) -> bool:
    """Whether the segment reads, writes or casts to a half type, or was asked to work in one."""
    model = oracle.model
    tensors = [trace.get(name, model.weights.get(name)) for name in (*boundary(nodes), *nodes[-1].writes)]
    casts = [a.i for node in nodes if node.op_type == "Cast" for a in node.proto.attribute if a.name == "to" and a.i]
    types = [*(x.dtype for x in tensors_in(tensors)), *map(from_onnx, casts)]
    return any(map(is_half, types)) or any(lowering.stores for lowering in oracle.lowerings)


def _accounted_for(judgement: Judgement, outcome: Outcome, sharp_as: Judgement) -> Judgement:
    """A factor fails by the slope test of `sharp_as`, and at the latest by losing the result."""
    comparisons = tuple(
        replace(own, sharpness=test.sharpness and min(test.sharpness, STILL_GOOD_IN_HALVES + own.relative_error))
        for own, test in zip(judgement.comparisons, sharp_as.comparisons, strict=True)
    )
    return replace(judgement, status="imprecise", comparisons=comparisons, reason="", techniques=outcome.techniques)


def _if_small(oracle: Oracle, premise: Premise, wrong: Judgement, nodes: list[Node]) -> Judgement | None:
    is_small = len(nodes) <= _SHORT and all(
        c.passed or _is_small(c, premise.trace[c.tensor]) for c in wrong.comparisons
    )
    return replace(wrong, status="imprecise") if is_small and not _has_faulty_reading(oracle, premise, wrong) else None


def _has_faulty_reading(oracle: Oracle, premise: Premise, wrong: Judgement) -> bool:
    """A reading that predicts the error says more than a bound that it fits under. With few elements, any may."""
    if sum(x.size for x in tensors_in([premise.trace[name] for name in wrong.tensors])) < FEW:
        return False
    search = Search(oracle, premise.trace, wrong)
    with np.errstate(all="ignore"):
        return any(search.lower_precisions()) or any(search.misreadings())


def _is_small(comparison: Comparison, got: Data) -> bool:
    """An unbiased error near the allowance. A factor or a one-sided error is a bug, however small."""
    mismatch = comparison.mismatch
    if mismatch is None or comparison.by_slope > 1 or not isinstance(got, np.ndarray) or got.itemsize < 4:
        return False
    if not is_float(got.dtype) or comparison.is_one_sided or not comparison.by_element <= _MOST_ALLOWANCES:
        return False
    if comparison.by_element <= 1 and comparison.by_twin <= _WORST_ORDER / MARGIN:
        return True
    if got.dtype != FLOAT32:  # no one who asks for float64 trades digits for speed
        return False
    finite = widen(got)[np.isfinite(got)]
    largest_error = comparison.error * precision(FLOAT32).unit * np.abs(finite).max(initial=0)
    return bool(largest_error <= _SMALL * np.sqrt(np.mean(np.square(finite))))
