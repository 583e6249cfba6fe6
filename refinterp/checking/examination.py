"""The steps that one input set goes through on one target, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from refinterp.checking.as_shipped import Shipped, run_as_shipped
from refinterp.checking.bodies.faults import Inside, judge_bodies
from refinterp.checking.layers import in_layers
from refinterp.checking.nodes import Exposed, judge_nodes
from refinterp.checking.optimiser.faults import Optimised, judge_optimised, plan_windows
from refinterp.checking.subject import Subject
from refinterp.checking.unsteady import find_unsteady_nodes, jitter_note
from refinterp.diagnosis.cautions import about_judgements
from refinterp.diagnosis.problem import Problem, changed_on_the_way
from refinterp.judge.judgement import Judgement
from refinterp.model.graph import Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Trace
from refinterp.results import FAULTS, Caution, bluntest
from refinterp.targets.interface import Target
from refinterp.targets.runner import Runner


@dataclass(frozen=True)
class Examination:
    """What each step gave, and the problems that follow from them all."""

    subject: Subject
    shipped: Shipped
    exposed: Exposed
    optimised: Optimised
    inside: Inside
    problems: Sequence[Problem]

    @property
    def runner(self) -> Runner:
        """For further input sets. It knows what the target can't expose."""
        return replace(self.exposed.runner, withheld=frozenset(), earlier=())

    @property
    def trace(self) -> Trace:
        return self.exposed.values

    @property
    def outputs(self) -> Trace:
        """Holds the model's outputs as its users get them, as far as they could be had."""
        return self.optimised.outputs or self.trace

    @property
    def has_fault(self) -> bool:
        return any(problem.kind in FAULTS for problem in self.problems)

    @cached_property
    def judgements(self) -> Mapping[Node, Judgement]:
        """For every node of a segment that was traced, the judgement of that segment."""
        own, runner = self.exposed.judgements, self.exposed.runner
        ordered = sorted(own.values(), key=lambda judgement: judgement.status != "unchecked")
        return {node: judgement for judgement in ordered for node in runner.segment(judgement.node)} | dict(own)

    @property
    def segments(self) -> list[Judgement]:
        """Each segment's judgement once, those as shipped included."""
        return [*self.exposed.judgements.values(), *self.optimised.judgements]

    @property
    def lowerings(self) -> Sequence[Lowering]:
        """The lower precisions that were admitted."""
        return self.optimised.lowerings or self.exposed.runner.oracle.lowerings

    @property
    def sharpness(self) -> float | None:
        return bluntest(judgement.sharpness for judgement in self.segments)

    @property
    def cautions(self) -> list[Caution]:
        """On what was imprecise, waived or not reached."""
        return [*about_judgements(self.segments), *self.inside.cautions]

    @property
    def notes(self) -> Iterator[str]:
        yield from (*self.exposed.notes, *self.optimised.notes, *self.inside.notes)
        if self.optimised.moved and not any(problem.kind == "nondeterministic" for problem in self.problems):
            yield jitter_note(self.problems)


def runner_for(subject: Subject, target: Target) -> Runner:
    """Raises `BadInput` if the subject is invalid or beyond a limit, so that no importer is blamed or exhausted."""
    if subject.survey.invalid and target.can.runs_any_graph:  # the framework starts during the survey
        raise subject.survey.invalid
    return Runner(subject.oracle.admitting(target.lowerings(optimize=False)), target)


def examine(subject: Subject, runner: Runner, repeat: int | None, then: Iterable[Trace] = ()) -> Examination:
    """The loaded model also runs on each of `then`, for a second look."""
    shipped = run_as_shipped(runner, subject, repeat, then)
    plan = partial(plan_windows, subject.survey) if len(shipped.traces) == 1 and subject.survey.is_large else None
    return examine_further(subject, shipped, judge_nodes(runner, subject, shipped, plan))


def examine_further(subject: Subject, shipped: Shipped, exposed: Exposed) -> Examination:
    """The steps after the first two."""
    runner, model, feeds = exposed.runner, subject.model, subject.feeds.values
    unsteady = find_unsteady_nodes(exposed, shipped)
    optimised = judge_optimised(subject.survey, exposed, shipped, unsteady)
    outer = [*{**exposed.problems, **unsteady}.values(), *optimised.problems]
    outer = [problem.seen(runner) for problem in sorted(outer, key=lambda p: model.position[p.nodes[0]])]

    def examine_body(body: Subject, has_problem: bool) -> Inside:
        found = examine(body, Runner(body.oracle, runner.target), shipped.repeats if has_problem else 0)
        return replace(found.inside, problems=found.problems, cautions=found.cautions)

    inside = judge_bodies(subject, exposed, outer, examine_body)
    problems = [problem for problem in outer if problem not in inside.replaced] + list(inside.problems)
    problems += changed_on_the_way(runner.oracle, feeds, [exposed.values, *shipped.traces])
    drawn = [name for node, judgement in exposed.judgements.items() if judgement.rule.random for name in node.writes]
    draws = {name: exposed.values[name] for name in drawn if name in exposed.values}
    problems = [in_layers(replace(problem, feeds=feeds, draws=draws), runner.target.layers) for problem in problems]
    return Examination(subject, shipped, exposed, optimised, inside, problems)
