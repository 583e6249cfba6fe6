"""Runs the nodes of a fault, or the model around them, as shipped with other options, and judges the results."""

import itertools
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from refinterp.checking.as_shipped import furthest_apart
from refinterp.checking.optimiser.runs import outputs_of
from refinterp.checking.subject import Subject
from refinterp.checking.unsteady import RUNS_TO_CHASE
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.judge.segments import glance
from refinterp.judge.verdicts import faults_among
from refinterp.model.graph import Model, Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Trace, same
from refinterp.targets.interface import Target, TargetFailure
from refinterp.targets.runner import Runner
from refinterp.tensors.feeds import Feeds


@dataclass(frozen=True, eq=False)
class Retrial:
    runner: Runner
    nodes: Sequence[Node]
    values: Trace
    judged: Sequence[str]
    runs: int
    cuts: Sequence[str] = ()
    """Further tensors to expose."""
    _verdicts: list[tuple[Sequence[Lowering], Trace, bool]] = field(default_factory=list)
    """Most options change no result, and a result is judged only once."""

    @property
    def model(self) -> Model:
        return self.runner.part(self.nodes, self.values, self.judged)

    def is_right_on(self, target: Target) -> bool:
        runner = replace(self.runner, target=target)
        try:
            with runner.loaded(self.nodes, self.values, [*self.judged, *self.cuts], optimize=True) as run:
                traces, _ = furthest_apart(map(run, itertools.repeat(self.values, self.runs)))
        except TargetFailure:
            return False
        return all(self._is_right(trace, target.lowerings(optimize=True)) for trace in traces)

    def _is_right(self, trace: Trace, lowerings: Sequence[Lowering]) -> bool:
        for admitted, known, verdict in self._verdicts:
            if admitted == lowerings and same(trace, trace, known):
                return verdict
        oracle = self.runner.oracle.admitting(lowerings)
        verdict = not faults_among(oracle, trace, list(glance(oracle, trace, self.judged)))
        self._verdicts.append((lowerings, trace, verdict))
        return verdict


def of_nodes(problem: Problem) -> Retrial:
    """The problem's nodes by themselves."""
    assert problem.runner is not None
    return Retrial(problem.runner, problem.nodes, problem.trace, _results(problem), _runs([problem]))


def of_model(problems: Sequence[Problem], others: Sequence[Problem], first: Subject) -> list[Retrial]:
    """The model that holds `problems`, which showed on the same inputs. Empty if it can't be fed.

    It runs as its users run it. That is one long segment, which can hide an error, so it also runs with cuts around
    the problems. The nodes of `others` would spoil the outputs, and are replaced by the oracle's results.
    """
    problem = problems[0]
    assert problem.runner is not None
    inside = [each for each in problems if each.feeds is not None and not each.path]
    runner = next((each.runner for each in inside if each.runner), Runner(first.oracle, problem.runner.target))
    subject = Subject(runner.oracle, first.feeds if problem.feeds is None else Feeds(dict(problem.feeds)))
    drawn = [node for node in runner.nodes if not problem.draws.keys().isdisjoint(node.writes)]
    runner = runner.without([*drawn, *_outer_nodes(runner, others) - _outer_nodes(runner, problems)])
    seen = [other.trace for other in others if other.feeds is problem.feeds and not other.path]
    values: Trace = ChainMap(subject.feeds.values, problem.draws, subject.values, *seen)  # type: ignore[arg-type]
    nodes = [node for node in runner.nodes if node not in runner.withheld]
    if not runner.can_feed(nodes, values):
        return []
    outputs = outputs_of(runner, nodes, ())
    whole = Retrial(runner, nodes, values, outputs, _runs(problems))
    results = list(dict.fromkeys(name for each in inside for name in _results(each)))
    computed = set(runner.results_of(node for node in nodes if node not in runner.constants))
    cuts = [name for each in inside for name in each.trace if name in computed and each.judgement]
    if set(outputs).issuperset(cuts):
        return [whole]
    return [Retrial(runner, nodes, values, results, whole.runs, [*outputs, *cuts]), whole]


def _results(problem: Problem) -> list[str]:
    """Those that were exposed when the problem showed."""
    if problem.judgement is None:
        return shown_by(problem)
    return [name for node in problem.nodes for name in node.writes if name in problem.trace]


def _runs(problems: Sequence[Problem]) -> int:
    """A result that moves, or a crash, may show only in a later run."""
    return RUNS_TO_CHASE if any(problem.kind != "optimizer" for problem in problems) else 1


def _outer_nodes(runner: Runner, problems: Collection[Problem]) -> set[Node]:
    """The problems' nodes, or for those in a body the node that has it. Input sets may have models of their own."""
    names = {node.name for problem in problems if not problem.path for node in problem.nodes}
    paths = {problem.path for problem in problems if problem.path}
    return {n for n in runner.nodes if n.name in names or any(path.startswith(f"{n.name}/") for path in paths)}
