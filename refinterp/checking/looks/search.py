"""Step 7, on request: seeded input sets with extreme sizes and values, for the whole model and for each node alone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from refinterp import progress
from refinterp.checking.examination import Examination, examine
from refinterp.checking.looks.ranges import is_out_of_range
from refinterp.checking.looks.trials import Look, Trial, Trials, look_at, names_at_fault, problems_by
from refinterp.checking.subject import Subject
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import cut_out
from refinterp.model.analysis import tensors_from_shapes
from refinterp.model.graph import Node
from refinterp.model.values import tensors_in
from refinterp.results import FAULTS
from refinterp.tensors.feeds import Feeds
from refinterp.tensors.generation.variations import Change, Resize
from refinterp.text import count

_MOST_CHANGES = 3


@dataclass(frozen=True)
class Searched:
    found: Sequence[tuple[str, Problem]]
    """Each fault, with the name of the input set that shows it."""
    text: str
    """What was tried."""
    notes: Sequence[str]


@dataclass(frozen=True)
class _Climb:
    found: Sequence[tuple[str, Problem]] = ()
    tried: int = 0
    rejected: int = 0
    """The sets on which the model itself can't run."""
    too_large: int = 0
    refusals: Sequence[Problem] = ()


def search(first: Examination, sets: int, seed: int, blamed: Collection[str]) -> Searched:
    """`blamed` names the nodes whose fault is known."""
    whole = _climb(first, sets, seed, blamed) if first.shipped.traces else _Climb()
    found, nodes = list(whole.found), 0
    candidates = _distinct_nodes(first, {*blamed, *names_at_fault([problem for _, problem in found])})
    for done, node in enumerate(candidates, 1):
        with progress.within(f"node {done} of {len(candidates)} alone"):
            alone = _climb(start, sets, seed, ()) if (start := _alone(first, node)) else _Climb()
        nodes += alone.tried > 0
        found += [
            (name, replace(p, feeds=None, trigger=f"{p.trigger}, with the node run alone")) for name, p in alone.found
        ]
    text = describe_search(whole.tried, "the model", whole.rejected, whole.too_large)
    text += f", and of as many for each of {count(nodes, 'distinct node')} alone" if nodes else ""
    firsts = {problem.trigger: problem for problem in reversed(whole.refusals)}
    notes = [f"the search found that {when}, at {p.names[0]}, {p.message}" for when, p in firsts.items()]
    return Searched(found, text, notes)


def describe_search(sets: int, rejecter: str, rejected: int, too_large: int) -> str:
    reasons = {f"{rejecter} rejects {rejected:,}": rejected, f"{too_large:,} would be too large to run": too_large}
    left_out = " and ".join(text for text, number in reasons.items() if number)
    return f"a search of {count(sets, 'input set')}" + f", of which {left_out}" * bool(left_out)


def _climb(first: Examination, sets: int, seed: int, blamed: Collection[str]) -> _Climb:
    """Try each change by itself. Then add others to those that brought an error nearest to its allowance."""
    trials, rng = Trials(first.subject), np.random.default_rng(seed)
    singles = trials.variations.extreme()
    singles = [singles[at] for at in rng.permutation(len(singles))]
    found, refusals = list[tuple[str, Problem]](), dict[tuple[str, ...], Problem]()
    best, highest, rejected, too_large = tuple[Change, ...](), 0.0, 0, 0
    for number in range(sets if singles else 0):
        progress.working("searching", number, sets)
        changes = (
            (singles[number],) if number < len(singles) else with_further(best, singles[rng.integers(len(singles))])
        )
        trial = trials.make(changes, int(rng.integers(2**31)), f"set {number + 1} of the search")
        if trial.rejection:
            rejected += not trial.is_too_large
            too_large += trial.is_too_large
            continue
        find = partial(_look_in_range, first, {*blamed, *names_at_fault([problem for _, problem in found])})
        with progress.within(f"searching, set {number + 1} of {sets}"):
            look = find(trial)
            faults = [problem for problem in look.problems if problem.kind in FAULTS]
            triggered = trials.with_triggers(trial, faults, partial(problems_by, find))
            found += [(trial.subject.name, problem) for problem in triggered]
        for refusal in (problem for problem in look.problems if problem.kind == "unsupported"):
            refusals.setdefault(refusal.names, replace(refusal, trigger=" and ".join(c.text for c in changes)))
        if look.excess > highest and not look.problems:
            best, highest = changes, look.excess
    return _Climb(found, sets if singles else 0, rejected, too_large, list(refusals.values()))


def _look_in_range(first: Examination, blamed: Collection[str], trial: Trial) -> Look:
    look = look_at(trial, first, blamed)
    return replace(look, problems=[problem for problem in look.problems if not is_out_of_range(problem)])


def with_further(changes: Sequence[Change], further: Change) -> tuple[Change, ...]:
    """The latest of the changes that go together with a further one, and that one."""

    def clashes(change: Change) -> bool:
        return change == further or (
            isinstance(change, Resize) and isinstance(further, Resize) and change.axis == further.axis
        )

    return (*[change for change in changes if not clashes(change)][1 - _MOST_CHANGES :], further)


def _distinct_nodes(first: Examination, blamed: Collection[str]) -> list[Node]:
    """The smallest node of each kind that passed. A kind is an operator with its attributes, types and ranks."""
    runner, values, smallest = first.runner, first.trace, dict[object, Node]()
    if len(set(runner.nodes) - runner.constants) < 2:
        return []  # the whole model was that node
    sizes, bytes_ = tensors_from_shapes(runner.model), first.subject.survey.sizes

    def kind_of(node: Node) -> Iterator[object]:
        for each in runner.segment(node):
            yield each.domain, each.op_type, *(attribute.SerializeToString() for attribute in each.proto.attribute)
        for name in runner.inputs_of(node):
            is_weight = name in runner.model.weights
            yield from (
                (is_weight, x.dtype, x.ndim)
                for x in tensors_in(runner.model.weights[name] if is_weight else values[name])
            )

    passed = [node for node, j in first.exposed.judgements.items() if j.passed and not j.rule.random]
    at_fault = {tuple(kind_of(node)) for node in passed if node.name in blamed}
    for node in sorted(passed, key=lambda node: bytes_.get(node, 0)):
        is_data = node not in runner.constants and not sizes.issuperset(node.writes)
        if is_data and (kind := tuple(kind_of(node))) not in at_fault:
            smallest.setdefault(kind, node)
    return sorted(smallest.values(), key=runner.model.position.__getitem__)


def _alone(first: Examination, node: Node) -> Examination | None:
    """The node as a model of its own, on the inputs that it had. None unless it is right that way."""
    runner = first.runner
    case = cut_out(runner.model, runner.completed([node]), first.trace, runner.results_of([node]))
    alone = runner.for_model(case.model)
    found = examine(Subject(alone.oracle, Feeds(dict(case.feeds))), alone, 0)
    return None if found.problems else found
