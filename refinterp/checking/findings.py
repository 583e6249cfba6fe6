"""From the problems that the steps found to the result that is reported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from refinterp import progress
from refinterp.checking.repro import write_reproducer
from refinterp.checking.settings import Settings
from refinterp.checking.steps import Examination
from refinterp.checking.survey import accumulated_errors
from refinterp.diagnosis.explain import Explainer
from refinterp.diagnosis.impact import impact_of
from refinterp.diagnosis.problem import Problem
from refinterp.judge.misreadings import attribute_text
from refinterp.judge.segments import Judgement
from refinterp.model.feeds import Feeds
from refinterp.model.graph import Node
from refinterp.oracle.attributes import decode
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import FAULTS, Finding, NodeScore, Result
from refinterp.targets.interface import Target

_MOST_IMPACTS = 5
_PLUMBING = {"Constant", "Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Shape", "Cast", "Slice", "Gather"}


def conclude(
    heading: Result, oracle: Oracle, feeds: Feeds, found: Examination, settings: Settings, target: Target | None = None
) -> Result:
    """Fill in `heading`, which names the model and the target. Reproducers need the running `target`."""
    nodes, notes = [node for node in oracle.model.nodes if node.writes], found.notes + _reading_notes(found)
    if not found.judgements and len({(problem.kind, problem.message) for problem in found.problems}) == 1:
        causes = [(found.problems, list(map(_finding, found.problems)))]  # the whole model is refused, as for its opset
    else:
        causes = group_by_cause(found.problems, settings.explain)
    impacts = _impacts(oracle, feeds, found, [problems for problems, _ in causes]) if settings.explain else {}
    findings = []
    for number, (problems, (first, *rest)) in enumerate(causes):
        first, remarks = with_reproducer(first, problems[0], settings, target)
        notes += remarks
        first = replace(first, impact=impacts.get(number, ""))
        findings += [replace(finding, cause=number) for finding in (first, *rest)]
    accumulated = accumulated_errors(oracle, feeds.values, found.trace) if settings.accumulate else {}
    return replace(
        heading,
        judged=sum(node in found.judgements and found.judgements[node].status != "unchecked" for node in nodes),
        total=len(nodes),
        findings=tuple(findings),
        notes=(*heading.notes, *notes, *(target.notes if target else ())),
        inputs=feeds.notes,
        cpu=describe_cpu(),
        scores=_scores(nodes, found.judgements, found.problems, accumulated),
    )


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


def _reading_notes(found: Examination) -> list[str]:
    taken = {reading: node for node, judgement in found.judgements.items() for reading in judgement.readings}
    return [
        f"{node.name} passes by a reading that the spec permits: {reading.question} {reading.alternative}"
        for reading, node in taken.items()
    ]


def _impacts(oracle: Oracle, feeds: Feeds, found: Examination, causes: Sequence[list[Problem]]) -> dict[int, str]:
    """By the number of the cause. Each costs runs of the oracle, so only the first few get one."""
    draws = [name for node, judgement in found.judgements.items() if judgement.rule.random for name in node.writes]
    fixed = feeds.values | {name: found.trace[name] for name in draws if name in found.trace}
    numbers = [number for number, problems in enumerate(causes) if _is_measurable(problems[0], oracle)]
    return {n: impact_of(oracle, fixed, causes[n], only_cause=len(numbers) == 1) for n in numbers[:_MOST_IMPACTS]}


def _is_measurable(problem: Problem, oracle: Oracle) -> bool:
    return problem.kind in FAULTS and problem.judgement is not None and problem.oracle is oracle


def group_by_cause(problems: Sequence[Problem], explain: bool) -> list[tuple[list[Problem], list[Finding]]]:
    """Findings share a cause when they are of one kind and operator, and the same thing can be said of them."""
    explainer, groups = Explainer(), dict[tuple[str, ...], tuple[list[Problem], list[Finding]]]()
    for done, problem in enumerate(problems):
        progress.working("explaining", done, len(problems))
        finding = replace(_finding(problem), explanation=explainer.explain(problem) if explain else "")
        gist = finding.explanation or ("" if finding.mismatch else _without_particulars(finding.message))
        members, findings = groups.setdefault((finding.kind, finding.operator, gist), ([], []))
        members.append(problem)
        findings.append(finding)
    return list(groups.values())


def _without_particulars(message: str) -> str:
    return " ".join(re.sub(r"'[^']*'|\"[^\"]*\"|\[.*?\]|\S*[\d/]\S*", "", message).split())[:80]


def _finding(problem: Problem) -> Finding:
    worst = problem.judgement.worst if problem.judgement else None
    mismatch = worst.mismatch if worst else None
    message = problem.message or (worst.malformed if worst else "")
    for node in problem.nodes[:1]:  # the oracle's errors name the node, which a finding does already
        message = message.removeprefix(f"{node.op_type} node {node.name!r}: ")
    if not message:
        message = "right node by node, but wrong as shipped" if problem.as_shipped else "outside the allowance"
    elif problem.kind == "optimizer" and worst:
        message = f"as shipped, {message}"
    main = [node for node in problem.nodes if node.op_type not in _PLUMBING] or problem.nodes
    operators = list(dict.fromkeys(node.op_type for node in main))
    operator = "+".join(operators[:4]) + "+..." * (len(operators) > 4)
    attributes = describe_attributes(main[0]) if len(main) == 1 else ""
    return Finding(problem.kind, problem.names, message, operator, attributes, mismatch)


def describe_attributes(node: Node) -> str:
    simple = [a for a in node.proto.attribute if not a.HasField("g") and not a.HasField("t")]
    return " ".join(f"{attribute.name}={attribute_text(decode(attribute))}" for attribute in simple[:12])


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
        share = None if judgement is None or judgement.status == "unchecked" else judgement.worst.share
        own = "unchecked" if judgement is None or judgement.status == "undecided" else judgement.status
        scores.append(
            NodeScore(node.name, node.op_type, problem.kind if problem else own, share, accumulated.get(node))
        )
    return tuple(scores)
