"""The failures of random graphs as findings, and those as causes. A cause is known by the fields of its findings."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from refinterp.checking.optimiser.remedies import find_remedies
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.conform.graphs.edits import part_of, values_of
from refinterp.conform.graphs.notation import formula_of, pattern_of
from refinterp.conform.graphs.shrinking import gist, shrunk
from refinterp.conform.trial import Failure
from refinterp.diagnosis.causes import group_by_cause
from refinterp.diagnosis.reproducers.folder import with_reproducer
from refinterp.results import Finding
from refinterp.targets.interface import Target
from refinterp.tensors.feeds import Feeds


def findings_of(
    failures: Sequence[Failure], target: Target, settings: Settings, reproduced: set[Hashable]
) -> tuple[list[Finding], list[str]]:
    """The findings, and notes. The causes in `reproduced` get no reproducer, and those that get one are added."""
    small = {each.problem: (each, each is not first) for first in failures for each in [shrunk(first, target)]}
    found = {}
    for problems, findings in group_by_cause(list(small), target, explain=True):
        for problem, finding in zip(problems, findings, strict=True):
            found[problem] = _described(finding, *small[problem], target, settings)
    notes, tried = list[str](), set[Hashable]()
    for problem in sorted(found, key=lambda problem: _intricacy(found[problem])):
        if (cause := cause_of(found[problem])) not in reproduced | tried:
            found[problem], remarks = with_reproducer(found[problem], problem, settings.repro)
            notes += remarks
            (reproduced if found[problem].reproducer else tried).add(cause)
    return list(found.values()), notes


def _described(finding: Finding, failure: Failure, is_shrunk: bool, target: Target, settings: Settings) -> Finding:
    case, problem = failure.case, failure.problem
    nodes = case.model.nodes if is_shrunk else problem.nodes
    shown = case if is_shrunk else part_of(case, nodes, values_of(case), case.model.outputs)
    finding = replace(finding, operator=pattern_of(nodes), attributes=formula_of(shown), shows_at="")
    if not problem.as_shipped:
        return finding
    subject = Subject.of(case.model, Feeds(dict(case.feeds)), settings)
    return find_remedies([problem], target, subject).added_to(finding, problem)


def cause_of(finding: Finding) -> Hashable:
    """Faults share a cause if they show in the same way, and the same passes or else the same operators are at fault.

    An explanation tells the bugs of one operator apart. That of several nodes mostly names a constant of the graph.
    """
    operators = sorted(finding.operator.split("+"))
    symptom = "" if finding.mismatch else gist(finding.message)
    explanation = gist(finding.explanation) if len(operators) == 1 else ""
    return finding.is_fault or finding.kind, finding.passes or tuple(operators), symptom, explanation, finding.caveat


def numbered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """By cause, the most harmful first. Each cause names a graph once, and begins with the plainest."""
    causes: dict[Hashable, dict[tuple[str, ...], Finding]] = {}
    for finding in sorted(findings, key=lambda finding: (not finding.reproducer, _intricacy(finding))):
        causes.setdefault((finding.kind, cause_of(finding)), {}).setdefault(finding.nodes, finding)
    ranked = sorted((list(cause.values()) for cause in causes.values()), key=_harmlessness)
    return tuple(replace(finding, cause=number) for number, cause in enumerate(ranked) for finding in cause)


def _intricacy(finding: Finding) -> tuple[int, bool, int, tuple[str, ...]]:
    return finding.operator.count("+"), not finding.explanation, len(finding.nodes[0]), finding.nodes


def _harmlessness(cause: Sequence[Finding]) -> tuple[bool, bool, bool, int]:
    """The faults of single nodes come late, since `conform` finds them without graphs. Silent ones come early."""
    first = cause[0]
    return not first.is_fault, "+" not in first.operator, first.mismatch is None, -len(cause)
