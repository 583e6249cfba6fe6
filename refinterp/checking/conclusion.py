"""From the problems that the steps found to the result that is reported."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from refinterp.checking.examination import Examination
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.diagnosis import cautions
from refinterp.diagnosis.causes import by_harm, finding_of, group_by_cause
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.folder import write_reproducer
from refinterp.diagnosis.survey import accumulated_errors, flops_by_node
from refinterp.judge.judgement import Judgement
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import FAULTS, Caution, Finding, Kind, NodeScore, Result
from refinterp.targets.interface import Target
from refinterp.text import count


def conclude(heading: Result, subject: Subject, found: Examination, target: Target | None = None) -> Result:
    """Fill in `heading`, which names the model and the target. Reproducers need the running `target`."""
    oracle, feeds, settings = subject.oracle, subject.feeds, subject.settings
    nodes, notes = [node for node in oracle.model.nodes if node.writes], found.notes + _judgement_notes(found)
    if not found.judgements and len({(problem.kind, problem.message) for problem in found.problems}) == 1:
        causes = [(found.problems, list(map(finding_of, found.problems)))]  # all is refused, as for an opset
    else:
        causes = group_by_cause(found.problems, target, explain=settings.explain)
    draws = [name for node, judgement in found.judgements.items() if judgement.rule.random for name in node.writes]
    fixed = feeds.values | {name: found.trace[name] for name in draws if name in found.trace}
    findings = []
    for number, impact, (problems, (first, *rest)) in by_harm(causes, oracle, fixed, measure=settings.explain):
        first, remarks = with_reproducer(first, problems[0], settings, target)
        notes += remarks
        findings += [replace(finding, cause=number) for finding in (replace(first, impact=impact), *rest)]
    judged = {node for node in nodes if node in found.judgements and found.judgements[node].status != "unchecked"}
    accumulated = accumulated_errors(oracle, feeds.values, found.trace) if settings.accumulate else {}
    return replace(
        heading,
        judged=len(judged),
        total=len(nodes),
        findings=tuple(findings),
        notes=(*heading.notes, *notes, *(target.notes if target else ())),
        inputs=feeds.notes,
        cpu=describe_cpu(),
        scores=_scores(nodes, found.judgements, found.problems, accumulated),
        sharpness=found.sharpness,
        cautions=tuple(_cautions(subject, found)),
        flops_judged=_flops_judged(oracle, found.trace, judged) if 0 < len(judged) < len(nodes) else None,
    )


def _cautions(subject: Subject, found: Examination) -> Iterator[Caution]:
    """The gravest first. The outputs of a target with a fault say nothing about the model's range or sensitivity."""
    oracle, feeds, survey = subject.oracle.admitting(found.lowerings), subject.feeds.values, subject.survey
    is_sound = not any(problem.kind in FAULTS for problem in found.problems)
    of_range = list(cautions.about_range(oracle, feeds, survey, found.outputs if is_sound else {}))
    yield from of_range
    follows_oracle = not survey.is_random and not any(j.readings or j.open for j in found.segments)
    if not found.problems and follows_oracle and not of_range:
        yield from cautions.about_sensitivity(oracle, feeds, survey, found.outputs, found.trace)
    yield from cautions.about_lowerings(oracle, found.lowerings)
    yield from cautions.about_judgements(found.segments)


def _flops_judged(oracle: Oracle, trace: Trace, judged: Container[Node]) -> float | None:
    flops = flops_by_node(oracle, trace)
    total = sum(flops.values())
    return sum(amount for node, amount in flops.items() if node in judged) / total if total else None


def with_reproducer(
    finding: Finding, problem: Problem, settings: Settings, target: Target | None
) -> tuple[Finding, list[str]]:
    """The finding with its reproducer, if one is asked for and can be had, and a note if the attempt failed."""
    if settings.repro is None or target is None or not finding.is_fault or not problem.nodes:
        return finding, []
    folder = write_reproducer(settings.repro, problem, finding, target)
    if folder is None:
        return finding, [f"no reproducer for {finding.nodes[0]}: its script did not show the fault"]
    return replace(finding, reproducer=str(folder)), []


def _judgement_notes(found: Examination) -> list[str]:
    taken = {reading: judgement.node for judgement in found.segments for reading in judgement.readings}
    notes = [
        f"{node.name} passes by a reading that the spec permits: {reading.question} {reading.alternative}"
        for reading, node in taken.items()
    ]
    if unconstrained := [judgement for judgement in found.segments if judgement.open and judgement.passed]:
        amount = count(sum(judgement.open for judgement in unconstrained), "element")
        notes.append(f"the spec leaves {amount} open, the first in {unconstrained[0].node.name}")
    return notes


def _scores(
    nodes: Sequence[Node],
    judgements: Mapping[Node, Judgement],
    problems: Sequence[Problem],
    accumulated: Mapping[Node, float],
) -> tuple[NodeScore, ...]:
    troubled = {node: problem for problem in problems for node in problem.nodes}
    scores = []
    for node in nodes:
        problem = troubled.get(node)
        judgement = problem.judgement if problem and problem.judgement else judgements.get(node)
        share = None if judgement is None or judgement.status == "unchecked" else judgement.worst.excess
        own: Kind | Literal["right"] = "right" if judgement and judgement.passed else "unchecked"
        status, sharpness = problem.kind if problem else own, judgement.sharpness if judgement else None
        scores.append(NodeScore(node.name, node.op_type, status, share, accumulated.get(node), sharpness))
    return tuple(scores)
