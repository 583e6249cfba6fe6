"""Searches for a faulty reading that predicts a wrong result."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator

import numpy as np

from refinterp.judge.case import Case, cut_out
from refinterp.judge.judgement import Judgement
from refinterp.judge.misarithmetic import lower_precisions, lower_storage, of_results
from refinterp.judge.misreadings import Misreading, fitted_attributes, near_readings
from refinterp.judge.saturation import saturating_pairs
from refinterp.judge.segments import sample, screen
from refinterp.model.dtypes import is_float, round_to
from refinterp.model.extract import ancestors
from refinterp.model.values import Data, Tensor, Trace, distance, outline, tensors_in, widen
from refinterp.oracle.expectation import Oracle

_MOST_NODES = 24
"""Only the last so many nodes of a segment are varied."""
_BUDGET = 4e8
"""Elements that all evaluations of one search may read or write together, which takes a few seconds."""
_FEW_EVALUATIONS = 30
_PER_NODE = 1e5
"""What setting up a node costs, in elements."""
_LEFT_OVER = 0.25
"""The part of the RMS error that a prediction may leave, which is 6% of its squares."""


class Search:
    """Over the segment of a judgement that is wrong."""

    def __init__(self, oracle: Oracle, trace: Trace, wrong: Judgement) -> None:
        names = [c.tensor for c in wrong.comparisons if not c.passed] or wrong.tensors
        self._oracle, self._budget, self.name = oracle, _BUDGET, names[0]
        self.case = cut_out(oracle.model, ancestors(oracle.model, names, trace), trace, names)
        self.got = {name: trace[name] for name in names}
        self._excess = max(wrong.worst.by_element, wrong.worst.by_twin)
        self._nodes, self._cost = self.case.model.nodes[-_MOST_NODES:][::-1], 0.0
        self.expected = self.evaluate(self.case)
        """The right value of the first wrong tensor."""

    def misreadings(self, texts: Container[str] | None = None) -> Iterator[Misreading]:
        """Mistakes in reading the model. With `texts`, only those are tried."""
        for node in self._nodes:
            candidates = itertools.chain(saturating_pairs(self.case, node), near_readings(self.case, node))
            yield from (misreading for _, misreading in self._predicting(candidates, texts))

    def lower_precisions(self, texts: Container[str] | None = None) -> list[Misreading]:
        """TF32 and float16 round most operands alike, so the nearer prediction comes first."""
        found = sorted(self._predicting(lower_precisions(self.case), texts), key=lambda entry: entry[0])
        return [misreading for _, misreading in found]

    def all(self, texts: Container[str] | None = None) -> Iterator[Misreading]:
        """Those too that are fitted to the result, or that say less."""
        pair = self.pair
        fitted = self._of_results(pair, texts) if pair else []
        is_costly = self._cost * _FEW_EVALUATIONS > _BUDGET
        if is_costly:  # a twin would be beyond the budget, but the one that was run tells how much may be left over
            yield from (misreading for left_over, misreading in fitted if left_over * self._excess <= 1)
        yield from self.misreadings(texts)
        yield from (m for _, m in fitted if not is_costly and self.holds(m, self.case, self.got))
        if pair is None:
            return
        yield from self.lower_precisions(texts)
        for node in self._nodes if texts is None else ():
            attributes = fitted_attributes(self.case, node, *pair, self._evaluate_within_budget)
            yield from (misreading for _, misreading in self._predicting(attributes, None))
        stored = (misreading for misreading in lower_storage(self.got) if texts is None or misreading.text in texts)
        yield from (misreading for misreading in stored if self.holds(misreading, self.case, self.got))

    @property
    def pair(self) -> tuple[Tensor, Tensor] | None:
        """The first wrong tensor and its right value, if they are numbers of one shape."""
        got, expected = self.got[self.name], self.expected
        is_numeric = isinstance(got, np.ndarray) and got.dtype.kind not in "OUSb"
        return (widen(got), expected) if is_numeric and outline(got) == outline(expected) else None

    def evaluate(self, case: Case) -> Data:
        """The first wrong tensor as the case computes it, or None if it can't."""
        nodes, found = case.model.nodes, None
        self._cost = _PER_NODE * len(nodes) + sum(x.size for x in tensors_in(list(case.tensors.values())))
        for outcome in self._oracle.of(case.model).expect(nodes, case.feeds, case.model.producers, allowances=False):
            values = {name: expected.value.data for name, expected in outcome.expected.items()}
            self._cost += sum(x.size for x in tensors_in(list(values.values())))
            found = widen(values[self.name]) if self.name in values else found
        return found

    def holds(self, misreading: Misreading, case: Case, got: Trace) -> bool:
        """Whether the results are right for the case under this misreading, with nothing forgiven."""
        case = misreading.change(case)
        if not case.model.producers.keys() >= got.keys():
            return False
        oracle, trace = self._oracle.of(case.model), {**case.feeds, **got}
        oracle = oracle.admitting(filter(None, [misreading.lowering]))
        screened = screen(oracle, trace, got)
        if all(judgement.status in ("right", "undecided") and judgement.worst.passed for judgement in screened):
            return True
        return all(judgement.status == "right" for judgement in sample(oracle, trace, got))

    def _of_results(self, pair: tuple[Tensor, Tensor], texts: Container[str] | None) -> list[tuple[float, Misreading]]:
        """Of several that differ only in their digits, the shortest that is nearly as good as the best."""
        found = [(self._left_over(x), m) for m, x in of_results(self.name, *pair) if texts is None or m.text in texts]
        best = min((left_over for left_over, _ in found), default=math.inf)
        return [entry for entry in found if entry[0] <= min(1.2 * best, _LEFT_OVER)][:1]

    def _evaluate_within_budget(self, case: Case) -> Data:
        if self._budget <= 0:
            return None
        self._budget -= self._cost
        return self.evaluate(case)

    def _predicting(
        self, candidates: Iterable[Misreading], texts: Container[str] | None
    ) -> Iterator[tuple[float, Misreading]]:
        is_constant = all((x == x.flat[0]).all() for x in tensors_in(self.got[self.name]) if x.size)
        for misreading in candidates if self._budget > 0 else ():
            if is_constant and misreading.erases:
                continue
            if self._budget > 0 and (texts is None or misreading.text in texts):
                left_over = self._left_over(self._evaluate_within_budget(misreading.change(self.case)))
                if left_over <= _LEFT_OVER and self.holds(misreading, self.case, self.got):
                    yield left_over, misreading

    def _left_over(self, predicted: Data) -> float:
        """The part of the RMS error that a prediction does not account for."""
        got, expected = self.got[self.name], self.expected
        if predicted is None or outline(predicted) != outline(got):
            return math.inf
        if outline(got) != outline(expected) or not isinstance(got, np.ndarray):
            return 0.0
        with np.errstate(all="ignore"):
            if not is_float(got.dtype):
                # One pair of values, however often it occurs, is one bit of evidence, which any guess may hit.
                if got.size and (got == got.flat[0]).all() and (expected == expected.flat[0]).all():
                    return math.inf
                return math.sqrt(np.sum(got != predicted) / max(np.sum(got != expected), 1))
            before, after = (distance(got, round_to(np.asarray(x), got.dtype)) for x in (expected, predicted))
            if np.isinf(before).any() or np.isinf(after).any() or not before.any():
                return 0.0 if np.isfinite(after).all() else math.inf
            return math.sqrt(np.square(after / before.max()).sum() / np.square(before / before.max()).sum())
