"""`--against`, on models from onnxruntime's own tools. Losses are held to what onnxruntime then computes."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper

import refinterp
from tests.loss.models import (
    FEEDS,
    cautions_of,
    changing,
    convolutions,
    layers,
    nodes_of,
    overflowing,
    scrambled,
    study,
    weight,
)
from tests.loss.tools import halved, loss_between, on_onnxruntime, on_reference, quantised
from tests.models import normal, parse

FORMS = ["QDQ", "QOperator", "dynamic"]


def measured(other, model, feeds=FEEDS):
    return loss_between(on_onnxruntime(other, feeds), on_onnxruntime(model, feeds))


def with_outlier(seed):
    """One weight takes up the range. The layer before gives it only zeros."""
    w = weight(seed)
    w[0, 0] = 25
    return w


@pytest.fixture
def path(tmp_path):
    return tmp_path / "other.onnx"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [lambda: (layers(), FEEDS), convolutions], ids=["layers", "convolutions"])
def test_the_list_gives_the_promised_loss_when_the_tool_runs_again(form, make, path):
    model, feeds = make()
    loss = measured(quantised(model, path, feeds, form), model, feeds)
    result = study(model, feeds, against=path, within=0.6 * loss)
    assert result.loss == pytest.approx(loss, rel=0.05)
    assert (result.verdict, result.findings) == ("fail", ())
    renamed = re.findall(r"exclude (\w+) as (\w+)", "".join(result.notes))
    assert len(result.notes) == len(renamed) == (form == "dynamic" and "logits" in result.keep)
    excluded = [dict(renamed).get(name, name) for name in result.keep]
    assert len(result.keep) > 0 and result.loss_after <= 0.6 * loss
    again = measured(quantised(model, path, feeds, form, nodes_to_exclude=excluded), model, feeds)
    assert again == pytest.approx(result.loss_after, rel=0.25, abs=0.05 * loss)


@pytest.mark.parametrize("form", FORMS)
def test_a_model_within_the_limit_passes_with_nothing_kept(form, path):
    result = study(layers(), against=quantised(layers(), path, FEEDS, form), within=0.2)
    assert (result.verdict, result.keep, result.loss_after) == ("pass", (), result.loss)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rename", [str, scrambled], ids=["named", "scrambled"])
def test_coarse_weights(form, rename, path):
    w1 = weight(1)
    w1[:, 0] = 0
    model = layers(w1=w1, w2=with_outlier(2))
    result = study(model, against=rename(quantised(model, path, FEEDS, form)), within=0.1)
    node = nodes_of(result)["m2"]
    assert (result.keep, result.precision.cause, result.findings) == (("m2",), "weights", ())
    assert node.weights > 5 * max(node.activations, node.clipping)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_clipping(form, path):
    calibration = {"x": FEEDS["x"] / 4}
    result = study(layers(1), against=quantised(layers(1), path, calibration, form))
    node = nodes_of(result)["m0"]
    assert result.precision.cause == "clipping" and node.clipping > 10 * max(node.weights, node.activations)


@pytest.mark.parametrize("form", FORMS)
def test_coarse_activations(form, path):
    w0, x = weight(0), FEEDS["x"].copy()
    w0[0], x[0, 0] = 0, 200
    result = study(model := layers(1, w0=w0), {"x": x}, against=quantised(model, path, {"x": x}, form))
    node = nodes_of(result)["m0"]
    assert result.precision.cause == "activations" and node.activations > 10 * max(node.weights, node.clipping)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("layer", range(5))
def test_an_activations_scale_that_is_20_times_too_large(form, layer, path):
    other = changing(quantised(layers(), path, FEEDS, form), f"m{layer}_scale", lambda scale: 20 * scale)
    result = study(layers(), against=other, within=0.08)
    assert result.keep[0] == next(iter(nodes_of(result))) == f"m{layer}" and not result.findings
    assert ("imprecise", f"m{layer}") in cautions_of(result)


def test_a_mistaken_scale_comes_before_a_node_that_loses_more(path):
    w1 = weight(1)
    w1[:, 0] = 0
    model = layers(w1=w1, w2=with_outlier(2))
    other = changing(quantised(model, path, FEEDS), "w4_scale", lambda scale: 20 * scale)
    other = changing(other, "w4_quantized", lambda codes: np.rint(codes / 20))
    result = study(model, against=other, within=0.25)
    first, second, *_ = nodes_of(result).values()
    assert (first.name, second.name, result.keep[0], result.findings) == (
        "m4",
        "m2",
        "m4",
        (),
    ) and first.loss < second.loss


def test_scales_that_are_all_wide_are_no_mistake(path):
    model = parse("g (float[N,32] x) => (float[N,32] y) { m = MatMul(x, w)  y = MatMul(m, w) }", w=weight(0))
    result = study(model, against=quantised(model, path, {"x": 20 * FEEDS["x"]}))
    assert result.verdict == "fail" and not any(node.is_mistaken for node in result.precision.nodes)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "rename", [lambda other, _: other, lambda other, path: (onnx.save(other, path), scrambled(path))[1]]
)
@pytest.mark.parametrize("factor", [20, 1.2])
def test_a_wrong_scale_of_weights_is_a_conversion_fault(form, rename, factor, path):
    other = changing(quantised(layers(), path, FEEDS, form), "w2_scale", lambda scale: factor * scale)
    result = study(layers(), against=rename(other, path), within=0.06)
    assert [(f.kind, [place.name for place in f.source]) for f in result.findings] == [("conversion", ["m2"])]
    assert result.keep[0] == "m2"


def test_another_operator_is_a_conversion_fault(path):
    other = onnx.load(quantised(layers(), path, FEEDS, op_types_to_quantize=["MatMul"]))
    next(node for node in other.graph.node if node.name == "t4").op_type = "Softsign"
    result = study(layers(), against=other, within=0.06)
    assert [(f.kind, f.nodes) for f in result.findings] == [("conversion", ("t4",))]


def test_a_quantiser_that_is_undone_with_another_scale_is_a_conversion_fault(path):
    other = onnx.load(quantised(layers(), path, FEEDS, op_types_to_quantize=["MatMul"]))
    other.graph.initializer.append(helper.make_tensor("wrong", onnx.TensorProto.FLOAT, [], [0.05]))
    next(node for node in other.graph.node if node.name == "m2_DequantizeLinear").input[1] = "wrong"
    [finding] = study(layers(), against=other, within=0.06).findings
    assert "different scales" in finding.message and "m2_DequantizeLinear" in finding.nodes


def test_a_fault_in_a_float16_model_is_not_put_down_to_precision():
    other = changing(halved(layers()), "w3", lambda w: w * 1.02)
    assert [place.name for f in study(layers(), against=other).findings for place in f.source] == ["m3"]
    result = study(layers(), against=other, within=0.03)
    assert (result.verdict, result.findings) == ("pass", ()) and ("imprecise", "m3") in cautions_of(result)


def test_a_rescaling_that_a_later_node_undoes_is_no_fault(path):
    graph = "g (float[N,32] x) => (float[N,32] y) { a = Mul(x, g)  m = MatMul(a, w)  y = Tanh(m) }"
    gain, factors = normal(32), np.float32(2) ** np.linspace(-1, 1, 32, dtype=np.float32)
    smoothed = parse(graph, g=gain / factors, w=weight(0) * factors[:, None])
    model = parse(graph, g=gain, w=weight(0))
    result = study(model, against=quantised(smoothed, path, FEEDS, op_types_to_quantize=["MatMul"]), within=0.005)
    assert not result.findings and "m" in result.keep
    assert max(node.loss for node in result.precision.nodes) < 2 * result.loss


def test_a_gemm_that_was_split(path):
    graph = "g (float[N,32] x) => (float[N,32] y) { a = Gemm(x, w, b)  t = Tanh(a)  y = Gemm(t, v, b) }"
    model = parse(graph, w=weight(0), v=weight(1), b=normal(32) / 10)
    result = study(model, against=quantised(model, path, FEEDS, "dynamic"), within=0.001)
    assert (set(result.keep), result.findings) == ({"a", "y"}, ())


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_float16(keep_io_types):
    result = study(overflowing(), against=halved(overflowing(), keep_io_types=keep_io_types))
    assert result.loss == pytest.approx(
        loss_between(on_reference(halved(overflowing()), FEEDS), on_onnxruntime(overflowing(), FEEDS))
    )
    assert (set(result.keep), result.findings) == ({"square", "mean", "root"}, ())
    assert ("overflow", "square") in cautions_of(result)


def test_the_converters_casts_between_blocked_nodes_still_overflow():
    other = halved(overflowing(), node_block_list=["square", "mean", "root"])
    result = study(overflowing(), against=other)
    assert result.verdict == "fail" and ("overflow", "mean") in cautions_of(result)


def test_an_input_that_is_moved_first_is_still_lowered():
    model = parse("g (float[N,32] x) => (float[32,N] y) { t = Transpose(x)  y = Softmax(t) }")
    assert set(nodes_of(study(model, against=halved(model)))) == {"t", "y"}


def test_the_mixed_model_that_to_wrote(path):
    made = study(overflowing(), to="float16", output=path)
    result = study(overflowing(), against=path)
    assert result.verdict == "pass" and result.loss == pytest.approx(made.loss_after)
    assert not {"mean"} & set(nodes_of(result))


def test_int4_weights():
    w = weight(0)
    scales = (np.abs(w).max(axis=0) / 7).astype(np.float32)
    codes = (np.rint(w / scales) + 8).astype(np.uint8).T
    other = layers(2, packed=(codes[:, ::2] | codes[:, 1::2] << 4)[:, None], scales=scales)
    sizes = {"K": 32, "N": 32, "bits": 4, "block_size": 32}
    other.graph.node[0].CopyFrom(
        helper.make_node("MatMulNBits", ["x", "packed", "scales"], ["m0"], "q", domain="com.microsoft", **sizes)
    )
    other.opset_import.add(domain="com.microsoft", version=1)
    result = study(layers(2), against=other)
    assert result.loss == pytest.approx(measured(other, layers(2)), rel=1e-3)
    assert (result.keep, result.precision.cause, result.findings) == (("m0",), "weights", ())
    swapped = changing(other, "packed", lambda x: x >> 4 | x << 4)
    assert [finding.nodes for finding in study(layers(2), against=swapped).findings] == [("q",)]


def test_the_worst_input_set_decides(path):
    sets = [FEEDS, {"x": 4 * FEEDS["x"]}]
    result = study(layers(), sets, against=quantised(layers(), path, FEEDS), within=0.1)
    assert result.loss == pytest.approx(measured(path, layers(), sets[1]), rel=0.05) and result.verdict == "fail"


def test_models_that_do_not_belong_together():
    with pytest.raises(refinterp.BadInput, match="can't be paired"):
        study(layers(), against=halved(convolutions()[0]))
    with pytest.raises(refinterp.BadInput, match="rounds nothing"):
        study(layers(), against=layers())


def test_a_node_of_which_only_one_result_has_a_counterpart():
    graph = """g (float[N,32] x) => (float[N,4] y) {
        top, at = TopK(x, k)  t = Tanh(top)  f = Cast<to=1>(at)  g = Add(top, f)  y = Mul(t, g) }"""
    model = parse(graph, k=np.array([4]))
    other = halved(model, op_block_list=[])
    for node in other.graph.node:
        node.input[:], node.output[:] = (
            ["other" if name == "at" else name for name in names] for names in (node.input, node.output)
        )
    result = study(model, against=other, within=1e-6)
    assert {"top", "t", "g", "y"} <= set(result.keep) and not result.findings and len(result.precision.nodes) >= 4


def test_a_fault_that_the_next_quantiser_clips_is_still_one(path):
    model, feeds = convolutions()
    other = changing(quantised(model, path, feeds), "w0_scale", lambda scale: 20 * scale)
    result = study(model, feeds, against=other, within=0.05)
    assert [place.name for finding in result.findings for place in finding.source] == ["c0"] == list(result.keep[:1])


def in_one_operator(factor):
    w = weight(1)
    scale = np.float32(np.abs(w).max() / 127)
    other = layers(3, codes=(np.rint(w / scale) + 128).astype(np.uint8), scale=factor * scale, zero=np.uint8(128))
    inputs = ["t0", "codes", "scale", "zero"]
    other.graph.node[2].CopyFrom(helper.make_node("DynamicQuantizeMatMul", inputs, ["m1"], "q", domain="com.microsoft"))
    other.opset_import.add(domain="com.microsoft", version=1)
    return layers(3), other


def in_a_body(factor):
    graph = """g (float[N,32] x) => (float[N,32] y) {
        t = Tanh(x)  sum = ReduceSum<keepdims=0>(t)  is_same = Equal(sum, sum)
        m1 = If(is_same)<then_branch = a () => (float[N,32] p) { p = MatMul(t, w) },
                         else_branch = b () => (float[N,32] q) { q = Neg(t) }>
        y = Tanh(m1) }"""
    return parse(graph, w=weight(0)), halved(parse(graph, w=weight(0, factor)))


def in_a_large_constant(factor):
    graph = "g (float[N,32] x) => (float[N,32] y) { t = Tanh(x)  m1 = Mul(t, gain)  y = Neg(m1) }"
    return parse(graph, gain=np.float32(2e4)), halved(parse(graph, gain=np.float32(2e4 * factor)), max_finite_val=65504)


@pytest.mark.parametrize("pair", [in_one_operator, in_a_body, in_a_large_constant])
def test_a_bug_in_a_stage_that_is_never_called_a_fault_still_fails_and_comes_first(pair):
    model, honest = pair(np.float32(1))
    assert study(model, against=honest, within=0.05).verdict == "pass"
    result = study(model, against=pair(np.float32(1.5))[1], within=0.05)
    assert (result.verdict, result.keep[0], next(iter(nodes_of(result)))) == ("fail", "m1", "m1")
    assert result.loss_after < 0.001
