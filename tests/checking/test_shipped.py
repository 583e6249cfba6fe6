"""Steps 2 to 4: the optimiser, repeated runs, and targets that fail."""

import numpy as np
import pytest
from onnx import TensorProto

import refinterp
from refinterp.diagnosis.shrink import shrink
from tests.checking.graphs import found, loop_net, small_net
from tests.models import make_model, node, normal
from tests.planted import check_planted


def test_a_fault_that_exposing_hides_is_shrunk_to_its_nodes():
    assert found(check_planted(*small_net(), faults={"fused": ["conv2"]})) == [("optimizer", "conv2", "tanh")]


def test_a_wrong_node_does_not_end_the_search_for_faults_as_shipped():
    result = check_planted(*small_net(), faults={"wrong": ["logits"], "fused": ["conv1", "tanh"]})
    assert found(result) == [("optimizer", "conv1", "relu"), ("optimizer", "tanh", "add"), ("wrong", "logits")]


def test_a_fault_as_shipped_is_found_behind_a_rounding_node():
    feeds = {"x": normal(32, 32)}
    nodes = [
        node("MatMul", "x, x", "a"),
        node("Round", "a", "rounded"),
        node("MatMul", "rounded, x", "b"),
        node("Sigmoid", "b", "y"),
    ]
    assert found(check_planted(make_model(nodes, feeds), feeds, faults={"fused": ["b"]})) == [("optimizer", "b", "y")]


def test_a_fused_quantised_add_may_round_a_near_tie_either_way():
    """0.1 * a + 0.2 * b over 0.2 lies within rounding of a tie for every odd a."""
    a, b = (grid.astype(np.uint8) for grid in np.meshgrid(range(100), range(100)))
    nodes = [
        node("DequantizeLinear", "a, small, zero", "da"),
        node("DequantizeLinear", "b, large, zero", "db"),
        node("Add", "da, db", "sum"),
        node("QuantizeLinear", "sum, large, zero", "q"),
        node("DequantizeLinear", "q, large, zero", "y"),
    ]
    weights = {"small": np.float32(0.1), "large": np.float32(0.2), "zero": np.uint8(0)}
    model = make_model(nodes, {"a": a, "b": b}, weights=weights)
    assert refinterp.check(model, inputs={"a": a, "b": b}).verdict == "pass"


def between_quantisers(middle, scale, **weights):
    feeds = {"x": np.random.default_rng(0).integers(0, 256, (200, 8), np.uint8)}
    nodes = [node("DequantizeLinear", "x, step", "a"), middle, node("QuantizeLinear", "b, scale", "y")]
    return make_model(nodes, feeds, weights={"step": np.float32(0.01), "scale": np.float32(scale), **weights}), feeds


def test_a_quantised_node_is_shrunk_with_the_nodes_that_quantise_it():
    model, feeds = between_quantisers(node("MatMul", "a, w", "b"), 0.07, w=np.abs(normal(8, 8)))
    assert found(check_planted(model, feeds, faults={"fused": ["b"]})) == [("optimizer", "a", "b", "y")]


@pytest.mark.parametrize(("steps", "findings"), [(256, []), (300.9, [("optimizer", "a", "b", "y")])])
def test_onnxruntimes_fused_softmax_needs_a_whole_number_of_steps(steps, findings):
    """Its kernel multiplies by floor(1 / scale)."""
    model, feeds = between_quantisers(node("Softmax", "a", "b"), 1 / steps)
    assert found(refinterp.check(model, inputs=feeds)) == findings


@pytest.mark.slow
def test_a_dropped_cast_in_an_old_onnxruntime():
    feeds = {"x": np.float32([0.5, -0.25, 0.75, 3])}
    nodes = [
        node("Neg", "x", "before"),
        node("Cast", "before", "to_int", to=TensorProto.INT32),
        node("Cast", "to_int", "to_bool", to=TensorProto.BOOL),
        node("Not", "to_bool", "after"),
    ]
    report = refinterp.check(make_model(nodes, feeds), "onnxruntime@1.20.1", feeds)
    assert found(report) == [("optimizer", "to_int", "to_bool")]
    assert report.findings[0].explanation == "behaves as if the Cast were skipped"
    assert (report.findings[0].remedy, report.findings[0].advice) == (None, "no setting removes the fault")
    assert report.findings[0].passes == ("RemoveDuplicateCastTransformer",)


