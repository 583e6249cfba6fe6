"""No false alarm and no false pass on models that people use."""

import numpy as np
import onnx
import onnxruntime
import pytest

import refinterp
from tests.checking.graphs import found
from tests.judge.recordings import check_tensors, outcome
from tests.planted import check_planted
from tests.real_models import kokoro_inputs, piper_inputs, real_model

pytestmark = pytest.mark.slow

ARITHMETIC = {"Conv", "MatMul", "Gemm", "Softmax", "LayerNormalization", "Erf", "Tanh", "Sqrt", "Relu", "ReduceMean"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["resnet50", "minilm", "distilgpt2"])
def test_float32_models_pass_with_every_node_judged(name, seed):
    [result] = refinterp.check(real_model(name), seed=seed).results
    assert (result.verdict, result.judged) == ("pass", result.total)


def test_resnet_passes_on_unscaled_pixels():
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 3, 224, 224)).astype(np.float32)
    assert refinterp.check(real_model("resnet50"), inputs=pixels).verdict == "pass"


@pytest.mark.parametrize(
    ("name", "inputs", "seed"),
    [
        *(("minilm-int8", None, seed) for seed in range(20)),
        ("minilm-fp16", None, 0),
        ("piper", piper_inputs(), 0),
        ("kokoro", kokoro_inputs(), 0),
    ],
)
def test_chaotic_models_raise_no_false_alarm(name, inputs, seed):
    [result] = refinterp.check(real_model(name), inputs=inputs, seed=seed).results
    assert [finding for finding in result.findings if finding.is_fault] == []
    assert result.judged >= 0.99 * result.total


def arithmetic_nodes(name, op_types=ARITHMETIC):
    return [node.name for node in onnx.load(real_model(name)).graph.node if node.op_type in op_types]


@pytest.mark.parametrize("name", ["resnet50", "minilm", "distilgpt2"])
def test_ten_nodes_that_are_a_thousandth_wrong_are_named(name):
    planted = np.random.default_rng(0).choice(arithmetic_nodes(name), 10, replace=False).tolist()
    result = check_planted(real_model(name), faults={"wrong": planted})
    assert sorted(found(result)) == sorted(("wrong", node) for node in planted)


@pytest.mark.parametrize(("name", "inputs"), [("resnet50", None), ("kokoro", kokoro_inputs())])
def test_a_fault_only_as_shipped_is_shrunk_to_a_few_nodes(name, inputs):
    planted = arithmetic_nodes(name, {"Conv"})[30]
    result = check_planted(real_model(name), inputs, faults={"fused": [planted]})
    [fault] = [finding for finding in result.findings if finding.is_fault]
    assert fault.kind == "optimizer"
    assert planted in fault.nodes
    assert len(fault.nodes) <= 5


def recorded_outputs(name, seed):
    """Two sequences, the second one padded, and onnxruntime's output for them."""
    session = onnxruntime.InferenceSession(real_model(name))
    tokens = {
        "input_ids": np.random.default_rng(seed).integers(1000, 20000, (2, 24)),
        "attention_mask": (np.arange(24) < [[24], [17]]).astype(np.int64),
        "token_type_ids": np.zeros((2, 24), np.int64),
    }
    feeds = {info.name: tokens[info.name] for info in session.get_inputs()}
    return feeds, session.get_outputs()[0].name, session.run(None, feeds)[0]


@pytest.mark.parametrize(("name", "error"), [("minilm", 0.001), ("minilm-fp16", 0.1), ("distilgpt2", 0.001)])
def test_a_recording_of_the_final_outputs_passes_only_if_it_is_right(name, error):
    feeds, output, y = recorded_outputs(name, 0)
    recordings = [y, recorded_outputs(name, 1)[2], 0 * y, y * y.dtype.type(1 + error)]
    results = [check_tensors(real_model(name), feeds, {output: recording}) for recording in recordings]
    assert [outcome(result) for result in results] == ["pass", "fail", "fail", "fail"]


def test_t5_has_two_honest_results_in_float16():
    feeds, output, y = recorded_outputs("t5-encoder-fp16", 0)
    recordings = [y, 0 * y, recorded_outputs("t5-encoder-fp16", 1)[2]]
    results = [check_tensors(real_model("t5-encoder-fp16"), feeds, {output: recording}) for recording in recordings]
    assert [outcome(result) for result in results] == ["pass overflow", "pass overflow waived", "fail overflow"]
