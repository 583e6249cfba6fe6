"""Step 4: judge the model with the optimiser on, and shrink what fails to a few nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from refinterp import progress
from refinterp.checking.as_shipped import Shipped
from refinterp.checking.nodes import Exposed
from refinterp.checking.optimiser.amplifiers import amplifier_cuts
from refinterp.checking.optimiser.control import is_due_to_its_inputs
from refinterp.checking.optimiser.ends import judge_at_the_ends
from refinterp.checking.optimiser.leads import Finder, Lead, Leads, Screened, Screening
from refinterp.checking.optimiser.runs import OptimisedRuns, outputs_of
from refinterp.checking.optimiser.windows import window_cuts
from refinterp.checking.unsteady import MOVES
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.shrink import halves, shrink
from refinterp.diagnosis.survey import Survey
from refinterp.judge import waivers
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import segment_of
from refinterp.judge.verdicts import judge
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Trace, largest_gap, same
from refinterp.targets.runner import Runner

_MOST_GROUPS = 12
_MOST_FALSE_LEADS = 2
_MOST_HALVINGS = 4


@dataclass(frozen=True)
class Optimised:
    problems: Sequence[Problem] = ()
    judgements: Sequence[Judgement] = ()
    """Those of the segments that passed."""
    lowerings: Sequence[Lowering] = ()
    """The lower precisions that were admitted for those."""
    outputs: Trace = field(default_factory=dict)
    moved: bool = False
    """Some repeat differed from its first run."""
    notes: Sequence[str] = ()


def plan_windows(survey: Survey, runner: Runner, values: Trace) -> None:
    """Put the runs on the agenda that this step begins with if every node is right."""
    if not survey.is_random and survey.rules.keys() >= set(runner.nodes):
        amplifiers = amplifier_cuts(runner, runner.nodes, survey.rules, values)
        for cuts in reversed(window_cuts(runner, runner.nodes, survey.rules, values)):
            runner.plan(values, outputs_of(runner, runner.nodes, cuts | amplifiers))


def judge_optimised(survey: Survey, exposed: Exposed, shipped: Shipped, unsteady: Mapping[Node, Problem]) -> Optimised:
    if not exposed.runner.target.can.runs:
        return Optimised()
    runs = OptimisedRuns(exposed, shipped)
    if not (uncut := runs.uncut()):
        return Optimised(runs.failures, notes=["the model could not be judged as shipped"] * bool(runs.nodes))
    search = _Search(runs, survey, exposed, unsteady)
    search.run(uncut)
    notes = [f"the search for faults as shipped stopped after {_MOST_GROUPS}; there may be more"] * search.is_full
    lowerings = search.oracle.lowerings if search.judgements else ()
    return Optimised([*runs.failures, *search.found], search.judgements, lowerings, uncut[0], runs.moved, notes)


class _Search:
    def __init__(self, runs: OptimisedRuns, survey: Survey, exposed: Exposed, unsteady: Iterable[Node]) -> None:
        self._runs, self._runner, self._survey, self._exposed = runs, runs.runner, survey, exposed
        self.oracle = self._runner.oracle.admitting(self._runner.target.lowerings(optimize=True))
        self._leads = Leads(self.oracle, exposed.values)
        self._waived = {node for node, judgement in exposed.judgements.items() if judgement.waivers}
        """Nodes that passed, but may not have consumed the very tensors that the target exposed."""
        spoilt = [
            node for node, judgement in exposed.judgements.items() if judgement.status == "wrong" or judgement.error
        ]
        self._settled = {*spoilt, *unsteady}
        """Nodes whose fault is known, or that can't be judged. The graph is cut around them."""
        self._uncut: Sequence[Trace] = ()
        self._latest: tuple[set[str], Screened] | None = None
        self.found: list[Problem] = []
        self.judgements: list[Judgement] = []

    @property
    def is_full(self) -> bool:
        return len(self.found) >= _MOST_GROUPS

    def run(self, uncut: Sequence[Trace]) -> None:
        runs, exposed, self._uncut = self._runs, self._exposed, uncut
        rules = {node: judgement.rule for node, judgement in exposed.judgements.items()}
        amplifiers = amplifier_cuts(self._runner, runs.nodes, rules, exposed.values)
        results, at_the_ends = runs.outputs(runs.nodes, ()), list[Judgement]()
        is_judged = not self._waived and same(results, uncut[0], exposed.values)
        if not (is_judged or amplifiers or self._settled or self._runner.withheld):  # first, while runs are pending
            ends = judge_at_the_ends(self.oracle, self._survey, uncut[0], exposed.values, results)
            at_the_ends = self._runner.agenda.alongside(ends)
        for cuts in window_cuts(self._runner, runs.nodes, rules, exposed.values):
            while not self.is_full and self._deal_with(self._leads.wrong_in_a_window, cuts | amplifiers):
                pass
            self._follow_leads(self._leads.outstanding_in_a_window, cuts | amplifiers)
        if is_judged and not runs.moved:
            return  # the exposed run gave these very outputs
        if at_the_ends and not runs.moved and not self._settled:
            self.judgements += at_the_ends
            return
        self._follow_leads(self._leads.suspicious, amplifiers)
        cuts = self._judge_fully(amplifiers)
        if cuts and (runs.moved or not all(same(results, run.trace, uncut[0]) for run in self._whole(cuts))):
            self._follow_leads(self._leads.suspicious, set())  # the cuts may have undone a fusion

    def _deal_with(self, find: Finder, fixed: set[str]) -> bool:
        """Shrink and record the first wrong segment that `find` gives. False if there is none."""
        cuts = fixed | self._around(self._settled)
        if (wrong := next(find(self._whole(fixed)), None)) is None:
            return False
        if not self._confirm(self._shrink(wrong, cuts, self._leads.wrong), cuts):
            self._record(self._segment(wrong), wrong, moves=self._runs.moved)
        return True

    def _follow_leads(self, find: Finder, fixed: set[str]) -> None:
        """Finds faults that a long segment's allowance would hide. A lead counts once its few nodes are judged."""
        cleared, false_leads = set[str](), 0
        while not self.is_full and false_leads < _MOST_FALSE_LEADS:
            cuts = fixed | cleared | self._around(self._settled)
            leads = (lead for lead in find(self._whole(cuts)) if not is_due_to_its_inputs(lead, self._runs))
            if (lead := next(leads, None)) is None:
                return
            group = self._shrink(lead, cuts, find, local=True)
            if not self._confirm(group, cuts):
                cleared |= self._around(group)
                false_leads += 1

    def _judge_fully(self, fixed: set[str]) -> set[str]:
        """Judge each segment against its twin, halving those that are too long. Gives the cuts that it took."""
        halvings, leads = 0, list[Lead]()

        def wrong(screened: Screened) -> Iterator[Lead]:
            leads[:] = [Lead(j, run.trace) for run in screened for j in judge(self.oracle, run.trace, run.names)]
            return (lead for lead in leads if lead.judgement.status == "wrong")

        while not self.is_full:
            if self._deal_with(wrong, fixed):
                continue
            unchecked = {lead.judgement.node: lead for lead in leads if self._is_newly_unchecked(lead)}.values()
            middles = {name for lead in unchecked for name in self._across_the_middle(self._segment(lead))} - fixed
            if not middles or halvings == _MOST_HALVINGS:
                self.judgements += [lead.judgement for lead in leads if lead.judgement.passed]
                for lead in unchecked:
                    last, message = (lead.judgement.node,), f"as shipped, {lead.judgement.reason}"
                    self.found.append(Problem("unchecked", self.oracle, last, lead.trace, None, message, True))
                break
            fixed, halvings = fixed | middles, halvings + 1
        return fixed

    def _is_newly_unchecked(self, lead: Lead) -> bool:
        return lead.judgement.status == "unchecked" and lead.judgement.node not in self._exposed.problems

    def _whole(self, fixed: set[str]) -> Screened:
        """The whole graph, cut at `fixed` and around what is settled.

        If the target won't take those cuts, the uncut runs stand in, less the outputs that a settled node spoils.
        """
        cuts = fixed | self._around(self._settled)
        if self._latest is None or self._latest[0] != cuts:
            progress.working(f"running {self._runner.target.name} as shipped")
            traces = self._runs.cut(self._runs.nodes, cuts) if cuts else ()
            self._latest = cuts, self._screen(traces or self._uncut, self._runs.nodes, cuts)
        return self._latest[1]

    def _part(self, nodes: Sequence[Node], cuts: set[str]) -> Screened:
        return self._screen(self._runs.cut(nodes, cuts), nodes, cuts)

    def _screen(self, traces: Sequence[Trace], nodes: Sequence[Node], cuts: set[str]) -> Screened:
        outputs, agenda = set(self._runs.outputs(nodes, cuts)), self._runner.agenda
        right = self._exposed.values if self._survey.is_large and not self._waived else {}
        return [Screening(self.oracle, t, outputs & self._open_in(t, nodes), agenda, right) for t in traces]

    def _open_in(self, trace: Trace, nodes: Sequence[Node]) -> set[str]:
        """The trace's tensors that are yet to be judged.

        Those are not the ones whose segment holds a settled node, nor those that the exposed run gave too, with the
        same value from the same inputs.
        """
        new, different, spoilt, settled = set[str](), set[str](), set[str](), self._settled
        for node in self._runner.completed(nodes, constants=False):
            is_new = node in self._waived or not different.isdisjoint(node.reads)
            is_spoilt = node in settled or not spoilt.isdisjoint(node.reads)
            for name in node.writes:
                differs = not same([name], trace, self._exposed.values) if name in trace else is_new
                if differs:
                    different.add(name)
                if name not in trace and is_spoilt:
                    spoilt.add(name)
                elif name in trace and not is_spoilt and (differs or is_new):
                    new.add(name)
        return new

    def _segment(self, lead: Lead) -> list[Node]:
        return self._runs.live(segment_of(self.oracle, lead.judgement.node, lead.trace))

    def _shrink(self, lead: Lead, cuts: set[str], find: Finder, *, local: bool = False) -> list[Node]:
        def shows(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a fault to {len(nodes)} nodes")
            return any(find(self._part(self._runs.with_quantisers(nodes), cuts)))

        segment = self._segment(lead)
        return self._runs.with_quantisers(
            shrink(segment if shows(segment) else self._runs.live(self._runs.nodes), shows, local=local)
        )

    def _confirm(self, group: list[Node], cuts: set[str]) -> bool:
        """Whether the group is wrong, and so dealt with. It is no finding if only our own cuts make it wrong."""
        nodes = self._runner.completed(group, constants=False)
        inner = {name for node in nodes for name in node.reads if name in cuts}.difference(boundary(nodes))
        screened, waived = self._part(group, cuts - inner), list[Judgement]()
        for wrong in self._leads.wrong(screened):
            if (right := waivers.when_fused_past_outputs(self.oracle, wrong.trace, wrong.judgement, nodes)) is None:
                self._record(group, wrong, moves=_jumps(wrong.judgement, [run.trace for run in screened]))
                return True
            waived.append(right)
        if not waived and inner and (lead := next(self._leads.wrong(self._part(group, cuts)), None)):
            waived.append(waivers.when_right_uncut(lead.judgement))
        if waived:
            self.judgements += waived
            self._settle(group)
        return bool(waived)

    def _record(self, group: list[Node], lead: Lead, *, moves: bool) -> None:
        problem = Problem("optimizer", self.oracle, tuple(group), lead.trace, lead.judgement, as_shipped=True)
        self.found.append(
            replace(problem, kind="nondeterministic", message=f"as shipped, {MOVES}") if moves else problem
        )
        self._settle(group)

    def _settle(self, group: list[Node]) -> None:
        self._settled.update(group)
        self._latest = None

    def _around(self, nodes: Iterable[Node]) -> set[str]:
        return {name for node in nodes for name in (*self._runner.inputs_of(node), *node.writes)}

    def _across_the_middle(self, nodes: Sequence[Node]) -> set[str]:
        before, *after = halves(nodes)
        read = {name for half in after for node in half for name in self._runner.inputs_of(node)}
        return read.intersection(name for node in before for name in node.writes)


def _jumps(judgement: Judgement, traces: list[Trace]) -> bool:
    """Whether two runs lie further apart than the allowance at the worst element explains."""
    mismatch = judgement.worst.mismatch
    if len(traces) == 1 or mismatch is None:
        return len(traces) > 1
    return largest_gap([mismatch.tensor], *traces) > 2 * mismatch.worst.allowance
