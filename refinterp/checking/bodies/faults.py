"""Judges each body as a model of its own, and a loop's body also where it stands."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from refinterp.checking.bodies.entries import Entry, entries, forced_entries
from refinterp.checking.bodies.iterations import is_loop, judge_iterations
from refinterp.checking.nodes import Exposed
from refinterp.checking.subject import Subject
from refinterp.diagnosis.cautions import about_judgements
from refinterp.diagnosis.problem import Problem
from refinterp.model.functions import functions_with_bodies
from refinterp.model.graph import Node, subgraphs
from refinterp.model.values import Trace
from refinterp.results import FAULTS, Caution
from refinterp.targets.runner import Runner
from refinterp.tensors.feeds import Feeds


@dataclass(frozen=True)
class Inside:
    """What was found within one node, or within several. Names have the path that leads to them."""

    problems: Sequence[Problem] = ()
    replaced: Sequence[Problem] = ()
    """The problems of outer nodes that these account for."""
    cautions: Sequence[Caution] = ()
    reached: frozenset[str] = frozenset()
    """The bodies that were judged. An `unreached` caution names one that was not."""
    notes: Sequence[str] = ()

    def __add__(self, other: "Inside") -> "Inside":
        return Inside(
            [*self.problems, *other.problems],
            [*self.replaced, *other.replaced],
            [*self.cautions, *other.cautions],
            self.reached | other.reached,
            [*self.notes, *other.notes],
        )

    def under(self, path: str) -> "Inside":
        return Inside(
            [replace(problem, path=f"{path}/{problem.path}") for problem in self.problems],
            (),
            [replace(caution, nodes=tuple(f"{path}/{name}" for name in caution.nodes)) for caution in self.cautions],
            frozenset([path, *(f"{path}/{name}" for name in self.reached)]),
            self.notes,
        )


Examine: TypeAlias = Callable[[Subject, bool], Inside]
"""Takes a body through every step. It is told whether the node around it has a problem."""


def judge_bodies(subject: Subject, exposed: Exposed, problems: Iterable[Problem], examine: Examine) -> Inside:
    runner, model, found = exposed.runner, subject.model, Inside()
    if runner.target.layers:  # a native model's bodies are only the exporter's way of writing a layer
        return found
    outer = {
        problem.nodes[0]: problem for problem in problems if len(problem.nodes) == 1 and problem.kind != "unchecked"
    }
    functions = {(function.domain, function.name) for function in model.proto.functions}
    branching = functions_with_bodies(model.proto.functions)
    for node in model.nodes:
        problem = outer.get(node)
        if any(subgraphs(node.proto)) or (node.domain, node.op_type) in (functions if problem else branching):
            names = [name for name in (*runner.inputs_of(node), *node.reads) if name not in model.weights]
            values = _first_of(names, [problem.trace if problem else {}, exposed.values, subject.values])
            found += _within(runner, node, values, problem, examine)
    return found


def _first_of(names: Iterable[str], traces: Sequence[Trace]) -> Trace:
    """Each tensor from the first trace that has it. The oracle's come last, since they are worked out on demand."""
    holders = {name: next((trace for trace in traces if name in trace), None) for name in names}
    return {name: trace[name] for name, trace in holders.items() if trace is not None}


def _within(runner: Runner, node: Node, values: Trace, outer: Problem | None, examine: Examine) -> Inside:
    taken = entries(runner.oracle, node, values)
    if taken is None:
        return Inside()  # the node is unchecked, which says more than a caution would
    can_run = runner.target.can.runs_any_graph
    found = Inside(reached=frozenset(f"{node.name}/{entry.label}" for entry in taken))
    if can_run and taken:
        found += _taken(runner, node, values, taken, outer, examine)
    for label in {label: None for label, _ in subgraphs(node.proto)}.keys() - {entry.label for entry in taken}:
        forced = [entry for entry in forced_entries(runner.oracle, node, values)[:1] if can_run]
        found += _untaken(runner, f"{node.name}/{label}", forced, examine)
    return found


def _taken(
    runner: Runner, node: Node, values: Trace, taken: list[Entry], outer: Problem | None, examine: Examine
) -> Inside:
    """What the target refuses in a body that we took out of its node is no finding, unless it refuses the node too."""
    found, is_refused = Inside(), outer is not None and outer.kind == "unsupported"
    for entry in taken if outer else taken[-1:]:
        inner = _alone(runner, entry, examine, outer is not None).under(f"{node.name}/{entry.label}")
        kept = [p for p in inner.problems if (p.kind == "unsupported" if is_refused else p.kind in FAULTS)]
        found += replace(inner, problems=kept)
        if found.problems and outer and outer.kind in ("crashed", "unsupported"):
            break
    if is_loop(runner.oracle, node) and not (outer and outer.kind in ("crashed", "unsupported")):
        found += _in_place(runner, node, values, f"{node.name}/{taken[0].label}", found)
    distinct = list({problem.names: problem for problem in reversed(found.problems)}.values())[::-1]
    return replace(found, problems=distinct, replaced=[outer] if outer and distinct else [])


def _in_place(runner: Runner, node: Node, values: Trace, path: str, known: Inside) -> Inside:
    iterations = judge_iterations(runner, node, values)
    notes = [f"not every iteration of {node.name} was judged, since {iterations.gap}"] if iterations.gap else []
    found = Inside(iterations.problems, (), list(about_judgements(iterations.judgements)), notes=notes).under(path)
    blamed = {name for problem in known.problems for name in problem.names}
    return replace(found, problems=[problem for problem in found.problems if blamed.isdisjoint(problem.names)])


def _untaken(runner: Runner, path: str, forced: Sequence[Entry], examine: Examine) -> Inside:
    reason = "it can't run on their values" if runner.target.can.runs_any_graph else "a recording can't try it alone"
    for entry in forced:
        inner = _alone(runner, entry, examine, False).under(path)
        faults = [
            replace(p, trigger="in a body that no input reached, run by itself")
            for p in inner.problems
            if p.kind in FAULTS
        ]
        if faults or not inner.problems:
            return replace(inner, problems=faults)
        reason = "it could not be judged by itself"
    return Inside(cautions=[Caution("unreached", (path,), f"no input reached this body, and {reason}")])


def _alone(runner: Runner, entry: Entry, examine: Examine, has_problem: bool) -> Inside:
    if not entry.model.outputs:  # it only hands on its inputs
        return Inside()
    return examine(Subject(runner.oracle.of(entry.model), Feeds(entry.feeds)), has_problem)
