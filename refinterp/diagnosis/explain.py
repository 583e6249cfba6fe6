"""Explanations. Each is a prediction: it accounts for nearly all of the error, and holds on fresh inputs too."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.judge.misreadings import Misreading
from refinterp.judge.search import Search
from refinterp.model.dtypes import is_float, round_to
from refinterp.model.values import Data, Tensor, outline, tensors_in, widen
from refinterp.oracle.allowances.rules import Edge
from refinterp.targets.interface import Target, TargetFailure

_MOST_FRUITLESS = 3
"""After this many searches for one operator have found nothing, its other nodes only try what is already known."""
_MOST_TRIALS = 4
"""Runs of the target on fresh inputs, for one problem."""
_STRUCTURAL = 8
"""An integer tensor of up to this many elements may be a shape or a list of axes."""


@dataclass(frozen=True)
class Explanation:
    text: str = ""
    misreading: str = ""
    """What follows "behaves as if" in the text, if anything does."""

    @classmethod
    def of(cls, misreading: Misreading) -> "Explanation":
        return cls(f"behaves as if {misreading.text}", misreading.text)


class Explainer:
    """Remembers what it has found, since the next node of the same operator probably has the same fault."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._known: dict[str, set[str]] = {}
        self._fruitless: dict[str, int] = {}

    def explain(self, problem: Problem) -> Explanation:
        is_of_values = problem.kind in ("wrong", "conversion", "optimizer")
        if not is_of_values or problem.judgement is None or problem.judgement.reason:
            return Explanation()
        operator = problem.judgement.node.op_type
        with np.errstate(all="ignore"):
            found = self._search(problem, Search(problem.oracle, problem.trace, problem.judgement), operator)
        self._fruitless[operator] = self._fruitless.get(operator, 0) + (not found.text)
        if problem.kind == "conversion" and found.text:  # the trace is the original's
            return replace(found, text=f"the original {found.text}" if found.misreading else f"original: {found.text}")
        return found

    def _search(self, problem: Problem, search: Search, operator: str) -> Explanation:
        # Many readings give zeros, and say less than that. But indices are all zero easily, so for them it comes last.
        constant = _constant_result(search)
        if constant and search.pair is not None and is_float(search.pair[0].dtype):
            return Explanation(constant)
        known = self._known.setdefault(operator, set())
        if misreading := next(search.all(known), None) if known else None:
            return Explanation.of(misreading)
        if self._fruitless.get(operator, 0) >= _MOST_FRUITLESS:
            return Explanation(constant)
        for misreading in itertools.islice(search.all(), _MOST_TRIALS):
            if self._holds_on_fresh_inputs(problem, search, misreading):
                known.add(misreading.text)
                return Explanation.of(misreading)
        is_on_ties = not constant and _differs_on_ties(problem, search)
        return Explanation("differs only where values tie" if is_on_ties else constant)

    def _holds_on_fresh_inputs(self, problem: Problem, search: Search, misreading: Misreading) -> bool:
        """True also where that can't be tried: in a recording, an original, or without the rest of the graph."""
        target, case = self._target, search.case
        if not target.can.runs or problem.kind == "conversion":
            return True
        fresh = next(_freshened(search, weights=target.can.runs_any_graph), None)
        if fresh is None:
            return True
        try:
            if search.holds(
                misreading, fresh, target.run_once(fresh.model, fresh.feeds, optimize=problem.needs_optimiser)
            ):
                return True
            again = target.run_once(case.model, case.feeds, optimize=problem.needs_optimiser)
        except TargetFailure:
            return True
        return not search.holds(misreading, case, again)


def misreadings_of(problem: Problem) -> set[str]:
    """The texts of all that account for a wrong result. Special data can suit several."""
    if problem.judgement is None or problem.judgement.reason:
        return set()
    with np.errstate(all="ignore"):
        return {misreading.text for misreading in Search(problem.oracle, problem.trace, problem.judgement).all()}


def _freshened(search: Search, *, weights: bool) -> Iterator[Case]:
    """The case with other values that it can still run on: in its weights too, or else only in its feeds."""
    case, generator = search.case, np.random.default_rng(0)

    def other(x: Tensor) -> Tensor:
        if is_float(x.dtype):  # each keeps its sign, so that a variance stays one
            return round_to(np.asarray(widen(x) * generator.uniform(0.5, 1.5, x.shape)), x.dtype)
        return generator.permutation(x.reshape(-1)).reshape(x.shape) if x.size > _STRUCTURAL else x

    for tensors in (case.tensors, case.feeds) if weights else (case.feeds,):
        fresh = case.with_tensors({name: other(x) for name, x in tensors.items() if isinstance(x, np.ndarray)})
        if outline(search.evaluate(fresh)) == outline(search.expected):
            yield fresh


def _constant_result(search: Search) -> str:
    tensors = [x for x in tensors_in(list(search.got.values())) if x.size]
    if search.pair is None or search.pair[0].size < 2:
        return ""
    if all((x == 0).all() for x in tensors):
        return "output all zeros"
    return "output all NaN" if all((x != x).all() for x in tensors) else ""


def _differs_on_ties(problem: Problem, search: Search) -> bool:
    """Every element is one that a nudge of the data, far below the declared precision, can bring about."""
    case, judgement = search.case, problem.judgement
    name, data = next(iter(case.feeds.items()), ("", None))
    if judgement is None or judgement.rule.edge not in (Edge.JUMP, Edge.ORDER) or search.pair is None:
        return False
    if not isinstance(data, np.ndarray) or not is_float(data.dtype) or len(case.model.nodes) > 1:
        return False
    got, expected = search.pair
    explained, generator = got == expected, np.random.default_rng(0)
    if explained.all():  # the sign of a zero
        return False
    for _ in range(64):
        nudged = widen(data) + (np.abs(widen(data)) + 1e-30) * generator.uniform(-1e-12, 1e-12, data.shape)
        result: Data = search.evaluate(Case(case.model, {**case.feeds, name: nudged}))
        explained |= outline(result) == outline(got) and got == result
        if explained.all():
            return True
    return False