@pytest.mark.slow
def test_zero_padding_folded_into_a_pool_in_an_old_onnxruntime():
    feeds = {"x": np.abs(normal(1, 2, 5, 5))}
    nodes = [
        node("Neg", "x", "before"),
        node("Pad", "before, pads", "pad"),
        node("MaxPool", "pad", "pool", kernel_shape=[2, 2]),
    ]
    model = make_model(nodes, feeds, weights={"pads": np.int64([0, 0, 1, 1] * 2)}, opset=17)
    report = refinterp.check(model, "onnxruntime@1.20.1", feeds)
    assert found(report) == [("optimizer", "pad", "pool")]
    assert report.findings[0].explanation == "behaves as if constant_value were -inf"
    assert report.findings[0].remedy == 'disabled_optimizers=["Pad_Fusion"]'


def test_state_that_leaks_between_runs_is_nondeterministic():
    assert found(check_planted(*small_net(), faults={"leaks": ["pool"]})) == [("nondeterministic", "pool")]


def test_without_repeats_a_leak_goes_unseen():
    assert check_planted(*small_net(), faults={"leaks": ["pool"]}, repeat=0).verdict == "pass"


def middling_net():
    feeds = {"x": normal(1, 100_000)}
    return make_model([node("Neg", "x", "a"), node("Abs", "a", "b"), node("Sqrt", "b", "y")], feeds), feeds


def test_a_rare_fault_in_a_model_large_enough_for_threads_is_found_by_default():
    assert found(check_planted(*middling_net(), faults={"flakes": ["b"]})) == [("nondeterministic", "b")]


@pytest.mark.parametrize(("repeat", "verdict"), [(3, "pass"), (4, "fail")])
def test_a_given_number_of_repeats_is_exact(repeat, verdict):
    """The seventh run is wrong. One comes before the repeats, and the second look adds two."""
    assert check_planted(*middling_net(), faults={"flakes": ["b"]}, repeat=repeat).verdict == verdict


def test_last_bit_jitter_is_a_note():
    result = check_planted(*small_net(), faults={"jitters": ["conv1"]})
    assert result.verdict == "pass"
    assert any("only by rounding" in note for note in result.notes)


def test_a_wrong_node_after_jitter_is_still_wrong():
    result = check_planted(*small_net(), faults={"jitters": ["conv1"], "wrong": ["conv2"]})
    assert found(result) == [("wrong", "conv2")]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("refuses", "unsupported"), ("segfaults", "crashed"), pytest.param("hangs", "crashed", marks=pytest.mark.slow)],
)
def test_a_node_that_stops_the_target_is_named_and_the_rest_is_judged(fault, kind):
    result = check_planted(
        *small_net(), faults={fault: ["pool"], "wrong": ["tanh"]}, timeout=2 if fault == "hangs" else None
    )
    assert found(result) == [(kind, "pool"), ("wrong", "tanh")]
    assert result.judged == 8


@pytest.mark.slow
def test_a_crash_only_as_shipped_is_shrunk():
    assert found(check_planted(*small_net(), faults={"segfaults_fused": ["conv2"]})) == [("crashed", "conv2", "tanh")]


def test_a_refusal_inside_a_loop_is_named_there():
    result = check_planted(*loop_net(), faults={"refuses": ["squashed"]})
    assert found(result) == [("unsupported", "loop/body/squashed")]


@pytest.mark.parametrize("needed", [{0}, {199}, {3, 4}, {17, 90, 150}])
def test_shrinking_keeps_exactly_what_is_needed(needed):
    assert shrink(range(200), lambda items: needed <= set(items)) == sorted(needed)


def test_a_model_that_is_refused_throughout_for_one_reason_has_one_cause():
    model, feeds = small_net()
    result = check_planted(model, feeds, faults={"refuses": [n.name for n in model.graph.node]})
    assert len(result.findings) == len(model.graph.node) and {finding.cause for finding in result.findings} == {0}


@pytest.mark.parametrize("needed", [{3, 396}, {3, 4, 120, 121, 250, 396}, set(range(5, 400, 60))])
def test_a_lead_is_given_up_only_if_it_needs_nodes_everywhere(needed):
    """A fusion whose nodes lie far apart is still isolated."""
    assert shrink(range(400), lambda items: needed <= set(items), local=True) == sorted(needed)
    asked = []
    shrink(range(400), lambda items: asked.append(items) or len(items) > 390, local=True)
    assert len(asked) < 50
