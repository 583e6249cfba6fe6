"""The failures of random graphs as findings, and those as causes. A cause is known by the fields of its findings."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from refinterp.checking.settings import Settings
from refinterp.conform.causes import with_remedy
from refinterp.conform.graphs.edits import part_of, values_of
from refinterp.conform.graphs.notation import formula_of, pattern_of
from refinterp.conform.graphs.shrinking import gist, shrunk
from refinterp.conform.harm import harm_of
from refinterp.conform.trial import Failure
from refinterp.diagnosis.causes import group_by_cause
from refinterp.diagnosis.reproducers.folder import with_reproducer
from refinterp.results import Finding, harm_rank
from refinterp.targets.interface import Target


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
    harm = harm_of(Failure(shown, problem), finding)
    finding = replace(finding, operator=pattern_of(nodes), attributes=formula_of(shown), shows_at="", harm=harm)
    return with_remedy(finding, failure, target, settings) if problem.as_shipped else finding


def cause_of(finding: Finding) -> Hashable:
    """What the findings of one cause have in common: where the fault lies, and how it shows.

    The passes at fault say best where it lies. Failing those, an optimiser's error does, and then the operators.
    An explanation tells the bugs of one operator apart. That of several nodes mostly names a constant of the graph.
    """
    operators = tuple(sorted(finding.operator.split("+")))
    is_error_of_optimiser = finding.kind == "optimizer" and finding.harm == "crash"
    place = finding.passes or (() if is_error_of_optimiser else operators)
    has_telling_message = finding.mismatch is None and finding.kind != "crashed"  # a crash's last output is arbitrary
    symptom = gist(finding.message) if has_telling_message else finding.harm == "slight"
    explanation = gist(finding.explanation) if len(operators) == 1 else ""
    return finding.kind, place, symptom, explanation, finding.caveat


def numbered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """By cause, the most harmful first. Each cause names a graph once, and begins with the plainest."""
    causes: dict[Hashable, dict[tuple[str, ...], Finding]] = {}
    for finding in sorted(findings, key=lambda finding: (not finding.reproducer, _intricacy(finding))):
        causes.setdefault(cause_of(finding), {}).setdefault(finding.nodes, finding)
    ranked = sorted((list(cause.values()) for cause in causes.values()), key=_rank)
    return tuple(replace(finding, cause=number) for number, cause in enumerate(ranked) for finding in cause)


def _intricacy(finding: Finding) -> tuple[int, bool, int, tuple[str, ...]]:
    return finding.operator.count("+"), not finding.explanation, len(finding.nodes[0]), finding.nodes


def _rank(cause: Sequence[Finding]) -> tuple[int, bool, int]:
    """Among equals, the faults of single nodes come last, since `conform` finds them without graphs."""
    return harm_rank(cause[0]), "+" not in cause[0].operator, -len(cause)
