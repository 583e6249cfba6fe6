from pathlib import Path

import numpy as np
import pytest

import refinterp
from tests.native.conftest import reproduce, statuses

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["saved_model", "frozen.pb"])
def test_converts_and_passes(example, name):
    native, converted = refinterp.check(
        example(name), ["tensorflow", "onnxruntime"], shapes={"image": (2, 16, 16, 3)}
    ).results
    assert (native.verdict, native.unit, converted.verdict) == ("pass", "layer", "pass")
    operations = {"Conv2D", "BiasAdd", "Relu", "MaxPool", "Mean", "MatMul", "Softmax", "ArgMax", "Identity"}
    assert {score.operator for score in native.scores} == operations


def test_a_loop_that_keeps_only_its_last_step_passes(awkward):
    assert refinterp.check(awkward("exported_lstm")).verdict == "pass"


def test_operations_that_the_exporter_lacks_are_unchecked_and_the_rest_is_judged(awkward):
    [result] = refinterp.check(awkward("lgamma_and_table")).results
    found = [(finding.kind, finding.operator) for finding in result.findings]
    assert sorted(found) == [("unchecked", "Lgamma"), ("unchecked", "LookupTableFindV2")]
    assert (result.verdict, result.judged) == ("incomplete", result.total - 2)


@pytest.fixture(scope="module")
def faulty(awkward, tmp_path_factory):
    """The graph's input has no rank. tf2onnx makes its FloorDiv a Div, and its CheckNumerics meets log(-2)."""
    inputs = {"x": np.array([[-4, 7, 9]], np.float32)}
    return refinterp.check(awkward("faulty.pb"), inputs=inputs, repro=tmp_path_factory.mktemp("repro")).results[0]


def test_the_operations_around_a_refused_one_are_judged(faulty):
    right = dict.fromkeys(["whole", "real", "log", "last"], "right")
    assert statuses(faulty) == right | {"divide": "conversion", "check": "unsupported"}
    assert "Tensor had NaN values" in faulty.findings[1].message


def test_the_reproducer_shows_the_fault(faulty):
    assert Path(faulty.findings[0].reproducer, "part.pb").exists()
    status, output = reproduce(faulty.findings[0], "tensorflow")
    assert (status, "at [0, 0]: got -2, expected -1" in output) == (1, True)
