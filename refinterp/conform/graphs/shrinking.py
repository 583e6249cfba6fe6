"""The simplest graph that has the same fault as a random one."""

import math
import re
from contextlib import suppress
from dataclasses import replace

from refinterp.conform.graphs.edits import parts_of, values_of, variants, with_sound_outputs
from refinterp.conform.trial import Failure
from refinterp.diagnosis.problem import Problem, describe_failure
from refinterp.diagnosis.shrink import shrink
from refinterp.judge.case import Case
from refinterp.judge.judgement import Comparison
from refinterp.judge.segments import glance, segment_of
from refinterp.judge.verdicts import faults_among
from refinterp.model.graph import Node
from refinterp.targets.interface import Crashed, Hung, Target, TargetFailure
from refinterp.targets.runner import Runner

_MOST_RUNS = 160
_RUNS_PER_HANG = 40
"""A hang costs a timeout, so it counts as many runs."""
_FAINTER = 100
"""An error that is this many times smaller than the first is taken for another fault."""


def shrunk(failure: Failure, target: Target) -> Failure:
    """The failure itself if it is a node's refusal, is unchecked, or does not show every time."""
    problem, search = failure.problem, _Search(failure, target)
    is_refused_as_shipped = problem.kind == "unsupported" and problem.as_shipped
    if (problem.kind in ("wrong", "optimizer", "crashed") or is_refused_as_shipped) and search.cut():
        search.simplify()
        search.blame_the_optimiser()
    return search.best


def gist(message: str) -> str:
    """The words of a message, without the names, numbers and shapes that differ from graph to graph."""
    return " ".join(re.sub(r"'[^']*'|\"[^\"]*\"|\[[^\]A-Z]*\]|\S*\d\S*", "", message).split())


class _Search:
    """The fault is the same while it shows in the same way: as one message, or in one tensor's shape or values."""

    def __init__(self, failure: Failure, target: Target) -> None:
        self.best, self._first, self._target, self._runs = failure, failure.problem, target, 0
        self._wrong = failure.problem.judgement.worst if failure.problem.judgement else None
        self._kept = [self._wrong.tensor] if self._wrong else []

    def cut(self) -> bool:
        """Down to the nodes that were blamed, or else as few as it takes: a target may look at the whole graph."""
        case, problem = self.best.case, self._first
        values, nodes = values_of(case), case.model.nodes
        shown = set(problem.trace if self._wrong else case.model.outputs if problem.as_shipped else values)

        def shows(some: list[Node]) -> bool:
            return any(map(self._shows, parts_of(case, [node for node in nodes if node in some], values, shown)))

        if shows(list(problem.nodes)):
            return True
        needed = [case.model.producers[name] for name in self._kept]
        others = [node for node in nodes if node not in needed]
        if not shows([*needed, *others]):
            return False
        shrink(others, lambda some: shows([*needed, *some]))
        return True

    def simplify(self) -> None:
        """Until no variant shows the fault. After a success it goes on with those that it has not tried lately."""
        start = 0
        while self._runs < _MOST_RUNS:
            numbered = list(enumerate(variants(self.best.case, self._kept)))
            found = next((at for at, case in [*numbered[start:], *numbered[:start]] if self._shows(case)), None)
            if found is None:
                return
            start = found

    def blame_the_optimiser(self) -> None:
        """For what takes several nodes and shows as shipped, so that one fault has one kind in every graph.

        A node counted as wrong if the target fused it in spite of the exposed tensors. A refusal counted as no fault
        if the target also refused some other part of the graph.
        """
        case, problem = self.best.case, self.best.problem
        if problem.kind not in ("wrong", "unsupported") or len(case.model.nodes) == 1:
            return
        with suppress(TargetFailure):
            Runner(problem.oracle, self._target).run_exposed(case.model.nodes, case.feeds)
            self._first = replace(self._first, kind="optimizer", as_shipped=True)
            self._shows(case)

    def _shows(self, variant: Case) -> bool:
        """If so, it is the best so far."""
        if self._runs >= _MOST_RUNS or (case := with_sound_outputs(variant)) is None:
            return False
        self._runs += 1
        if problem := self._problem_in(case):
            self.best = Failure(case, problem)
        return problem is not None

    def _problem_in(self, case: Case) -> Problem | None:
        first, nodes = self._first, case.model.nodes
        oracle = first.oracle.of(case.model)
        runner = Runner(oracle, self._target, needs_optimiser=first.needs_optimiser)
        again = replace(first, oracle=oracle, nodes=nodes, runner=runner, feeds=case.feeds)
        try:
            trace = runner.run(nodes, case.feeds, (), optimize=first.needs_optimiser)
        except TargetFailure as failure:
            self._runs += _RUNS_PER_HANG * isinstance(failure, Hung)
            when = "as shipped, " * first.as_shipped
            message, symptom = (when + describe_failure(failure, briefly=briefly) for briefly in (False, True))
            is_same = first.kind == "crashed" if isinstance(failure, Crashed) else gist(message) == gist(first.message)
            return replace(again, trace=values_of(case), message=message, symptom=symptom) if is_same else None
        for judgement in faults_among(oracle, trace, list(glance(oracle, trace, self._kept))):
            if self._wrong and _is_alike(judgement.worst, self._wrong):
                blamed = nodes if first.as_shipped else tuple(segment_of(oracle, judgement.node, trace))
                return replace(again, nodes=blamed, trace=trace, judgement=judgement)
        return None


def _is_alike(new: Comparison, old: Comparison) -> bool:
    is_fainter = new.relative_error * _FAINTER < old.relative_error < math.inf
    return gist(new.malformed) == gist(old.malformed) and not is_fainter
