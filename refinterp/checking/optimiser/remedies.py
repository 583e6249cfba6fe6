"""For each fault as shipped, the passes that cause it, and an option that was run and removed it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from refinterp import progress
from refinterp.checking.optimiser import retrial
from refinterp.checking.optimiser.retrial import Retrial
from refinterp.checking.subject import Subject
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.shrink import shrink
from refinterp.results import FAULTS, Finding
from refinterp.targets.interface import Target, TargetFailure
from refinterp.targets.switches import Switch, Switches
from refinterp.text import count


@dataclass(frozen=True)
class Remedy:
    advice: str
    passes: Sequence[str] = ()
    switch: Switch | None = None


@dataclass(frozen=True)
class Remedies:
    found: Mapping[Problem, Remedy] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def added_to(self, finding: Finding, problem: Problem) -> Finding:
        if (remedy := self.found.get(problem)) is None:
            return finding
        option = remedy.switch.option if remedy.switch else None
        return replace(finding, passes=tuple(remedy.passes), remedy=option, advice=remedy.advice)


def find_remedies(problems: Sequence[Problem], target: Target, first: Subject) -> Remedies:
    """`problems` are all those of one model in the order found, and `first` has its first input set."""
    if (switches := Switches.of(target)) is None:
        return Remedies()
    try:
        search = _Search(switches, problems, first)
        found = search.remedies()
        notes = [f"{name} is no pass that {target.name} is known to turn off" for name in switches.unknown]
        return Remedies(found, [*notes, *search.notes_on_all(found)])
    except TargetFailure as failure:
        return Remedies(notes=[f"no remedy was looked for, since the target did not list its passes: {failure}"])


class _Search:
    def __init__(self, switches: Switches, problems: Sequence[Problem], first: Subject) -> None:
        self._switches, self._first = switches, first
        self._faults = [p for p in problems if p.as_shipped and p.kind in FAULTS and p.runner is not None]
        self._problems = problems
        self._alone = {problem: retrial.of_nodes(problem) for problem in self._faults}

    def remedies(self) -> dict[Problem, Remedy]:
        """Faults that one switch removes are verified on the whole model together."""
        found, groups = dict[Problem, Remedy](), dict[Switch | None, list[Problem]]()
        by_operators: dict[tuple[str, ...], Switch] = {}
        for problem, alone in self._alone.items():
            operators = tuple(node.op_type for node in problem.nodes)
            if self._is_right([alone]):  # it takes the rest of the graph
                groups.setdefault(None, []).append(problem)
                continue
            usual = by_operators.get(operators)
            if switch := usual if usual and self._is_right([alone], usual) else self._mildest([alone]):
                by_operators[operators] = switch
                groups.setdefault(switch, []).append(problem)
            else:
                found[problem] = self._incurable(alone)
        for switch, group in groups.items():
            for problems in _by_inputs(group):
                found |= dict.fromkeys(problems, self._on_the_model(switch, problems, group))
        return found

    def notes_on_all(self, found: Mapping[Problem, Remedy]) -> Iterator[str]:
        """An option has one value, so remedies that turn off different passes have to be joined."""
        cured = {problem: r.switch for problem, r in found.items() if r.switch and r.switch.passes}
        if len(set(cured.values())) > 1:
            joint, problems = self._switches.without({*(n for s in cured.values() for n in s.passes)}), list(cured)
            wholes = [self._whole(alike, problems) for alike in _by_inputs(problems)]
            if all(whole and self._is_right(whole, joint) for whole in wholes):
                yield f"one remedy serves {count(len(cured), 'fault')} as shipped: {joint.option}"

    def _on_the_model(self, mildest: Switch | None, problems: Sequence[Problem], group: Sequence[Problem]) -> Remedy:
        """`mildest` is the remedy for the nodes alone, or None if they don't show the fault.

        The model may need more: a larger pattern around the nodes can have a faulty fusion of its own.
        """
        alone, whole = [self._alone[problem] for problem in problems], self._whole(problems, group)
        if mildest is None and self._is_right(whole):
            return Remedy("the fault did not show again, so no remedy could be tried")
        shown = alone[0] if mildest else whole[0]
        switch = mildest if mildest and self._is_right(whole, mildest) else self._mildest([*alone, *whole])
        if switch and whole:
            is_partial = self._others(problems[0], group)
            model = "the model without the nodes of other findings" if is_partial else "the whole model"
            advice = f"verified on these nodes and on {model}. Use it with --option, or as {switch.usage}"
            return Remedy(advice, self._at_fault(shown, switch), switch)
        if mildest is None:
            return self._incurable(shown)
        failing = "no setting makes the whole model right" if whole else "the whole model could not be run"
        advice = f"{failing}, though {mildest.option} removes the fault from these nodes alone"
        return Remedy(advice, self._at_fault(shown, mildest))

    def _whole(self, problems: Sequence[Problem], group: Sequence[Problem]) -> list[Retrial]:
        return retrial.of_model(problems, self._others(problems[0], group), self._first)

    def _others(self, problem: Problem, group: Sequence[Problem]) -> list[Problem]:
        """The problems that may spoil a run on this one's inputs. What a later input set found did not show on them."""
        sets = [id(self._first.feeds.values), *(id(each.feeds) for each in self._problems if each.feeds is not None)]
        so_far = sets[: 1 + (0 if problem.feeds is None else sets.index(id(problem.feeds)))]
        return [p for p in self._problems if id(p.feeds) in so_far and p not in group and _spoils_outputs(p)]

    def _mildest(self, retrials: Sequence[Retrial]) -> Switch | None:
        """As few passes as will do, or else the first of the other switches that does."""
        switches = self._switches

        @cache
        def removes(switch: Switch) -> bool:
            return self._is_right(retrials, switch)

        if switches.passes and removes(switches.without(switches.passes)):
            return switches.without(shrink(switches.passes, lambda passes: removes(switches.without(passes))))
        return next(filter(removes, switches.others), None)

    def _is_right(self, retrials: Sequence[Retrial], *switches: Switch) -> bool:
        progress.working("looking for a remedy")
        return all(each.is_right_on(self._switches.target(*switches)) for each in retrials)

    def _at_fault(self, shown: Retrial, switch: Switch) -> Sequence[str]:
        """If the switch names none, those that it stops, of the ones that can't be turned off by name."""
        if switch.passes:
            return switch.passes
        switches, all_off = self._switches, self._switches.without(self._switches.passes)
        harmless = switches.applied(shown.model, all_off, switch)
        return [name for name in switches.applied(shown.model, all_off) if name not in harmless]

    def _incurable(self, shown: Retrial) -> Remedy:
        """To blame are the passes that change the graph however the optimiser is set."""
        passes = self._switches.applied(shown.model, *self._switches.others)
        return Remedy("no setting removes the fault", passes)


def _spoils_outputs(problem: Problem) -> bool:
    """The target gives wrong results for its nodes, or none."""
    has_not_run = problem.judgement is None and not problem.as_shipped and not problem.path
    return problem.kind != "conversion" and (problem.kind != "unchecked" or has_not_run)


def _by_inputs(problems: Sequence[Problem]) -> list[list[Problem]]:
    groups: dict[int, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(id(problem.feeds), []).append(problem)
    return list(groups.values())
