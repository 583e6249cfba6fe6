"""From an operator's failing cases to their causes, each with one case that is shrunk and explained."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from refinterp.checking.optimiser.remedies import find_remedies
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.conform.harm import harm_of
from refinterp.conform.limits import main_type, schema_in
from refinterp.conform.shrinking import simplified, wrong_output
from refinterp.conform.trial import Failure
from refinterp.diagnosis.causes import group_by_cause
from refinterp.diagnosis.explain import misreadings_of
from refinterp.diagnosis.problem import output_at_fault
from refinterp.diagnosis.reproducers.folder import with_reproducer
from refinterp.model.dtypes import FLOAT32, type_name
from refinterp.model.values import tensors_in
from refinterp.results import Finding, harm_rank
from refinterp.targets.interface import Target
from refinterp.tensors.feeds import Feeds

Cause = list[tuple[Failure, Finding]]
"""The first stands for them all."""

_NUMBER = re.compile(r"(?<=[ =])-?\d[\d.e+-]*")
"""Explanations that differ only in these share a cause: a missing division gives another factor for each shape."""
_FEW_CASES = 2
_TINY = 8
"""Elements, too few to fit an explanation to."""


def findings_of(failures: Sequence[Failure], target: Target, settings: Settings) -> tuple[list[Finding], list[str]]:
    """The findings, numbered by cause from the most harmful on, and notes."""
    causes: dict[object, Cause] = {}
    for group in _grouped(sorted(failures, key=_intricacy), target):
        for (failure, first), *others in _split(group, target, settings):
            key = first.kind, first.operator, _NUMBER.sub("", first.explanation) or len(causes), first.caveat
            causes.setdefault(key, []).extend([(failure, replace(first, harm=harm_of(failure, first))), *others])
    findings, notes = [], []
    ranked = sorted(_joined(list(causes.values())), key=lambda cause: (harm_rank(cause[0][1]), -len(cause)))
    for number, ((failure, first), *others) in enumerate(ranked):
        first = with_remedy(first, failure, target, settings)
        first, remarks = with_reproducer(first, failure.problem, settings.repro)
        notes += remarks
        findings += [replace(each, cause=number, harm=first.harm) for each in (first, *(f for _, f in others))]
    return findings, notes


def _joined(causes: list[Cause]) -> list[Cause]:
    """One bug can look like a second in a case or two, whose data are too few or too special to tell."""
    for cause in [cause for cause in causes if len(cause) <= _FEW_CASES]:
        hosts = [other for other in causes if other is not cause and _may_hold(other, cause)]
        if hosts and cause[0][1].explanation:
            fitting = set.intersection(*(misreadings_of(failure.problem) for failure, _ in cause))
            hosts = [other for other in hosts if other[0][1].behaves_as_if in fitting]
        elif any(_size(failure) >= _TINY for failure, _ in cause):
            continue
        if hosts:
            _, first = hosts[0][0]
            for failure, own in cause:
                shared = replace(own, explanation=first.explanation, behaves_as_if=first.behaves_as_if)
                hosts[0].append((failure, shared if own.explanation else own))
            causes = [other for other in causes if other is not cause]
    return causes


def _may_hold(host: Cause, guest: Cause) -> bool:
    """The host is explained, shows in the same way, and needs nothing that the guest's cases lack."""
    (failure, first), (_, other) = host[0], guest[0]
    is_alike = (first.kind, first.operator, first.caveat) == (other.kind, other.operator, other.caveat)
    has_values = bool(first.behaves_as_if and first.mismatch and other.mismatch)
    return is_alike and has_values and all(_traits(failure) <= _traits(each) for each, _ in guest)


def with_remedy(finding: Finding, failure: Failure, target: Target, settings: Settings) -> Finding:
    subject = Subject.of(failure.case.model, Feeds(dict(failure.case.feeds)), settings)
    return find_remedies([failure.problem], target, subject).added_to(finding, failure.problem)


def _grouped(failures: Sequence[Failure], target: Target) -> list[Cause]:
    by_problem = {id(failure.problem): failure for failure in failures}
    groups = group_by_cause([failure.problem for failure in failures], target, explain=True)
    return [[_described(by_problem[id(p)], f) for p, f in zip(*group, strict=True)] for group in groups]


def _described(failure: Failure, finding: Finding) -> tuple[Failure, Finding]:
    output = output_at_fault(failure.problem)
    facts = [type_name(main_type(failure.case)), f"opset {max(failure.case.model.opsets.values())}"]
    facts += [f"output {output}"] * bool(output)
    return failure, replace(finding, attributes=f"{finding.attributes} ({', '.join(facts)})".lstrip())


def _split(group: Cause, target: Target, settings: Settings) -> Iterator[Cause]:
    """Wrong results that nothing explains share a cause only if they have the traits that it turns out to need."""
    while group and group[0][1].kind in ("wrong", "optimizer"):
        (failure, finding), *others = group
        simpler = simplified(failure, target, settings)
        if simpler is not failure or not finding.explanation:  # a search of many cases gives up on the later ones
            [[(_, found)]] = _grouped([simpler], target)
            if finding.explanation in ("", found.explanation):
                failure, finding = simpler, found
        needed = set() if group[0][1].explanation else _traits(failure)
        yield [(failure, finding), *(other for other in others if needed <= _traits(other[0]))]
        group = [other for other in others if not needed <= _traits(other[0])]
    if group:
        yield group


def _traits(failure: Failure) -> set[object]:
    """The attributes that are set, with the values of those that are words, and the output that is wrong.

    A `mode` counts even where it is left to its default, since each mode has a kernel of its own.
    """
    traits: set[object] = {wrong_output(failure)}
    for node in failure.problem.nodes:
        given = {attribute.name: attribute.s for attribute in node.proto.attribute}
        formals = schema.attributes if (schema := schema_in(failure.case, node)) else {}
        usual = {"mode": formals["mode"].default_value.s} if "mode" in formals else {}
        traits.update((usual | given).items())
    return traits


def _intricacy(failure: Failure) -> tuple[object, ...]:
    """Plain cases come first, but not tiny ones, which many explanations fit by chance."""
    attributes = sum(len(node.proto.attribute) for node in failure.problem.nodes)
    return _size(failure) < _TINY, main_type(failure.case) != FLOAT32, attributes, _size(failure)


def _size(failure: Failure) -> int:
    return sum(tensor.size for tensor in tensors_in(list(failure.case.feeds.values())))
