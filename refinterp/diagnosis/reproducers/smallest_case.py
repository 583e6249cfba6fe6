"""The smallest model, with the smallest inputs, on which a fault still shows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from refinterp import progress
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.diagnosis.shrink import shrink
from refinterp.judge.case import Case, cut_out
from refinterp.judge.judgement import Judgement
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Node
from refinterp.model.values import Tensor
from refinterp.targets.interface import CannotCut, Crashed, Hung, TargetFailure
from refinterp.targets.runner import Runner

RUNS_OF_AN_UNSTEADY_CASE = 20
_MOST_ATTEMPTS = 30
_SMALL_ENOUGH = 64
"""Elements. A tensor this small is easy to read, and may well be a shape or a list of axes."""


def smallest_case(problem: Problem, runner: Runner) -> Case | None:
    """None if the fault does not show again."""
    attempts = _Attempts(problem, runner)
    case = attempts.smallest_graph()
    # A native model's ONNX form holds only for the sizes that it was exported with, and earlier runs have their own.
    if case is None or not runner.target.can.runs_any_graph or runner.earlier:
        return case
    case = fixed if attempts.fails(fixed := case.with_tensors({})) else case
    tried: set[tuple[tuple[int, ...], ...]] = set()
    while len(tried) < _MOST_ATTEMPTS and not attempts.hung:
        for changed in _smaller_inputs(case):
            shapes = tuple(np.shape(changed.get(name, x)) for name, x in _arrays(case).items())
            if shapes not in tried and attempts.is_valid(candidate := case.with_tensors(changed)):
                tried.add(shapes)
                if attempts.fails(candidate):
                    case = candidate
                    break
        else:
            break
    return case


class _Attempts:
    def __init__(self, problem: Problem, runner: Runner) -> None:
        self._problem, self._runner = problem, replace(runner, oracle=problem.oracle, withheld=frozenset())
        self.hung = False
        """Each further attempt would cost a timeout."""

    def smallest_graph(self) -> Case | None:
        """The nodes alone, or else with as few others as it takes: some importers look at the rest of the graph."""
        problem, runner = self._problem, self._runner

        def case_of(others: list[Node]) -> Case:
            nodes = runner.completed([*problem.nodes, *others])
            read = {name for node in nodes for name in node.reads}
            ends = [name for name in runner.results_of(others) if name not in read]
            return cut_out(runner.model, nodes, problem.trace, [*shown_by(problem), *ends])

        if self.fails(case_of([])):
            return case_of([])
        is_whole = problem.feeds is not None and set(problem.nodes) == set(runner.model.nodes)
        if is_whole and self.fails(whole := Case(runner.model, problem.feeds or {})):  # it takes the model's outputs
            return whole
        others = [node for node in runner.nodes if node not in problem.nodes and runner.can_feed([node], problem.trace)]
        if not others or problem.kind == "nondeterministic" or not self.fails(case_of(others)):
            return None
        return case_of(shrink(others, lambda some: self.fails(case_of(some)), budget=_MOST_ATTEMPTS))

    def is_valid(self, case: Case) -> bool:
        oracle = self._problem.oracle.of(case.model)
        outcomes = list(oracle.expect(case.model.nodes, case.feeds, case.model.outputs, allowances=False))
        sizes = [np.size(expected.value.data) for outcome in outcomes for expected in outcome.expected.values()]
        return all(outcome.error is None for outcome in outcomes) and all(sizes)

    def fails(self, case: Case) -> bool:
        problem = self._problem
        progress.working("making a reproducer")
        runner, old = self._runner.for_model(case.model), problem.judgement
        try:
            with runner.loaded(case.model.nodes, case.feeds, (), optimize=problem.needs_optimiser) as run:
                for _ in range(RUNS_OF_AN_UNSTEADY_CASE if problem.kind == "nondeterministic" else 1):
                    trace = run(case.feeds)
                    if old and any(_is_alike(new, old) for new in judge(runner.oracle, trace, shown_by(problem))):
                        return True
        except CannotCut:
            return False
        except TargetFailure as failure:
            self.hung |= isinstance(failure, Hung)
            return problem.judgement is None and (problem.kind == "crashed") == isinstance(failure, Crashed)
        return False


def _is_alike(new: Judgement, old: Judgement) -> bool:
    """A smaller case must not trade wrong values for a wrong shape, or a plain error for a marginal one."""
    same_kind = new.status == "wrong" and bool(new.worst.malformed) == bool(old.worst.malformed)
    return same_kind and not _gap(new) < _gap(old) / 16


def _gap(judgement: Judgement) -> float:
    """At the worst element. NaN where that says nothing."""
    worst = judgement.worst.mismatch.worst if judgement.worst.mismatch else None
    if worst is None or isinstance(worst.got, str) or isinstance(worst.expected, str):
        return math.nan
    return abs(worst.got - worst.expected)


def _arrays(case: Case) -> dict[str, Tensor]:
    return {name: data for name, data in case.tensors.items() if isinstance(data, np.ndarray)}


def _smaller_inputs(case: Case) -> Iterator[dict[str, Tensor]]:
    """Shorten every axis of one length together, since they probably have to match. Then shorten single axes."""
    arrays = _arrays(case)
    large = {name: x for name, x in arrays.items() if x.size > _SMALL_ENOUGH}
    for length in sorted({side for x in large.values() for side in x.shape if side > 1}, reverse=True):
        for keep in dict.fromkeys((min(length // 2, 2), min(length // 2, 8), length // 2)):
            yield {
                name: _cut(x, [a for a in range(x.ndim) if x.shape[a] == length], keep) for name, x in arrays.items()
            }
    for name, x in large.items():
        for axis in np.flatnonzero(np.array(x.shape) > 1).tolist():
            yield {name: _cut(x, [axis], x.shape[axis] // 2)}


def _cut(x: Tensor, axes: list[int], keep: int) -> Tensor:
    return x[tuple(slice(keep if axis in axes else None) for axis in range(x.ndim))].copy() if axes else x
