"""`--search` finds faults that ordinary inputs don't show, and says what it takes."""

import re

import numpy as np
import pytest

import refinterp
from refinterp.checking.api import subjects_of
from refinterp.checking.examination import examine, runner_for
from refinterp.checking.looks import trials
from refinterp.checking.looks.ranges import is_out_of_range
from refinterp.checking.settings import Settings
from refinterp.model.load import load_model
from refinterp.targets import open_target
from tests.checking.graphs import found
from tests.models import make_model, node, normal, parse
from tests.planted import TARGET, check_planted

MODEL = "g (float[2, q_len] x) => (float[2, q_len] y) { negated = Neg (x)  y = Tanh (negated) }"


@pytest.mark.parametrize(
    ("condition", "trigger"), [("last_is_1", "only when q_len is 1"), ("large", "for .* in x, and also for .* in x")]
)
def test_the_trigger_is_named_and_kept_in_the_reproducer(tmp_path, condition, trigger):
    faults = {"when": {"y": condition}}
    assert check_planted(parse(MODEL), faults=faults).verdict == "pass"
    result = check_planted(parse(MODEL), faults=faults, search=20, repro=tmp_path)
    assert found(result) == [("wrong", "y")]
    [finding] = result.findings
    assert re.fullmatch(trigger, finding.trigger)
    again = check_planted(parse(MODEL), f"{finding.reproducer}/inputs.npz", faults=faults)
    assert found(again) == [("wrong", "y")]


def test_the_search_is_seeded():
    faults = {"when": {"y": "large"}}
    first, second = (check_planted(parse(MODEL), faults=faults, search=20, seed=5) for _ in range(2))
    assert first.findings == second.findings != ()


def test_a_node_is_also_tried_alone_on_values_that_the_model_never_gives_it():
    model = parse("g (float[2, 8] x) => (float[2, 8] y) { squashed = Tanh (x)  y = Neg (squashed) }")
    [finding] = check_planted(model, faults={"when": {"y": "large"}}, search=20).findings
    assert finding.nodes == ("y",)
    assert finding.trigger.endswith("with the node run alone")


def test_a_selection_that_keeps_nothing_is_called_an_empty_input():
    model = parse(
        """g (float[n] x) => (float[1] y) {
        above = Greater (x, zero)  kept = Compress <axis = 0> (x, above)  y = ReduceSum (kept) }""",
        zero=np.float32(0),
    )
    result = check_planted(model, {"x": np.abs(normal(8))}, faults={"when": {"y": "empty"}}, search=20)
    assert found(result) == [("wrong", "y")]
    assert result.findings[0].trigger.startswith("only for an empty input")


def test_inputs_that_the_model_rejects_are_no_findings():
    model = parse("g (float[n] x) => (float y) { y = Gather (x, at) }", at=np.int64(5))
    [result] = refinterp.check(model, search=20).results
    assert result.verdict == "pass"
    assert "of which the model rejects" in result.tried[-1]


def test_a_set_that_would_fill_the_memory_is_left_out_and_counted_and_hides_no_other_fault(monkeypatch):
    """The largest value is the number of rows, as a duration is the number of samples."""
    body = """
        sizes = Abs (x)  top = ReduceMax (sizes)  capped = Clip (top, one, most)  rows = Cast <to = 7> (capped)
        shape = Concat <axis = 0> (rows, column)  tiled = Expand (x, shape)  y = Tanh (tiled)
    """
    weights = {"one": np.float32(1), "most": np.float32(1000), "column": np.int64([1])}
    model = parse(f"g (float[n] x) => (float[rows, n] y) {{ {body} }}", **weights)
    assert found(check_planted(model, faults={"when": {"y": "large"}}, search=20)) == [("wrong", "y")]
    monkeypatch.setattr(trials, "_MOST_BYTES", 1 << 12)
    result = check_planted(model, faults={"when": {"y": "last_is_1"}}, search=20)
    assert found(result) == [("wrong", "y")]
    compared = refinterp.compare(model, model, search=20).results[0]
    assert all(re.search(r"[1-9]\d* would be too large to run", each.tried[-1]) for each in (result, compared))


def test_an_overflow_that_the_definition_makes_is_forgiven_but_no_fault_behind_it():
    model = parse("g (float[4, 64] a, float[64, 4] b) => (float[4, 4] y) { y = MatMul (a, b) }")
    assert check_planted(model, faults={}, search=16).verdict == "pass"
    assert found(check_planted(model, faults={"when": {"y": "large"}}, search=16)) == [("wrong", "y")]


def test_a_square_that_overflows_in_a_vendors_normalisation_is_forgiven_but_no_fault_behind_it():
    feeds = {"x": normal(4, 64), "g": normal(64) + 2}
    model = make_model([node("SimplifiedLayerNormalization", "x,g", "y")], feeds, opset=17)
    assert check_planted(model, feeds, faults={}, search=28).verdict == "pass"
    assert found(check_planted(model, feeds, faults={"when": {"y": "large"}}, search=28)) == [("wrong", "y")]
    for large, is_forgiven in (1e20, True), (1e17, False):
        [subject] = subjects_of(load_model(model), feeds | {"x": feeds["x"] * np.float32(large)}, Settings())
        with open_target(TARGET, options={"faults": '{"wrong": ["y"], "factor": 2.0}'}) as target:
            [problem] = examine(subject, runner_for(subject, target), 0).problems
        assert is_out_of_range(problem) == is_forgiven


def test_an_overflow_that_only_the_target_makes_is_found():
    """The spec's Softmax is finite for any finite input. One that doesn't subtract the maximum is not."""
    model = parse("g (float[4, 8] x) => (float[4, 8] y) { y = Softmax (x) }")
    assert refinterp.check(model, "backend:tests.judge.backend").verdict == "pass"
    [result] = refinterp.check(model, "backend:tests.judge.backend", search=16).results
    assert found(result) == [("wrong", "y")]


def test_a_given_flag_is_flipped():
    model = parse("g (float[4] x, bool flag) => (float[4] y) { scale = Cast <to = 1> (flag)  y = Mul (x, scale) }")
    feeds = {"x": np.float32([1, 2, 3, 4]), "flag": np.array(True)}
    [finding] = check_planted(model, feeds, faults={"when": {"y": "has_zero"}}, search=12).findings
    assert finding.trigger == "only for the opposite in flag"
