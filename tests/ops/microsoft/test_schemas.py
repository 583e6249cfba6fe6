"""The schemas that are read from the operators' signatures, against those in onnxruntime's wheel."""

import subprocess
import sys

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import refinterp.oracle.ops  # noqa: F401  (registers the operators)
from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.oracle.registry import OPERATORS
from tests.models import normal
from tests.ops.microsoft.nodes import vendor_result

THEIRS = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
OURS = {key: entry.schema for key, versions in OPERATORS.items() for entry in versions.values() if entry.schema}


@pytest.mark.parametrize("key", OURS, ids=".".join)
def test_attributes_have_onnxruntimes_names_types_and_defaults(key):
    ours, theirs = OURS[key].attributes, THEIRS[key].attributes
    assert {name: int(a.type) for name, a in ours.items()} == {name: int(a.type) for name, a in theirs.items()}
    for name, attribute in theirs.items():
        default = onnx.AttributeProto.FromString(attribute._default_value)
        assert attribute.required or not ours[name].required, name
        if default.type and onnx.helper.get_attribute_value(default) not in ([], b""):
            assert ours[name].default_value == default


@pytest.mark.parametrize("key", OURS, ids=".".join)
def test_inputs_and_outputs_are_as_many_as_onnxruntimes(key):
    ours, theirs = OURS[key], THEIRS[key]
    assert (ours.max_input, ours.max_output) == (theirs.max_input, theirs.max_output)


def test_the_oracle_does_not_import_onnxruntime():
    script = "import sys, refinterp.oracle.interpreter; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("inputs", "options", "unknown"),
    [(1, {"beta": 2.0}, "attribute 'beta'"), (2, {}, "input 1"), (1, {"outputs": 2}, "output 1")],
)
def test_what_a_later_release_may_add_is_refused_and_not_called_invalid(inputs, options, unknown):
    with pytest.raises(UnsupportedOperator, match=f"does not know the {unknown} of QuickGelu"):
        vendor_result("QuickGelu", *[normal(3)] * inputs, **options)


def test_a_missing_input_and_a_mistyped_attribute_are_invalid():
    with pytest.raises(InvalidNode, match="needs 2"):
        vendor_result("BiasGelu", normal(3))
    with pytest.raises(InvalidNode, match="must be of type FLOAT"):
        vendor_result("QuickGelu", normal(3), alpha="much")


def test_a_users_own_definition_wins_even_before_the_oracle_is_loaded():
    script = """
import refinterp
refinterp.register_operator("com.microsoft", "QuickGelu", lambda x, y, *, beta: x * y + beta)
from tests.ops.microsoft.nodes import vendor_result
print(vendor_result("QuickGelu", [2.0], [3.0], beta=0.5))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[6.5]\n"


def test_a_file_in_one_processors_layout_is_told_to_be_saved_at_extended():
    with pytest.raises(UnsupportedOperator, match="save it at the level `extended`"):
        vendor_result("ReorderInput", normal(1, 8, 2, 2), domain="com.microsoft.nchwc")
