"""The registry against ONNX's schemas and node tests."""

import inspect

import onnx

import refinterp.oracle.ops  # noqa: F401  (registers the operators)
from refinterp.conform import node_tests
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.registry import OPERATORS, REFUSED

SCHEMAS = {(s.domain, s.name, s.since_version): s for s in onnx.defs.get_all_schemas_with_history()}
STANDARD_DOMAINS = {domain for domain, _, _ in SCHEMAS}
REGISTERED = {
    (domain, name, version): entry
    for (domain, name), versions in OPERATORS.items()
    for version, entry in versions.items()
    if domain in STANDARD_DOMAINS and entry.schema is None  # onnxruntime's own bring their schemas
}
EXPERIMENTAL = {
    "Affine", "ConstantFill", "Crop", "DynamicSlice", "ImageScaler", "MeanVarianceNormalization", "ParametricSoftplus",
    "Scale", "ScaledTanh", "ThresholdedRelu",
}  # fmt: skip
VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic


def test_every_schema_version_is_implemented_or_refused_with_a_reason():
    assert sorted(key for key in SCHEMAS if key not in REGISTERED and not REFUSED.get(key[:2])) == []


def test_nothing_is_both_implemented_and_refused():
    assert not OPERATORS.keys() & REFUSED.keys()


def test_only_the_experimental_operators_have_no_schema():
    assert REGISTERED.keys() - SCHEMAS.keys() == {("", name, 1) for name in EXPERIMENTAL}


def _calls(schema):
    """The inputs and attributes of the smallest node that the schema allows, and of the largest."""
    attributes = {name: a for name, a in schema.attributes.items() if name != "consumed_inputs"}
    always = [name for name, attribute in attributes.items() if attribute.required or attribute.default_value.type]
    most = sum(3 if formal.option == VARIADIC else 1 for formal in schema.inputs)
    return [(schema.min_input, always), (most, list(attributes))]


def test_every_function_accepts_what_its_schema_allows():
    problems = []
    for key in REGISTERED.keys() & SCHEMAS.keys():
        entry = REGISTERED[key]
        for inputs, attributes in _calls(SCHEMAS[key]):
            keywords = dict.fromkeys([*attributes, *["ctx"] * entry.wants_context])
            try:
                inspect.signature(entry.function).bind(*[None] * inputs, **keywords)
            except TypeError as error:
                problems.append(f"{key}: {error}")
    assert sorted(problems) == []


def test_every_node_test_gets_an_allowance():
    """An error in a rule would leave its operator unchecked, though the operator's own tests pass."""
    cases = [case for operator in node_tests.operators() for case in node_tests.cases(operator)]
    errors = [
        str(outcome.error)
        for case in cases
        for outcome in Oracle(case.model, kernels.open_device("cpu")).expect(
            case.model.nodes, case.feeds, case.model.outputs, sample=True
        )
        if outcome.error
    ]
    assert len(cases) > 1500 and errors == []
