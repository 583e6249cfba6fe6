import pytest

import refinterp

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


@pytest.mark.parametrize(
    ("name", "operation"), [("writes_file", "WriteFile"), ("writes_checkpoint", "SaveV2"), ("py_func.pb", "PyFunc")]
)
def test_a_graph_that_runs_code_or_touches_files_is_refused(awkward, name, operation):
    with pytest.raises(refinterp.BadInput, match=f"the operation {operation}.*--allow-code"):
        refinterp.check(awkward(name))
    assert not list(awkward(".").glob("written*"))


def test_an_operation_that_the_exporter_lacks_is_unchecked_and_the_rest_is_judged(awkward):
    [result] = refinterp.check(awkward("lgamma")).results
    assert [(finding.kind, finding.operator) for finding in result.findings] == [("unchecked", "Lgamma")]
    assert (result.verdict, result.judged) == ("incomplete", result.total - 1)


def test_an_input_of_unknown_rank_takes_the_given_shape(awkward):
    assert refinterp.check(awkward("unshaped.pb"), shapes={"x": (2, 3)}).verdict == "pass"
