"""How much a fault harms an importer's users. What goes unnoticed in common models harms most."""

from refinterp.conform.limits import main_type, schema_in
from refinterp.conform.trial import Failure
from refinterp.model.dtypes import FLOAT32
from refinterp.results import Finding, Harm

_SLIGHT = 1e-4
"""A relative error that is beyond rounding, yet seldom changes what a model says."""


def harm_of(failure: Failure, finding: Finding) -> Harm | None:
    """The failure has been shrunk, so the fault needs each attribute that it still has. None if it is no fault."""
    judgement = failure.problem.judgement
    if not finding.is_fault:
        return None
    if finding.caveat:
        return "disputed"
    if judgement is None and finding.kind != "wrong":
        return "crash"
    if judgement is not None and judgement.worst.malformed:
        return "shape"
    worst = finding.mismatch.worst if finding.mismatch else None
    is_of_floats = worst is not None and isinstance(worst.expected, float)
    if judgement is not None and is_of_floats and 0 < judgement.worst.relative_error < _SLIGHT:
        return "slight"
    if not _has_usual_type(failure):
        return "types"
    return "attributes" if _has_optional_attributes(failure) else "defaults"


def _has_usual_type(failure: Failure) -> bool:
    """That is float32, or any type for an operator that takes no float32."""
    case = failure.case
    schema = schema_in(case, case.model.nodes[0])
    takes_floats = schema is None or any("tensor(float)" in c.allowed_type_strs for c in schema.type_constraints[:1])
    return main_type(case) == FLOAT32 or not takes_floats


def _has_optional_attributes(failure: Failure) -> bool:
    for node in failure.problem.nodes:
        formals = schema.attributes if (schema := schema_in(failure.case, node)) else {}
        if any(name not in formals or not formals[name].required for name in (a.name for a in node.proto.attribute)):
            return True
    return False
