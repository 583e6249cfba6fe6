"""Step 1: each node is judged on the target's own inputs to it."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import refinterp
from tests.checking.graphs import found, loop_net, small_net
from tests.models import make_model, node, normal, single_node
from tests.planted import check_planted


@pytest.mark.parametrize("target", ["onnxruntime", "onnx-reference"])
def test_a_right_target_passes_with_every_node_judged(target):
    model, feeds = small_net()
    [result] = refinterp.check(model, [target], feeds).results
    assert (result.verdict, result.judged, result.total) == ("pass", 9, 9)


def test_every_wrong_node_is_named_and_errors_do_not_spread():
    result = check_planted(*small_net(), faults={"wrong": ["conv1", "tanh", "probabilities"]})
    assert found(result) == [("wrong", "conv1"), ("wrong", "tanh"), ("wrong", "probabilities")]
    assert result.verdict == "fail"


def test_exposing_in_batches_finds_the_same_nodes(monkeypatch):
    monkeypatch.setenv("REFINTERP_TRACE_BYTES", "5000")
    result = check_planted(*small_net(), faults={"wrong": ["pool", "logits"]})
    assert found(result) == [("wrong", "pool"), ("wrong", "logits")]
    assert result.judged == 9


def test_cancellation_is_rounding_and_not_a_fault():
    a = normal(8, 512) * 1000
    a = np.concatenate([a, -a + normal(8, 512, seed=1) * 10], axis=1)
    model, feeds = single_node("MatMul", a, np.tile(normal(512, 8), (2, 1)))
    assert refinterp.check(model, inputs=feeds).verdict == "pass"


def test_a_result_that_zeros_would_match_is_unchecked():
    model, feeds = single_node("ReduceSum", np.float32([1e8, 1, -1e8]))
    report = refinterp.check(model, inputs=feeds)
    assert found(report) == [("unchecked", "node")]
    assert report.exit_status == 3


def test_a_chaotic_recurrence_passes():
    weights = normal(1, 96, 8), normal(1, 96, 32) * 1.5
    model, feeds = single_node("GRU", normal(150, 2, 8), *weights, hidden_size=32, outputs=2)
    assert refinterp.check(model, inputs=feeds).verdict == "pass"


def test_the_reference_softmax_before_opset_13_is_named_and_explained():
    model, feeds = single_node("Softmax", normal(2, 3, 4), opset=11, axis=1)
    [finding] = refinterp.check(model, "onnx-reference", feeds).findings
    assert (finding.kind, finding.explanation) == ("wrong", "behaves as if the model had opset 13")


def test_a_wrong_shape_is_a_fault():
    attributes = {"kernel_shape": [2, 2], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}
    model, feeds = single_node("MaxPool", normal(1, 2, 6, 6), **attributes)
    [finding] = refinterp.check(model, inputs=feeds).findings
    assert finding.kind == "wrong"
    assert "expected shape [1, 2, 6, 6]" in finding.message


def test_float16_kept_wider_between_nodes_passes():
    feeds = {"x": normal(64, 64, dtype=np.float16)}
    nodes = [node("MatMul", "x, x", "a"), node("Sub", "a, near", "b"), node("Mul", "b, b", "c")]
    near = (feeds["x"].astype(np.float32) @ feeds["x"].astype(np.float32) * 0.95).astype(np.float16)
    report = refinterp.check(make_model(nodes, feeds, weights={"near": near}), inputs=feeds)
    assert report.verdict == "pass"
    assert [caution.kind for caution in report.cautions if "b" in caution.nodes] == ["waived"]


def test_a_node_that_only_the_target_knows_is_unchecked_and_the_rest_is_judged():
    feeds = {"x": normal(4, 4)}
    nodes = [node("Neg", "x", "a"), node("Inverse", "a", "custom", domain="com.microsoft"), node("Exp", "custom", "y")]
    result = check_planted(make_model(nodes, feeds, domains={"com.microsoft": 1}), feeds, faults={"wrong": ["y"]})
    assert found(result) == [("unchecked", "custom"), ("wrong", "y")]
    assert result.judged == 2


def test_a_node_that_neither_side_knows_is_unchecked_and_the_rest_is_judged():
    feeds = {"x": normal(4, 4)}
    nodes = [node("Neg", "x", "a"), node("Mystery", "a", "custom", domain="example"), node("Exp", "custom", "y")]
    [result] = refinterp.check(make_model(nodes, feeds, domains={"example": 1}), inputs=feeds).results
    assert found(result) == [("unchecked", "custom")]
    assert (result.verdict, result.judged) == ("incomplete", 2)


def test_a_right_loop_passes():
    model, feeds = loop_net()
    assert refinterp.check(model, inputs=feeds).verdict == "pass"


def test_a_fault_inside_a_loop_is_named_there():
    assert found(check_planted(*loop_net(), faults={"wrong": ["squashed"]})) == [("wrong", "loop/body/squashed")]


def test_a_loop_whose_body_is_right_is_named_itself():
    assert found(check_planted(*loop_net(), faults={"wrong": ["loop"]})) == [("wrong", "loop")]


def test_a_fault_inside_a_branch_is_named_there():
    def branch(op_type, name):
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [3])
        return helper.make_graph([node(op_type, "x", name)], name, [], [result])

    feeds = {"x": normal(3), "flag": np.array(False)}
    choice = node("If", "flag", "choice", then_branch=branch("Sin", "sine"), else_branch=branch("Exp", "power"))
    result = check_planted(make_model([choice], feeds), feeds, faults={"wrong": ["sine", "power"]})
    assert found(result) == [("wrong", "choice/else_branch/power"), ("wrong", "choice/then_branch/sine")]


def test_random_nodes_are_judged_by_distribution_and_are_not_nondeterministic():
    feeds = {"x": normal(64, 64)}
    model = make_model([node("RandomNormalLike", "x", "noise"), node("Add", "x, noise", "y")], feeds)
    assert refinterp.check(model, inputs=feeds).verdict == "pass"
    result = check_planted(model, feeds, faults={"wrong": ["noise"], "factor": 2})
    assert found(result) == [("wrong", "noise")]


def test_inputs_that_break_the_model_are_bad_input_and_blame_no_target():
    model, feeds = single_node("Gather", normal(4), np.array([4]))
    with pytest.raises(refinterp.BadInput, match="Gather node 'node'"):
        refinterp.check(model, inputs=feeds)
