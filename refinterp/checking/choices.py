"""Finds where an export leaves a runtime a choice of results, and the original model gives another than the oracle's.

Two updates of one element by a scatter are such a place. The judge can't fail a runtime there, but an exporter that
writes a scatter for a mean has changed the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from refinterp.checking.examination import Examination
from refinterp.checking.layers import in_layers
from refinterp.diagnosis.problem import Problem, problem_of
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import outcome_of, segment_of
from refinterp.model.dtypes import is_float
from refinterp.model.values import Trace, Typed, tensors_in, widen
from refinterp.oracle.allowances.expected import Expectation
from refinterp.oracle.allowances.techniques import still_good
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle, Outcome

LEFT_OPEN = "the ONNX spec leaves elements of its result open, and the oracle's choice is not the original's"


def other_choices(found: Examination) -> Iterator[Problem]:
    """The segments that were not failed, but in which the target chose otherwise than the oracle."""
    oracle, feeds = found.exposed.runner.oracle, found.subject.feeds.values
    for piece in found.exposed.pieces:
        for judgement in filter(None, map(found.exposed.judgements.get, piece.nodes)):
            if (closed := against_choice(oracle, piece.trace, judgement)) is not judgement:
                problem = replace(problem_of(oracle, piece.trace, closed), feeds=feeds)
                yield in_layers(problem, found.runner.target.layers)


def against_choice(oracle: Oracle, trace: Trace, judgement: Judgement) -> Judgement:
    """The judgement itself, unless the trace differs from the oracle's choice in an open element."""
    is_open = judgement.status != "wrong" and judgement.open and _leaves_only_choices(oracle, trace, judgement)
    return held_to_choice(oracle, trace, judgement) if is_open else judgement


def held_to_choice(oracle: Oracle, trace: Trace, judgement: Judgement) -> Judgement:
    """The same for any open element, also one that no framework defines."""
    for name, expected in outcome_of(oracle, trace, judgement.tensors, Evaluation()).expected.items():
        if name in judgement.tensors and isinstance(expected.value.data, np.ndarray):
            limit = np.where(np.isinf(expected.limits[0]), rough_limit(expected.value), np.inf)
            if not (comparison := compare(name, trace[name], Expectation(expected.value, [limit]))).passed:
                return Judgement(judgement.node, "wrong", (comparison,), LEFT_OPEN)
    return judgement


def rough_limit(value: Typed) -> np.ndarray | float:
    """For a tensor whose rounding the oracle can't bound. It is the error up to which the judge takes an unknown honest
    algorithm for imprecise, of an element or of the tensor's mean size, since a sum that cancels errs by the size of
    its terms.
    """
    if not is_float(value.dtype):
        return 0.0
    sizes = np.nan_to_num(np.abs(widen(value.data)), posinf=0)
    return np.asarray(still_good(value.dtype) * np.fmax(sizes, sizes.sum() / max(sizes.size, 1)))


def _leaves_only_choices(oracle: Oracle, trace: Trace, judgement: Judgement) -> bool:
    """What a NaN, a division by zero or a cast out of range gives is no better defined in a framework than in ONNX."""
    nodes = segment_of(oracle, judgement.node, trace)
    outcomes = oracle.expect(nodes, trace, {name for node in nodes for name in node.writes})
    origins = [(outcome, results) for outcome in outcomes if (results := _open_results(outcome))]
    return bool(origins) and all(_is_a_choice(*origin) for origin in origins)


def _open_results(outcome: Outcome) -> list[Expectation]:
    return [each for each in outcome.expected.values() if any(np.isinf(limit).any() for limit in each.limits)]


def _is_a_choice(outcome: Outcome, results: Sequence[Expectation]) -> bool:
    """The node read finite numbers, and only some values are plausible."""
    inputs = tensors_in([x for x in outcome.step.inputs if x is not None]) if outcome.step else ()
    is_finite = all(np.isfinite(x).all() for x in inputs if is_float(x.dtype))
    return is_finite and all(each.plausible is not None for each in results)
