"""Bodies are judged whether or not the node around them looks right."""

import numpy as np
import onnx.parser
import pytest

import refinterp
from tests.checking.graphs import found
from tests.models import normal, parse
from tests.planted import check_planted

BRANCHES = """g (float[2, 4] x) => (float[2, 4] y) { y = If (flag) <
    then_branch = yes () => (float[2, 4] taken) { taken = Neg (x) },
    else_branch = no () => (float[2, 4] other) { other = Abs (x) }> }"""

FORGETFUL = """g (T[2, 4] x) => (T[2, 4] y) { y = Loop (trips, yes, x) <
    body = step (int64 i, bool go, T[2, 4] state) => (bool again, T[2, 4] next) {
        again = Identity (go)  rest = Sub (state, x)  lifted = Add (rest, tenth)
        scaled = Mul (lifted, tenth)  next = Add (scaled, x) }> }"""
"""An early error has died away by the last iteration."""


def forgetful(dtype=np.float32):
    text = FORGETFUL.replace("T[", "float16[" if dtype is np.float16 else "float[")
    return parse(text, trips=np.int64(20), yes=np.True_, tenth=dtype(0.1))


def test_a_fault_in_one_iteration_that_the_result_does_not_show():
    result = check_planted(forgetful(), faults={"when": {"scaled": "third_iteration"}})
    assert found(result) == [("wrong", "y/body/scaled")]
    assert result.findings[0].trigger == "first in iteration 3"


@pytest.mark.parametrize(
    ("faults", "blamed"),
    [
        ({"unit_axis": ["scaled:all"]}, []),
        ({"unit_axis": ["scaled:all"], "when": {"scaled": "third_iteration"}}, [("wrong", "y/body/scaled")]),
        ({"unit_axis": ["scaled:all", "y"]}, [("wrong", "y")]),
    ],
    ids=["alone", "with a fault in one iteration", "in the loop's own output too"],
)
def test_an_axis_of_length_1_from_stacking_iterations_is_forgiven_but_no_fault_behind_it(faults, blamed):
    assert found(check_planted(forgetful(), faults=faults)) == blamed


@pytest.mark.parametrize("factor", [1, 1.01])
def test_float32_between_half_float_iterations_is_forgiven_but_no_fault_behind_it(factor):
    """`rest` cancels, so the digits of `state` that float16 lacks show in it."""
    faults = {"wide": ["scaled"], "wrong": ["rest"], "factor": factor, "type": "float16"}
    result = check_planted(forgetful(np.float16), faults=faults)
    assert found(result) == ([] if factor == 1 else [("wrong", "y/body/rest")])


def test_a_half_float_fault_in_one_iteration():
    result = check_planted(forgetful(np.float16), faults={"wide": ["scaled"], "when": {"scaled": "third_iteration"}})
    assert found(result) == [("wrong", "y/body/scaled")]


def test_a_scan_whose_fault_never_reaches_its_result():
    model = parse(
        """g (float[4] start, float[5, 4] rows) => (float[4] y) { y = Scan <num_scan_inputs = 1,
        body = step (float[4] state, float[4] row) => (float[4] next) {
            size = Abs (row)  sign = Sign (size)  next = Add (state, sign) }> (start, rows) }"""
    )
    assert check_planted(model, faults={}).verdict == "pass"
    assert found(check_planted(model, faults={"wrong": ["size"]})) == [("wrong", "y/body/size")]


def test_a_branch_that_no_input_takes_is_tried_alone():
    model = parse(BRANCHES, flag=np.True_)
    honest = check_planted(model, faults={})
    assert (honest.verdict, honest.cautions) == ("pass", ())
    result = check_planted(model, faults={"wrong": ["other"]})
    assert found(result) == [("wrong", "y/else_branch/other")]
    assert "no input reached" in result.findings[0].trigger


def test_a_branch_that_can_not_run_on_the_values_at_hand_is_unreached():
    text = BRANCHES.replace("Abs (x)", "Reshape (x, shape)").replace("float[2, 4] other", "float[a, b] other")
    [result] = refinterp.check(parse(text, flag=np.True_, shape=np.int64([3, 3]))).results
    assert result.verdict == "pass"
    assert [(caution.kind, caution.nodes) for caution in result.cautions] == [("unreached", ("y/else_branch",))]


def test_a_recording_leaves_the_other_branch_unreached(tmp_path):
    np.savez(tmp_path / "run.npz", x=(x := normal(2, 4)), y=-x)
    [result] = refinterp.check(parse(BRANCHES, flag=np.True_), f"recorded:{tmp_path / 'run.npz'}").results
    assert [(caution.kind, caution.nodes) for caution in result.cautions] == [("unreached", ("y/else_branch",))]


def test_a_branch_within_nested_functions_is_not_passed_over():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[4] x, bool c) => (float[4] y) { [call] y = local.Outer (x, c) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]> Outer (x, c) => (y) { [inner] y = local.Inner (x, c) }
        <domain: "local", opset_import: ["" : 18]> Inner (x, c) => (y) { [choice] y = If (c) <
            then_branch = t () => (float[4] a) { [taken] a = Tanh (x) },
            else_branch = e () => (float[4] b) { [untaken] b = Sin (x) }> }""")
    feeds = {"x": np.float32([1, 2, 3, 4]), "c": np.array(True)}
    assert check_planted(model, feeds, faults={}).verdict == "pass"
    result = check_planted(model, feeds, faults={"wrong": ["untaken"]})
    assert found(result) == [("wrong", "call/Outer/inner/Inner/choice/else_branch/untaken")]
