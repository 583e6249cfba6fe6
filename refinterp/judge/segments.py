"""The one judge: each traced tensor against the oracle, run on the traced tensors that come before it."""

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from refinterp import progress
from refinterp.errors import RefinterpError
from refinterp.judge.elements import Comparison, compare, malformation
from refinterp.model.dtypes import is_float, precision
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Node
from refinterp.model.values import Data, Tensor, Trace, leaves, map_tensors, widen
from refinterp.oracle import kernels
from refinterp.oracle.allowances.rules import Rule, exact
from refinterp.oracle.context import Evaluation, Reading
from refinterp.oracle.expectation import Oracle, Outcome

_MOST_OPEN_POINTS = 3
_FAR_OFF = 1e5  # in units of u


@dataclass(frozen=True)
class Judgement:
    """The verdict on the segment that ends at `node`."""

    node: Node
    status: Literal["right", "wrong", "unchecked", "undecided"]
    """Only `screen` gives "undecided": the node's own allowance was not enough, and sampling must tell."""
    comparisons: tuple[Comparison, ...] = ()
    reason: str = ""
    """Why it is unchecked, or wrong in a way that no comparison shows."""
    rule: Rule = exact
    error: RefinterpError | None = None
    """What kept the oracle from evaluating the segment."""
    readings: frozenset[Reading] = frozenset()
    """The points, left open by the spec, on which the target is right by the other reading."""

    @property
    def worst(self) -> Comparison:
        return max(self.comparisons, key=lambda comparison: comparison.share, default=Comparison(""))


def segment_of(oracle: Oracle, node: Node, trace: Collection[str]) -> list[Node]:
    """The nodes that compute `node`'s outputs from traced tensors."""
    return ancestors(oracle.model, node.writes, trace)


def judge(oracle: Oracle, trace: Trace, outputs: Collection[str]) -> list[Judgement]:
    """Judge the segment of each of `outputs`. The trace holds them and the feeds."""
    return settle(oracle, trace, screen(oracle, trace, outputs))


def screen(oracle: Oracle, trace: Trace, outputs: Collection[str]) -> list[Judgement]:
    """The cheap test: one evaluation, and the allowance of each segment's last node."""
    return list(_judge(oracle, trace, outputs, sample=False, evaluation=Evaluation()))


def settle(oracle: Oracle, trace: Trace, screened: Sequence[Judgement]) -> list[Judgement]:
    """Sample what the cheap test left undecided, and try what failed against the other permitted readings."""
    undecided = {c.tensor for judgement in screened if judgement.status == "undecided" for c in judgement.comparisons}
    sampled = {j.node: j for j in _judge(oracle, trace, undecided, sample=True, evaluation=Evaluation())}
    settled = [sampled.get(judgement.node, judgement) for judgement in screened]
    return [_appeal(oracle, trace, judgement) if judgement.status == "wrong" else judgement for judgement in settled]


def is_right(oracle: Oracle, trace: Trace, outputs: Collection[str]) -> bool:
    """For searches, in which most candidates are far off and not worth sampling."""
    screened = screen(oracle, trace, outputs)
    if any(j.status == "wrong" or (j.status == "undecided" and j.worst.error > _FAR_OFF) for j in screened):
        return False
    return all(judgement.status == "right" for judgement in settle(oracle, trace, screened))


def allow_extra_precision(oracle: Oracle, trace: Trace, judgement: Judgement) -> Judgement:
    """The target may have kept more precision than its traced tensors show."""
    outputs = [comparison.tensor for comparison in judgement.comparisons]
    [second] = _judge(oracle, trace, outputs, sample=True, evaluation=Evaluation(blur=True))
    return second if second.status == "right" else judgement


def _judge(
    oracle: Oracle, trace: Trace, outputs: Collection[str], *, sample: bool, evaluation: Evaluation
) -> Iterator[Judgement]:
    wanted = set(outputs)
    nodes = ancestors(oracle.model, wanted, trace)
    position = {node: index for index, node in enumerate(nodes)}
    for outcome in oracle.expect(nodes, trace, wanted, sample=sample, evaluation=evaluation):
        if len(nodes) > 1:
            progress.working("measuring sensitivity" if sample else "judging", position[outcome.node], len(nodes))
        with kernels.using(oracle.device):
            judgement = _verdict_on(outcome, {name: trace[name] for name in outcome.node.writes if name in wanted})
        yield judgement


