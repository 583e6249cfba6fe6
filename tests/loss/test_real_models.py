"""Real models, lowered by real tools. Each figure is held to onnxruntime, or in float16 to onnx.reference."""

import onnx
import pytest

from scripts.fetch_models import optimised
from tests.loss.models import changing, nodes_of, study
from tests.loss.tools import halved, loss_between, on_onnxruntime, on_reference, quantised, real_inputs
from tests.real_models import real_model

pytestmark = pytest.mark.slow


def loss_of(other, name, run=on_onnxruntime):
    return loss_between(run(other, real_inputs(name)), on_onnxruntime(real_model(name), real_inputs(name)))


def test_t5_in_float16(tmp_path):
    name, path = "t5-encoder", tmp_path / "mixed.onnx"
    result = study(real_model(name), real_inputs(name), to="float16", output=path)
    kept = [node.operator for node in result.precision.nodes if node.is_kept]
    assert result.loss == 1 and len(result.keep) <= 60 and kept.count("MatMul") <= 4
    [overflow] = result.cautions
    assert len(overflow.nodes) > 20 and set(overflow.nodes) <= set(result.keep)
    onnx.checker.check_model(path, full_check=True)
    assert 0.5 < result.loss_after / loss_of(path, name, on_reference) < 2 and result.loss_after < 0.005
    assert loss_of(path, name) < 0.01


def test_t5_in_int8(tmp_path):
    name, path = "t5-encoder", tmp_path / "int8.onnx"
    model, feeds, options = real_model(name), real_inputs(name), {"op_types_to_quantize": ["MatMul"]}
    result = study(model, feeds, against=quantised(model, path, feeds, **options), within=0.1)
    assert len(result.keep) <= 10 and len(result.precision.nodes) == 72 and not (result.findings or result.cautions)
    assert 0.5 < result.loss / loss_of(path, name) < 2
    mild = list(nodes_of(result))[40]
    [tensor] = next(node.output for node in onnx.load(model).graph.node if node.name == mild)
    planted = study(model, feeds, against=changing(path, f"{tensor}_scale", lambda scale: 20 * scale), within=0.1)
    assert planted.keep[0] == next(iter(nodes_of(planted))) == mild
    assert loss_of(quantised(model, path, feeds, **options, nodes_to_exclude=list(result.keep)), name) < 0.12


def test_resnet50_in_int8(tmp_path):
    name, path = "resnet50", tmp_path / "int8.onnx"
    model, feeds = real_model(name), real_inputs(name)
    result = study(model, feeds, against=quantised(model, path, feeds, "QOperator"), within=0.1)
    assert 0.5 < result.loss / loss_of(path, name) < 2 and not result.findings and result.precision.rows == 1
    again = quantised(model, path, feeds, "QOperator", nodes_to_exclude=list(result.keep))
    assert 0.5 < result.loss_after / loss_of(again, name) < 2


def test_minilm_in_float16():
    result = study(real_model("minilm"), real_inputs("minilm"), to="float16")
    assert 0.5 < result.loss / loss_of(halved(onnx.load(real_model("minilm"))), "minilm", on_reference) < 2


def test_minilm_in_int4():
    other = optimised(real_model("minilm"), "int4")
    result = study(real_model("minilm"), real_inputs("minilm"), against=other, within=0.1)
    assert 0.5 < result.loss / loss_of(other, "minilm") < 2
    assert (result.precision.cause, result.findings) == ("weights", ())
