"""Problems as findings, grouped by their cause, with the most harmful cause first."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias

from refinterp import progress
from refinterp.diagnosis.caveats import caveats_of
from refinterp.diagnosis.explain import Explainer, Explanation
from refinterp.diagnosis.impact import Effect, Impacts
from refinterp.diagnosis.problem import Problem
from refinterp.model.graph import Node
from refinterp.oracle.attributes import decode
from refinterp.results import FAULTS, Finding
from refinterp.targets.interface import Target
from refinterp.text import attribute_text

Cause: TypeAlias = tuple[list[Problem], list[Finding]]

_MOST_IMPACTS = 12
_NOTABLE = 0.01
"""A cause that moves the outputs by more than this is listed before the others."""
_NAMED_IN_FULL = 5
_PLUMBING = {"Constant", "Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Shape", "Cast", "Slice", "Gather"}


def group_by_cause(problems: Sequence[Problem], target: Target, *, explain: bool) -> list[Cause]:
    """Findings share a cause when they are of one kind and operator, and the same thing can be said of them."""
    explainer, groups = Explainer(target), dict[tuple[str, ...], Cause]()
    for done, problem in enumerate(problems):
        progress.working("explaining", done, len(problems))
        found = explainer.explain(problem) if explain else Explanation()
        finding = replace(finding_of(problem), explanation=found.text, behaves_as_if=found.misreading)
        symptom = problem.symptom or finding.message
        gist = finding.explanation or ("" if finding.mismatch else _without_particulars(symptom))
        members, findings = groups.setdefault((finding.kind, finding.operator, gist, finding.caveat), ([], []))
        members.append(problem)
        findings.append(finding)
    return [part for cause in groups.values() for part in (_by_caveat(cause, target) if explain else [cause])]


def _by_caveat(cause: Cause, target: Target) -> list[Cause]:
    """Split a cause, so that one finding's caveat doesn't speak for a plain bug beside it.

    Findings that were not examined get no caveat. They stay with the others if those all agree.
    """
    caveats, parts = caveats_of(cause[0], target), dict[str, Cause]()
    usual = caveats[0] if len(set(caveats)) == 1 else ""
    for problem, finding, caveat in zip_longest(*cause, caveats):
        problems, findings = parts.setdefault(usual if caveat is None else caveat, ([], []))
        problems.append(problem)
        findings.append(replace(finding, caveat=caveat or finding.caveat))
    return list(parts.values())


def by_harm(causes: Sequence[Cause], *, measure: bool) -> Iterator[tuple[int, str, Cause]]:
    """Each cause with its rank and its impact. Those that move the outputs by little stay in the graph's order."""
    effects = _effects(causes) if measure else {}

    def harm(number: int) -> float:
        first = causes[number][0][0]
        if number in effects:
            return effects[number].size
        return -1.0 if first.kind not in FAULTS else math.inf if first.judgement is None else _NOTABLE

    ranked = sorted(range(len(causes)), key=harm, reverse=True)
    for number in sorted(range(len(causes)), key=lambda n: max(harm(n), _NOTABLE), reverse=True):
        yield ranked.index(number), effects[number].text if number in effects else "", causes[number]


def _effects(causes: Sequence[Cause]) -> dict[int, Effect]:
    """By the number of the cause. Each costs a run of the oracle, so only those with the largest errors get one."""
    measurable, errors = dict[int, list[Problem]](), dict[int, float]()
    for number, (problems, _) in enumerate(causes):
        for problem in problems:
            is_on_same_inputs = problem.feeds is not None and problem.feeds is problems[0].feeds
            if problem.kind in FAULTS and problem.judgement is not None and is_on_same_inputs and not problem.path:
                measurable.setdefault(number, []).append(problem)
                errors[number] = max(errors.get(number, 0.0), problem.judgement.worst.relative_error)
    impacts, effects = dict[int, Impacts](), {}
    for number in sorted(errors, key=errors.__getitem__, reverse=True)[:_MOST_IMPACTS]:
        first = measurable[number][0]
        if id(first.feeds) not in impacts:
            alike = [
                problem for problems in measurable.values() for problem in problems if problem.feeds is first.feeds
            ]
            conversions = [problem for problem in alike if problem.kind == "conversion"]
            impacts[id(first.feeds)] = Impacts(first.oracle, {**(first.feeds or {}), **first.draws}, conversions)
        if effect := impacts[id(first.feeds)].of(measurable[number]):
            effects[number] = effect
    return effects


def _without_particulars(message: str) -> str:
    return " ".join(re.sub(r"'[^']*'|\"[^\"]*\"|\[.*?\]|\S*[\d/]\S*", "", message).split())[:80]


def finding_of(problem: Problem) -> Finding:
    worst = problem.judgement.worst if problem.judgement else None
    mismatch = worst.mismatch if worst else None
    if mismatch and problem.kind == "conversion":  # the judge held the original against the converted model
        element = mismatch.worst
        mismatch = replace(mismatch, worst=replace(element, got=element.expected, expected=element.got))
    message = problem.message or (worst.malformed if worst else "")
    for node in problem.nodes[:1]:  # the oracle's errors name the node, which a finding does already
        message = message.removeprefix(f"{node.op_type} node {node.name!r}: ")
    if not message:
        message = "right node by node, but wrong as shipped" if problem.as_shipped else "outside the allowance"
    elif problem.kind == "optimizer" and worst:
        message = f"as shipped, {message}"
    main = [node for node in problem.nodes if node.op_type not in _PLUMBING] or problem.nodes
    shows_at = ""
    if (
        problem.judgement
        and problem.kind in FAULTS
        and len(problem.names) > (1 if problem.kind == "wrong" else _NAMED_IN_FULL)
    ):
        shows_at = problem.labels[-1] if problem.labels else problem.path + problem.judgement.node.name
        main = [problem.judgement.node] if len(main) > _NAMED_IN_FULL else main
    operators = list(dict.fromkeys(problem.operators or [node.op_type for node in main]))
    operator = "+".join(operators[:4]) + "+..." * (len(operators) > 4)
    attributes = describe_attributes(main[0]) if len(main) == 1 else ""
    return Finding(
        problem.kind,
        problem.names,
        message,
        operator,
        attributes,
        mismatch,
        shows_at=shows_at,
        caveat=problem.caveat,
        trigger=problem.trigger,
        source=problem.source,
    )


def describe_attributes(node: Node) -> str:
    simple = [a for a in node.proto.attribute if not a.HasField("g") and not a.HasField("t")]
    return " ".join(f"{attribute.name}={attribute_text(decode(attribute))}" for attribute in simple[:12])
