"""From an operator's failing cases to their causes, each with one case that is shrunk and explained."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from refinterp.checking.optimiser.remedies import find_remedies
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.conform.trial import Failure, try_case
from refinterp.diagnosis.causes import group_by_cause
from refinterp.diagnosis.reproducers.folder import with_reproducer
from refinterp.errors import BadInput
from refinterp.judge.case import Case, with_attribute
from refinterp.model.dtypes import FLOAT32, type_name
from refinterp.model.values import tensors_in
from refinterp.oracle.registry import schema_of
from refinterp.results import Finding
from refinterp.targets.interface import Target
from refinterp.tensors.feeds import Feeds

Cause = list[tuple[Failure, Finding]]
"""The first stands for them all."""


def findings_of(failures: Sequence[Failure], target: Target, settings: Settings) -> tuple[list[Finding], list[str]]:
    """The findings, numbered by cause, and notes."""
    causes: dict[object, Cause] = {}
    for group in _grouped(sorted(failures, key=_intricacy), target):
        for cause in _split(group, target, settings):
            first = cause[0][1]
            key = first.kind, first.operator, first.explanation or len(causes), first.caveat
            causes.setdefault(key, []).extend(cause)
    findings, notes = [], []
    for number, ((failure, first), *others) in enumerate(causes.values()):
        first = _with_remedy(first, failure, target, settings)
        first, remarks = with_reproducer(first, failure.problem, settings.repro)
        notes += remarks
        findings += [replace(finding, cause=number) for finding in (first, *(finding for _, finding in others))]
    return findings, notes


def _with_remedy(finding: Finding, failure: Failure, target: Target, settings: Settings) -> Finding:
    subject = Subject.of(failure.case.model, Feeds(dict(failure.case.feeds)), settings)
    return find_remedies([failure.problem], target, subject).added_to(finding, failure.problem)


def _grouped(failures: Sequence[Failure], target: Target) -> list[Cause]:
    by_problem = {id(failure.problem): failure for failure in failures}
    groups = group_by_cause([failure.problem for failure in failures], target, explain=True)
    return [[_described(by_problem[id(p)], f) for p, f in zip(*group, strict=True)] for group in groups]


def _described(failure: Failure, finding: Finding) -> tuple[Failure, Finding]:
    opset, dtype = max(failure.case.model.opsets.values()), _element_type(failure.case)
    return failure, replace(finding, attributes=f"{finding.attributes} ({type_name(dtype)}, opset {opset})".lstrip())


def _split(group: Cause, target: Target, settings: Settings) -> Iterator[Cause]:
    """Wrong results that nothing explains share a cause only if they have the traits that it turns out to need."""
    while group and group[0][1].kind in ("wrong", "optimizer"):
        (failure, finding), *others = group
        simpler = _simplified(failure, target, settings)
        if simpler is not failure or not finding.explanation:  # a search of many cases gives up on the later ones
            [[(_, found)]] = _grouped([simpler], target)
            if finding.explanation in ("", found.explanation):
                failure, finding = simpler, found
        needed = set() if group[0][1].explanation else _traits(failure)
        yield [(failure, finding), *(other for other in others if needed <= _traits(other[0]))]
        group = [other for other in others if not needed <= _traits(other[0])]
    if group:
        yield group


def _simplified(failure: Failure, target: Target, settings: Settings) -> Failure:
    """Without each optional attribute that the fault doesn't need."""
    for position, node in enumerate(failure.case.model.nodes):
        schema = schema_of(node.domain, node.op_type, failure.case.model.opsets[node.domain])
        for name in [a.name for a in node.proto.attribute if schema and not schema.attributes[a.name].required]:
            case = with_attribute(failure.case, failure.case.model.nodes[position], name, None)
            try:
                again = try_case(case, target, settings).failures if _is_valid(case) else []
            except BadInput:
                continue
            failure = next((other for other in again if _symptom(other) == _symptom(failure)), failure)
    return failure


def _is_valid(case: Case) -> bool:
    try:
        onnx.checker.check_model(case.model.to_proto(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _symptom(failure: Failure) -> tuple[object, ...]:
    problem = failure.problem
    wrong_values = problem.judgement is not None and problem.judgement.worst.mismatch is not None
    return problem.kind, [node.op_type for node in problem.nodes], wrong_values


def _traits(failure: Failure) -> set[str | int]:
    """The names of the attributes that are set, and the position of the output that is wrong."""
    problem = failure.problem
    names = [attribute.name for node in problem.nodes for attribute in node.proto.attribute]
    wrong = problem.judgement.worst.tensor if problem.judgement else None
    return {*names, *(node.outputs.index(wrong) for node in problem.nodes if wrong in node.outputs)}


def _element_type(case: Case) -> np.dtype:
    """That of the first input, passing over a condition."""
    types = [tensor.dtype for tensor in tensors_in([*case.feeds.values(), *case.model.weights.values()])]
    return min(types, key=lambda dtype: dtype.kind == "b", default=FLOAT32)


def _intricacy(failure: Failure) -> tuple[object, ...]:
    """Plain cases come first, but not tiny ones, which many explanations fit by chance."""
    size = sum(tensor.size for tensor in tensors_in(list(failure.case.feeds.values())))
    return size < 8, _element_type(failure.case) != FLOAT32, len(_traits(failure)), size
