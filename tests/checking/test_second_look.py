"""By default the loaded model also runs on other data and sizes, and then on the first inputs again."""

import subprocess
import sys

import numpy as np
import pytest

import refinterp
from refinterp.checking.api import subjects_of
from refinterp.checking.looks.second import plan_second_look
from refinterp.checking.settings import Settings
from refinterp.model.load import load_model
from tests.checking.graphs import found
from tests.models import normal, parse
from tests.planted import check_planted

DYNAMIC = "g (float[batch, 8] x) => (float[batch, 8] y) { squashed = Tanh (x)  y = Neg (squashed) }"


def test_an_honest_target_passes_and_the_report_says_what_was_tried():
    result = check_planted(parse(DYNAMIC), faults={})
    assert (result.verdict, result.cautions) == ("pass", ())
    assert result.tried == ("a second look on other data, with batch = 3",)


def test_a_target_that_gives_its_first_answer_for_ever(tmp_path):
    result = check_planted(parse(DYNAMIC), {"x": normal(1, 8)}, faults={"stale": ["squashed", "y"]}, repro=tmp_path)
    assert {finding.kind for finding in result.findings} == {"nondeterministic"}
    finding = result.findings[0]
    assert finding.trigger == "only after the loaded model has run on other inputs"
    assert subprocess.run([sys.executable, f"{finding.reproducer}/reproduce.py"], check=False).returncode == 1


def test_the_users_own_sets_meet_on_one_loaded_model():
    model = parse("""g (float[1, 4] x, int64[1, 4] attention_mask) => (float[1, 4] y) {
        mask = Cast <to = 1> (attention_mask)  y = Mul (x, mask) }""")
    sets = [{"x": normal(1, 4), "attention_mask": np.array([mask])} for mask in ([1, 1, 1, 1], [1, 1, 0, 0])]
    assert check_planted(model, sets, faults={}).verdict == "pass"
    assert found(check_planted(model, sets, faults={"stale_input": ["mask"]})) == [("nondeterministic", "mask")]


def test_a_first_state_of_zeros_is_varied_too():
    model = parse("g (float[4] x, float[4] state) => (float[4] y) { y = Add (x, state) }")
    result = check_planted(model, {"x": normal(4), "state": np.zeros(4, np.float32)}, faults={"stale_input": ["y"]})
    assert found(result) == [("nondeterministic", "y")]


def test_a_loaded_model_that_refuses_other_data_does_not_pass():
    result = check_planted(parse(DYNAMIC), {"x": normal(1, 8)}, faults={"tired": ["y"]})
    assert found(result) == [("unsupported",)] and "which a newly loaded one takes" in result.findings[0].message


def test_a_fault_that_needs_a_batch():
    result = check_planted(parse(DYNAMIC), faults={"when": {"y": "batched"}})
    assert found(result) == [("wrong", "y")]
    assert result.findings[0].trigger == "when batch is 3, and also when batch is 4"
    assert result.findings[0].input_sets == ("the second look",)


def test_a_shape_that_was_chosen_stays():
    result = check_planted(parse(DYNAMIC), faults={"when": {"y": "batched"}}, shapes={"x": (1, 8)})
    assert result.verdict == "pass"


def test_a_fault_that_needs_padding():
    model = parse("""g (float[1, 8] x, int64[1, 8] attention_mask) => (float[1, 8] y) {
        mask = Cast <to = 1> (attention_mask)  y = Mul (x, mask) }""")
    result = check_planted(model, faults={"when": {"y": "has_zero"}})
    assert found(result) == [("wrong", "y")]
    assert result.findings[0].trigger == "only for padding in attention_mask"


def test_an_axis_that_is_dynamic_only_in_name_is_a_caution():
    model = parse("g (float[batch, 8] x) => (float[2, 4] y) { y = Reshape (x, shape) }", shape=np.int64([2, 4]))
    [result] = refinterp.check(model).results
    assert result.verdict == "pass"
    [caution] = result.cautions
    assert (caution.kind, caution.nodes) == ("unreached", ("y",))
    assert "declares batch dynamic" in caution.message


@pytest.mark.parametrize(("below", "expected"), [(0.65, 1), (0.999, 10**5)])
def test_data_that_blows_the_sizes_up_is_taken_only_if_no_other_is_found(below, expected):
    text = """g (float[1] x) => (float[n] y) {
        low = Less (x, below)  size = Where (low, many, one)  y = Expand (x, size) }"""
    model = parse(text, below=np.float32([below]), many=np.int64([10**5]), one=np.int64([1]))
    [subject] = subjects_of(load_model(model), np.float32([1]), Settings())
    plans = [plan_second_look(subject, [], Settings(seed=seed)) for seed in range(8)]
    assert [plan.subjects[0].survey.outputs["y"].data.size for plan in plans] == [expected] * 8
