"""Strips a failing case of the attributes that its fault doesn't need, without slipping to another fault."""

from dataclasses import dataclass
from functools import cached_property

import onnx

from refinterp.checking.settings import Settings
from refinterp.conform.limits import schema_in
from refinterp.conform.trial import Failure, try_case
from refinterp.diagnosis.explain import Explainer
from refinterp.errors import BadInput
from refinterp.judge.case import Case, with_attribute
from refinterp.model.values import identical
from refinterp.targets.interface import Target

_ALIKE = 16
"""Errors within this factor of each other may come from one fault."""


def simplified(failure: Failure, target: Target, settings: Settings) -> Failure:
    original = current = _Fault(failure, target)
    for position, node in enumerate(failure.case.model.nodes):
        schema = schema_in(failure.case, node)
        for attribute in [a for a in node.proto.attribute if schema and not schema.attributes[a.name].required]:
            old = current.failure.case
            case = with_attribute(old, old.model.nodes[position], attribute.name, None)
            try:
                again = try_case(case, target, settings).failures if _is_valid(case) else []
            except BadInput:
                continue
            faults = (_Fault(other, target) for other in again)
            current = next((fault for fault in faults if _is_same(fault, current, original, attribute)), current)
    return current.failure


def wrong_output(failure: Failure) -> int | None:
    """Its position among the outputs of its node."""
    judgement = failure.problem.judgement
    if judgement is None or judgement.worst.tensor not in judgement.node.outputs:
        return None
    return judgement.node.outputs.index(judgement.worst.tensor)


@dataclass(frozen=True)
class _Fault:
    failure: Failure
    target: Target

    @cached_property
    def explanation(self) -> str:
        return Explainer(self.target).explain(self.failure.problem).text

    @property
    def symptom(self) -> tuple[object, ...]:
        problem = self.failure.problem
        has_wrong_values = problem.judgement is not None and problem.judgement.worst.mismatch is not None
        return problem.kind, [node.op_type for node in problem.nodes], has_wrong_values, wrong_output(self.failure)

    @property
    def error(self) -> float:
        judgement = self.failure.problem.judgement
        return judgement.worst.relative_error if judgement else 0.0

    def gives_what(self, other: "_Fault") -> bool:
        """The target's result is the same in both, and as far off."""
        mine, theirs = self.failure.problem, other.failure.problem
        name = mine.judgement.worst.tensor if mine.judgement else ""
        is_same = name in mine.trace and name in theirs.trace and identical(mine.trace[name], theirs.trace[name])
        return is_same and (self.error == other.error or self.error != self.error)


def _is_same(new: _Fault, last: _Fault, original: _Fault, dropped: onnx.AttributeProto) -> bool:
    """An attribute that is a word, such as `mode`, picks another algorithm, which may well have a fault of its own."""
    if new.symptom != last.symptom:
        return False
    if new.gives_what(last):
        return True
    if new.explanation or original.explanation:
        return new.explanation == original.explanation
    is_far = new.error > _ALIKE * original.error or original.error > _ALIKE * new.error
    return dropped.type not in (dropped.STRING, dropped.STRINGS) and not is_far


def _is_valid(case: Case) -> bool:
    try:
        onnx.checker.check_model(case.model.to_proto(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