def _verdict_on(outcome: Outcome, got: Mapping[str, Data]) -> Judgement:
    node, rule = outcome.node, outcome.rule
    if outcome.error is not None:
        return Judgement(node, "unchecked", tuple(map(Comparison, got)), str(outcome.error), error=outcome.error)
    if rule.random or rule.objection is not None:
        return _verdict_without_values(outcome, got)
    comparisons = tuple(compare(name, data, outcome.expected[name]) for name, data in got.items())
    if not all(comparison.passed for comparison in comparisons):
        return Judgement(node, "wrong" if outcome.complete else "undecided", comparisons, rule=rule)
    if all(comparison.vacuous for comparison in comparisons):
        return Judgement(node, "unchecked", comparisons, "its allowance is so wide that all zeros would pass", rule)
    return Judgement(node, "right", comparisons, rule=rule)


def _verdict_without_values(outcome: Outcome, got: Mapping[str, Data]) -> Judgement:
    """Many results are right, so the rule itself says whether this is one of them."""
    node, rule = outcome.node, outcome.rule
    comparisons = tuple(map(Comparison, got))
    if rule.objection is None or outcome.step is None:
        return Judgement(node, "unchecked", comparisons, "it has a random operator inside", rule)
    reason = next(filter(None, (malformation(data, outcome.expected[name]) for name, data in got.items())), None)
    reason = reason or rule.objection(outcome.step, [widen(got.get(name)) for name in node.outputs])
    if reason and not outcome.from_known:
        return Judgement(node, "unchecked", comparisons, "it has many right results, and its inputs are unknown", rule)
    return Judgement(node, "wrong" if reason else "right", comparisons, reason or "", rule)


def _appeal(oracle: Oracle, trace: Trace, judgement: Judgement) -> Judgement:
    outputs = [comparison.tensor for comparison in judgement.comparisons]
    for variant, evaluation in _permitted_variants(oracle, trace, judgement):
        for sample in (False, True):
            [second] = _judge(oracle, variant, outputs, sample=sample, evaluation=replace(evaluation))
            if second.status != "undecided":
                break
        if second.status == "right":
            return replace(second, readings=evaluation.readings)
    return judgement


def _permitted_variants(oracle: Oracle, trace: Trace, judgement: Judgement) -> Iterator[tuple[Trace, Evaluation]]:
    nodes = segment_of(oracle, judgement.node, trace)
    probe = Evaluation()
    for _ in oracle.expect(nodes, trace, (), allowances=False, evaluation=probe):
        pass
    points = list(probe.open_points)[:_MOST_OPEN_POINTS]
    for count in range(1, len(points) + 1):
        for readings in itertools.combinations(points, count):
            yield trace, Evaluation(readings=frozenset(readings))

    inputs = {name: trace[name] if name in trace else oracle.model.weights[name] for name in boundary(nodes)}
    flushed = {name: map_tensors(_flush, data) for name, data in inputs.items() if _has_subnormals(data)}
    if flushed:
        yield ChainMap(flushed, dict(trace)), Evaluation()

    # A value on the way may overflow the declared type, which float64 does not show.
    results = [leaf for c in judgement.comparisons for leaf in leaves(trace[c.tensor]) if is_float(leaf.dtype)]
    if len(nodes) > 1 and any(not np.isfinite(widen(leaf)).all() or not leaf.all() for leaf in results):
        yield trace, Evaluation(precision="declared")


def _is_subnormal(x: Tensor) -> Tensor:
    return (x != 0) & (np.abs(x) < precision(x.dtype).smallest_normal)


def _has_subnormals(data: Data) -> bool:
    return any(x.dtype in (np.float32, np.float64) and _is_subnormal(x).any() for x in leaves(data))


def _flush(x: Tensor) -> Tensor:
    return np.where(_is_subnormal(x), x * 0, x)
