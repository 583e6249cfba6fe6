"""Step 2: judge the model as its users run it, with the optimiser on, and shrink what fails."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from refinterp import progress
from refinterp.checking.amplifiers import amplifier_cuts
from refinterp.checking.exposed import Exposed
from refinterp.checking.judge import Judgement, judge, screen, segment_of, settle
from refinterp.checking.problem import Problem, describe_failure
from refinterp.checking.repeat import MOVES, find_unsteady_nodes, same
from refinterp.checking.results import Kind
from refinterp.checking.runner import Runner
from refinterp.checking.shrink import shrink
from refinterp.model.graph import Node
from refinterp.model.values import leaves
from refinterp.oracle.sensitivity import distance
from refinterp.targets.interface import Crashed, TargetFailure, Trace

_MOST_GROUPS = 12
_MOST_FALSE_LEADS = 2
_RUNS_TO_CHASE = 10
"""Once results have been seen to move, a search runs each candidate this often, so as not to miss it."""
_SUSPICIOUS = 8
"""With no bug, the optimised run's error is 0.8 to 1.4 times the unoptimised run's. This many times is a lead."""


@dataclass(frozen=True)
class Lead:
    """A segment that is wrong as shipped, or only suspicious."""

    judgement: Judgement
    trace: Trace


class Shipped:
    def __init__(self, runner: Runner, exposed: Exposed, repeat: int) -> None:
        self._runner, self._oracle, self._exposed, self._repeat = runner, runner.oracle, exposed, repeat
        ran = exposed.judgements
        self._nodes = [node for node in runner.model.nodes if node in ran and not ran[node].rule.random]
        """Random nodes, and those that the target can't run, are replaced by their tensors."""
        self._moved = False
        self._settled: set[Node] = set()
        """Nodes whose fault is known, or that can't be judged. The graph is cut around them."""
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def check(self) -> None:
        exposed = self._exposed
        self._runner.withhold(set(self._runner.model.nodes) - set(self._nodes))
        traces = self._run_whole(set())
        if self._repeat and (self._moved or any(p.kind == "wrong" for p in exposed.problems.values())):
            find_unsteady_nodes(self._runner, exposed, self._runs(chasing=True))
        results = self._outputs(self._nodes, ())
        if not traces or (not self._moved and not exposed.excused and same(results, traces[0], exposed.values)):
            return
        self._settled |= {node for node, j in exposed.judgements.items() if j.status == "wrong" or j.error}
        self._settled |= {node for node, problem in exposed.problems.items() if problem.kind == "nondeterministic"}
        amplifiers = amplifier_cuts(self._runner.model, self._nodes, exposed.judgements, exposed.values)
        last = self._search(amplifiers, traces, thorough=True)
        if amplifiers and last and (self._moved or not same(results, last[0], traces[0])):
            self._search(set(), traces, thorough=False)  # the cuts may have undone a fusion
        if self._moved and not any(p.kind == "nondeterministic" for p in (*self.problems, *exposed.problems.values())):
            self.notes.append("results differ from run to run, but only by rounding")

    def _runs(self, *, chasing: bool = False) -> int:
        return max(1 + self._repeat, _RUNS_TO_CHASE if chasing and self._moved else 0)

    def _outputs(self, nodes: Sequence[Node], cuts: Collection[str]) -> list[str]:
        """What must leave the nodes: the model's outputs, the cuts, and what none of them reads."""
        inner = {name for node in nodes for name in node.reads} - set(self._runner.model.outputs)
        return [name for name in self._runner.results_of(nodes) if name in cuts or name not in inner]

    def _run(self, nodes: Sequence[Node], outputs: Sequence[str], runs: int) -> list[Trace]:
        """The first run, and the one that differs most from it if any does."""
        series = self._runner.runs(nodes, self._exposed.values, outputs, optimize=True)
        first = next(series)
        furthest, gap = first, 0.0
        for trace in itertools.islice(series, runs - 1):
            if not same(outputs, first, trace) and (moved := _gap(outputs, first, trace)) >= gap:
                furthest, gap, self._moved = trace, moved, True
        return [first] if furthest is first else [first, furthest]

    def _run_whole(self, cuts: set[str]) -> list[Trace]:
        """Empty if the target can't run it, even with the nodes responsible taken out."""
        while self._nodes and len(self.problems) < _MOST_GROUPS:
            progress.working(f"running {self._runner.target.name} as shipped")
            try:
                return self._run(self._nodes, self._outputs(self._nodes, cuts), self._runs())
            except TargetFailure as failure:
                if not self._exposed.whole and any(p.kind == "wrong" for p in self._exposed.problems.values()):
                    break  # a wrong shape or type is enough to stop the whole graph
                self._blame_failure(failure, cuts)
        return []

    def _blame_failure(self, failure: TargetFailure, cuts: set[str]) -> None:
        def fails(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a failure to {len(nodes)} nodes")
            try:
                self._run(nodes, self._outputs(nodes, cuts), self._runs())
            except TargetFailure:
                return True
            return False

        group = shrink(self._live(self._nodes), fails)
        kind: Kind = (
            "crashed" if isinstance(failure, Crashed) else "optimizer" if self._exposed.whole else "unsupported"
        )
        message = f"as shipped, {describe_failure(failure)}"
        self.problems.append(Problem(kind, self._oracle, tuple(group), self._exposed.values, None, message, True))
        self._nodes = [node for node in self._nodes if node not in group]
        self._runner.withhold(group)

    def _live(self, nodes: Sequence[Node]) -> list[Node]:
        """Constants go along with whatever reads them, so a search need not consider them."""
        return [node for node in nodes if node not in self._runner.constants] or list(nodes)

    def _search(self, amplifiers: set[str], uncut: list[Trace], *, thorough: bool) -> list[Trace]:
        """Follow leads until none is left, cutting around each. Gives the last runs."""
        cleared: set[Node] = set()
        false_leads, traces = 0, uncut
        while len(self.problems) < _MOST_GROUPS:
            cuts = amplifiers | {name for node in self._settled | cleared for name in (*node.reads, *node.writes)}
            if cuts and not (traces := self._run_whole(cuts)):
                return traces
            outputs = self._outputs([node for node in self._nodes if node not in self._settled], cuts)
            screened = [(trace, screen(self._oracle, trace, outputs)) for trace in traces]
            lead = self._suspicious(screened) if false_leads < _MOST_FALSE_LEADS else None
            if lead is not None:
                group = self._shrink(lead, cuts, self._is_suspicious)
                if not self._confirm(group, cuts):
                    false_leads += 1
                    cleared.update(group if len(group) < len(self._live(self._segment(lead))) else ())
                continue
            if cleared:  # these cuts must not hide anything from the full test
                cleared.clear()
                false_leads, traces = _MOST_FALSE_LEADS, uncut
                continue
            if not thorough or (lead := self._wrong(screened)) is None:
                return traces
            group = self._shrink(lead, cuts, self._is_wrong)
            if not self._confirm(group, cuts):
                self._record(self._live(self._segment(lead)), lead)
        self.notes.append(f"the search for faults as shipped stopped after {_MOST_GROUPS}; there may be more")
        return []

    def _segment(self, lead: Lead) -> list[Node]:
        return segment_of(self._oracle, lead.judgement.node, lead.trace)

    def _suspicious(self, screened: Iterable[tuple[Trace, list[Judgement]]]) -> Lead | None:
        """A segment whose error is far beyond that of step 1, whose every node was found right.

        This sees faults that a long segment's allowance would hide. It is only a lead: a verdict needs the allowance.
        """
        for trace, judgements in screened:
            errors = {c.tensor: (c.error, j) for j in judgements for c in j.comparisons if c.error > 4 * _SUSPICIOUS}
            unoptimised = {name: self._exposed.values[name] for name in trace if name in self._exposed.values}
            for comparison in (c for j in screen(self._oracle, unoptimised, errors) for c in j.comparisons):
                error, judgement = errors[comparison.tensor]
                if error > _SUSPICIOUS * comparison.error:
                    return Lead(judgement, trace)
        return None

    def _wrong(self, screened: Iterable[tuple[Trace, list[Judgement]]]) -> Lead | None:
        unchecked: list[Lead] = []
        for trace, judgements in screened:
            for judgement in settle(self._oracle, trace, judgements):
                if judgement.status == "wrong":
                    return Lead(judgement, trace)
                if judgement.status == "unchecked":
                    unchecked.append(Lead(judgement, trace))
        for lead in {lead.judgement.node: lead for lead in unchecked}.values():
            node, message = lead.judgement.node, f"as shipped, {lead.judgement.reason}"
            if not any(member in self._exposed.problems for member in self._segment(lead)):
                self.problems.append(Problem("unchecked", self._oracle, (node,), lead.trace, None, message, True))
        return None

    def _is_suspicious(self, traces: list[Trace], outputs: list[str]) -> bool:
        return self._suspicious((trace, screen(self._oracle, trace, outputs)) for trace in traces) is not None

    def _is_wrong(self, traces: list[Trace], outputs: list[str]) -> bool:
        return any(j.status == "wrong" for trace in traces for j in judge(self._oracle, trace, outputs))

    def _attempt(self, nodes: Sequence[Node], cuts: set[str]) -> tuple[list[Trace], list[str]]:
        outputs = self._outputs(nodes, cuts)
        try:
            traces = self._run(nodes, outputs, self._runs(chasing=True) if self._moved else 1)
        except TargetFailure:
            traces = []
        return traces, [name for name in outputs if self._runner.model.producers[name] not in self._settled]

    def _shrink(self, lead: Lead, cuts: set[str], test: Callable[[list[Trace], list[str]], bool]) -> list[Node]:
        def shows(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a fault to {len(nodes)} nodes")
            return test(*self._attempt(nodes, cuts))

        segment = self._live(self._segment(lead))
        return shrink(segment if shows(segment) else self._live(self._nodes), shows)

    def _confirm(self, group: list[Node], cuts: set[str]) -> bool:
        traces, outputs = self._attempt(group, cuts)
        for trace in traces:
            for judgement in judge(self._oracle, trace, outputs):
                if judgement.status == "wrong":
                    self._record(group, Lead(judgement, trace), moves=len(traces) > 1 and _jumps(judgement, traces))
                    return True
        return False

    def _record(self, group: list[Node], lead: Lead, *, moves: bool | None = None) -> None:
        problem = Problem("optimizer", self._oracle, tuple(group), lead.trace, lead.judgement, as_shipped=True)
        if self._moved if moves is None else moves:
            problem = replace(problem, kind="nondeterministic", message=f"as shipped, {MOVES}")
        self.problems.append(problem)
        self._settled.update(group)


def _gap(names: Iterable[str], first: Trace, second: Trace) -> float:
    pairs = [pair for name in names for pair in zip(leaves(first[name]), leaves(second[name]), strict=False)]
    gaps = [distance(a, b).max(initial=0) if a.shape == b.shape else float("inf") for a, b in pairs]
    return float(max(gaps, default=0))


def _jumps(judgement: Judgement, traces: list[Trace]) -> bool:
    """Whether two runs differ by more than last bits, measured against the allowance at the worst element."""
    worst = judgement.worst
    return worst.mismatch is None or _gap([worst.tensor], *traces) > 2 * worst.mismatch.worst.allowance
