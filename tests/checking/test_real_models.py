"""No false alarm and no false pass on models that people use."""

import numpy as np
import onnx
import pytest

import refinterp
from tests.checking.graphs import found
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
