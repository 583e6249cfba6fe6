"""Step 2: judge the model as its users run it, with the optimiser on, and shrink what fails."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from refinterp import progress
from refinterp.checking.nodes import Exposed
from refinterp.checking.optimiser.cuts import amplifier_cuts
from refinterp.checking.optimiser.runs import OptimizedRuns
from refinterp.checking.unsteady import MOVES, beyond_rounding, find_unsteady_nodes, jitter_note, same
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.shrink import shrink
from refinterp.judge import waivers
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import screen, segment_of
from refinterp.judge.verdicts import faults_among, settle
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.targets.runner import Runner

_MOST_GROUPS = 12
_MOST_FALSE_LEADS = 2
_MOST_HALVINGS = 4
_SUSPICIOUS = 8
"""With no bug, the optimised run's error is 0.8 to 1.4 times the unoptimised run's. This many times is a lead."""


@dataclass(frozen=True)
class Lead:
    """A segment of an optimised run."""

    judgement: Judgement
    trace: Trace


Screened: TypeAlias = list[tuple[Trace, list[Judgement]]]
Finder: TypeAlias = Callable[[Screened], Lead | None]


class Shipped:
    def __init__(self, runner: Runner, exposed: Exposed, repeat: int | None) -> None:
        self._runner, self._exposed = runner, exposed
        self.oracle = runner.oracle.admitting(runner.target.lowerings(optimize=True))
        self._waived = exposed.waived
        self._runs = OptimizedRuns(runner, exposed, repeat)
        self._known: list[set[Node]] = []
        """Groups and single nodes whose fault is known, or that can't be judged. The graph is cut around them."""
        self._latest: tuple[set[str], Screened] | None = None
        self._found: list[Problem] = []
        self.notes: list[str] = []
        self.outputs: Trace = {}
        self.judgements: list[Judgement] = []
        """Those of the segments that passed."""

    @property
    def _settled(self) -> set[Node]:
        return set().union(*self._known)

    def check(self) -> list[Problem]:
        exposed, runs = self._exposed, self._runs
        traces = runs.whole(())
        if runs.repeats.most and (runs.moved or any(p.kind == "wrong" for p in exposed.problems.values())):
            find_unsteady_nodes(self._runner, exposed, runs.runs_to_chase)
        self.outputs = traces[0] if traces else {}
        if not traces:
            self.notes += ["the model could not be judged as shipped"] * bool(runs.nodes)
        elif runs.moved or self._waived or not same(runs.outputs(runs.nodes, ()), traces[0], exposed.values):
            self._search(traces)
        if runs.moved and not any(p.kind == "nondeterministic" for p in (*self._found, *exposed.problems.values())):
            self.notes.append(jitter_note([*self._found, *exposed.problems.values()]))
        if len(self._found) >= _MOST_GROUPS:
            self.notes.append(f"the search for faults as shipped stopped after {_MOST_GROUPS}; there may be more")
        return runs.failures + self._found

    def _search(self, uncut: list[Trace]) -> None:
        exposed, runs = self._exposed, self._runs
        self._known = [{node} for node, j in exposed.judgements.items() if j.status == "wrong" or j.error]
        self._known += [{node} for node, problem in exposed.problems.items() if problem.kind == "nondeterministic"]
        amplifiers = amplifier_cuts(self._runner.model, runs.nodes, exposed.judgements, exposed.values)
        if not amplifiers and not self._settled:
            self._latest = set(), self._screen(uncut, runs.nodes, set())
        self._follow_leads(amplifiers)
        if self._judge_fully(amplifiers) and self._latest is not None:
            results = runs.outputs(runs.nodes, ())
            if runs.moved or not all(same(results, trace, uncut[0]) for trace, _ in self._latest[1]):
                self._follow_leads(set())  # the cuts may have undone a fusion

    def _follow_leads(self, fixed: set[str]) -> None:
        """Finds faults that a long segment's allowance would hide. A lead counts once its few nodes are judged."""
        cleared, false_leads = set[str](), 0
        while len(self._found) < _MOST_GROUPS and false_leads < _MOST_FALSE_LEADS:
            cuts = fixed | cleared | _around(self._settled)
            if (lead := self._suspicious(self._whole(cuts))) is None:
                return
            group = self._shrink(lead, cuts, self._suspicious)
            if not self._confirm(group, cuts):
                cleared |= _around(group)
                false_leads += 1

    def _judge_fully(self, fixed: set[str]) -> set[str]:
        """Against the allowance, halving the segments that are too long to judge. Gives the cuts that it took."""
        halvings = 0
        while len(self._found) < _MOST_GROUPS:
            cuts = fixed | _around(self._settled)
            leads = list(self._settle(self._whole(cuts)))
            if wrong := next((lead for lead in leads if lead.judgement.status == "wrong"), None):
                if not self._confirm(self._shrink(wrong, cuts, self._wrong), cuts):
                    self._record(self._segment(wrong), wrong, moves=self._runs.moved)
                continue
            unchecked = {lead.judgement.node: lead for lead in leads if self._is_newly_unchecked(lead)}.values()
            middles = {name for lead in unchecked for name in _across_the_middle(self._segment(lead))} - cuts
            if not middles or halvings == _MOST_HALVINGS:
                self.judgements += [lead.judgement for lead in leads if lead.judgement.passed]
                for lead in unchecked:
                    last, message = (lead.judgement.node,), f"as shipped, {lead.judgement.reason}"
                    self._found.append(Problem("unchecked", self.oracle, last, lead.trace, None, message, True))
                break
            fixed, halvings = fixed | middles, halvings + 1
        return fixed

    def _is_newly_unchecked(self, lead: Lead) -> bool:
        return lead.judgement.status == "unchecked" and lead.judgement.node not in self._exposed.problems

    def _whole(self, cuts: set[str]) -> Screened:
        if self._latest is None or self._latest[0] != cuts:
            self._latest = cuts, self._screen(self._runs.whole(cuts), self._runs.nodes, cuts)
        return self._latest[1]

    def _part(self, nodes: Sequence[Node], cuts: set[str]) -> Screened:
        return self._screen(self._runs.part(nodes, cuts), nodes, cuts)

    def _screen(self, traces: list[Trace], nodes: Sequence[Node], cuts: set[str]) -> Screened:
        producers, settled = self._runner.model.producers, self._settled
        outputs = {name for name in self._runs.outputs(nodes, cuts) if producers[name] not in settled}
        return [(trace, screen(self.oracle, trace, outputs & self._new_in(trace, nodes))) for trace in traces]

    def _new_in(self, trace: Trace, nodes: Sequence[Node]) -> set[str]:
        """The tensors that step 1 has not judged already, with the same value from the same inputs."""
        new, different = set[str](), set[str]()
        for node in nodes:
            is_new = node in self._waived or not different.isdisjoint(node.reads)
            for name in node.writes:
                differs = not same([name], trace, self._exposed.values) if name in trace else is_new
                if differs:
                    different.add(name)
                if differs or is_new:
                    new.add(name)
        return new

    def _settle(self, screened: Screened) -> Iterator[Lead]:
        for trace, judgements in screened:
            yield from (Lead(judgement, trace) for judgement in settle(self.oracle, trace, judgements))

    def _segment(self, lead: Lead) -> list[Node]:
        return self._runs.live(segment_of(self.oracle, lead.judgement.node, lead.trace))

    def _wrong(self, screened: Screened) -> Lead | None:
        faults = (Lead(j, trace) for trace, judged in screened for j in faults_among(self.oracle, trace, judged))
        return next(faults, None)

    def _suspicious(self, screened: Screened) -> Lead | None:
        """A segment whose error is far beyond that of step 1, where each of its nodes was found right."""
        for trace, judgements in screened:
            errors = {c.tensor: (c.error, j) for j in judgements for c in j.comparisons if c.error > 4 * _SUSPICIOUS}
            unoptimised = {name: self._exposed.values[name] for name in trace if name in self._exposed.values}
            for comparison in (c for j in screen(self.oracle, unoptimised, errors) for c in j.comparisons):
                error, judgement = errors[comparison.tensor]
                if error > _SUSPICIOUS * comparison.error and not self._is_near_tie(judgement, trace):
                    return Lead(judgement, trace)
        return None

    def _is_near_tie(self, judgement: Judgement, trace: Trace) -> bool:
        """An integer that differs has an infinite error, even where rounding could have moved it."""
        return math.isinf(judgement.worst.error) and settle(self.oracle, trace, [judgement])[0].passed

    def _shrink(self, lead: Lead, cuts: set[str], find: Finder) -> list[Node]:
        def shows(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a fault to {len(nodes)} nodes")
            return find(self._part(self._runs.with_quantisers(nodes), cuts)) is not None

        segment = self._segment(lead)
        return self._runs.with_quantisers(
            shrink(segment if shows(segment) else self._runs.live(self._runs.nodes), shows)
        )

    def _confirm(self, group: list[Node], cuts: set[str]) -> bool:
        """Whether the group is wrong, and so dealt with. It is no finding if only our own cuts make it wrong."""
        inner = {name for node in group for name in node.reads if name in cuts}.difference(boundary(group))
        screened = [] if any(known.issubset(group) for known in self._known) else self._part(group, cuts - inner)
        if lead := self._wrong(screened):
            self._record(group, lead, moves=_jumps(lead.judgement, [trace for trace, _ in screened]))
        elif inner and (lead := self._wrong(self._part(group, cuts))):
            self.judgements.append(waivers.when_right_uncut(lead.judgement))
            self._settle_group(group)
        return lead is not None

    def _record(self, group: list[Node], lead: Lead, *, moves: bool) -> None:
        problem = Problem("optimizer", self.oracle, tuple(group), lead.trace, lead.judgement, as_shipped=True)
        self._found.append(
            replace(problem, kind="nondeterministic", message=f"as shipped, {MOVES}") if moves else problem
        )
        self._settle_group(group)

    def _settle_group(self, group: list[Node]) -> None:
        self._known.append(set(group))
        self._latest = None


def _around(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for name in (*node.reads, *node.writes)}


def _across_the_middle(nodes: Sequence[Node]) -> set[str]:
    middle = len(nodes) // 2
    return {name for node in nodes[:middle] for name in node.writes}.intersection(boundary(nodes[middle:]))


def _jumps(judgement: Judgement, traces: list[Trace]) -> bool:
    """Whether two runs differ by more than last bits, measured against the allowance at the worst element."""
    worst = judgement.worst
    if len(traces) == 1 or worst.mismatch is None:
        return len(traces) > 1
    return beyond_rounding(worst.mismatch, *traces)
