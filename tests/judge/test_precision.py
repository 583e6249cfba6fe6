"""A lower precision is wrong unless it was asked for, and then it hides no bug."""

import numpy as np
import pytest
from ml_dtypes import int4

import refinterp
from refinterp.judge.verdicts import judge
from refinterp.model.load import load_model
from refinterp.model.lowering import Lowering
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.targets import validate_target
from tests.judge.algorithms import in_tf32
from tests.judge.recordings import BF16, Encoder, check_node, check_tensors, outcome
from tests.models import make_model, node, normal, single_node

A, B = normal(16, 256), normal(256, 32) / 16


def cut_off(x):
    return (x.view(np.uint32) >> 13 << 13).view(np.float32)


@pytest.mark.parametrize("narrowed", [in_tf32, cut_off])
def test_tf32_is_named_unless_it_was_asked_for(narrowed):
    got = narrowed(A) @ narrowed(B)
    assert check_node("MatMul", [A, B], got).findings[0].explanation == "behaves as if computed in TF32"
    result = check_node("MatMul", [A, B], got, "tf32")
    assert outcome(result) == "pass imprecise"
    assert "--computes-in tf32" in result.cautions[0].message
    assert check_node("MatMul", [A, B], got * np.float32(1 + 2 * result.sharpness), "tf32").verdict == "fail"


def test_tf32_excuses_neither_bfloat16_nor_another_operator():
    coarse = A.astype(BF16).astype(np.float32) @ B.astype(BF16).astype(np.float32)
    assert check_node("MatMul", [A, B], coarse, "tf32").verdict == "fail"
    assert check_node("Exp", [A], in_tf32(np.exp(A)), "tf32").verdict == "fail"


@pytest.mark.parametrize(("name", "dtype", "error"), [("float16", np.float16, 0.03), ("bfloat16", BF16, 0.3)])
def test_a_model_may_be_run_in_a_half_type_on_request(name, dtype, error):
    encoder = Encoder(np.float32, -1e4)
    got = encoder.run(stored=dtype)
    assert encoder.check(got).findings[0].explanation == f"behaves as if computed in {name}"
    assert outcome(encoder.check(got, computes_in=name)) == "pass imprecise"
    wrong = encoder.run(stored=dtype, dense=lambda y: y * (1 + error))
    assert encoder.check(wrong, computes_in=name).verdict == "fail"


def test_an_unknown_precision_is_bad_input():
    with pytest.raises(refinterp.BadInput, match="tf32, float16, bfloat16"):
        check_node("Exp", [A], np.exp(A), "fp16")


def int4_product():
    weights = {"q": np.random.default_rng(0).integers(-8, 8, (256, 32)).astype(int4), "scale": np.abs(normal(8, 32))}
    nodes = [node("DequantizeLinear", "q, scale", "w", axis=0, block_size=32), node("MatMul", "x, w", "y")]
    return make_model(nodes, {"x": A}, weights=weights, opset=21)


def test_onnxruntimes_int8_activations_are_a_caution_that_names_the_option():
    option = "session.qdq_matmulnbits_accuracy_level"
    [by_default] = refinterp.check(int4_product(), inputs=A).results
    [caution] = [caution for caution in by_default.cautions if caution.kind == "imprecise"]
    assert (by_default.verdict, caution.nodes) == ("pass", ("y",))
    assert f"{option}=4" in caution.message
    assert by_default.sharpness < 0.02
    [precise] = refinterp.check(int4_product(), inputs=A, options={option: "1"}).results
    assert (outcome(precise), precise.sharpness < 1e-4) == ("pass", True)


def test_int8_activations_hide_neither_coarser_ones_nor_a_factor_nor_a_lost_block():
    model = load_model(int4_product())
    oracle = Oracle(model, kernels.open_device("cpu"), [Lowering("int8", "an option")])
    w = model.weights["q"].astype(np.float32) * model.weights["scale"].repeat(32, axis=0)

    def product(levels):
        step = np.abs(A).max(1, keepdims=True) / levels
        return np.rint(A / step) * step @ w

    results = [product(127), product(7), product(127) * np.float32(1.02), A[:, :-32] @ w[:-32]]
    assert [judge(oracle, {"x": A, "y": y}, ["y"])[0].status for y in results] == ["right", "wrong", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("target", "options", "formats"),
    [
        ("onnxruntime", {"optimization": "basic"}, []),
        ("onnxruntime", {"providers": "CUDAExecutionProvider"}, ["int8", "tf32"]),
        ("onnxruntime", {"providers": "CUDAExecutionProvider", "CUDAExecutionProvider.use_tf32": "0"}, ["int8"]),
        ("openvino", {"INFERENCE_PRECISION_HINT": "bf16", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}, ["bfloat16"]),
    ],
)
def test_the_options_in_force_set_the_precision(target, options, formats):
    choice = validate_target(target)
    asked = (entry.lowering(choice.settings(options)) for entry in choice.framework.precision)
    assert [lowering.format for lowering in asked if lowering] == formats


def test_an_option_reaches_its_provider(monkeypatch):
    """This build's providers take no option that changes a result, so the call to onnxruntime is watched."""
    import onnxruntime

    from refinterp.converters.onnxruntime import importer

    given, real = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: given.append(k["providers"]) or real(*a, **k))
    options = validate_target("onnxruntime").settings({"CPUExecutionProvider.use_arena": "0"})
    [y] = importer.prepare(single_node("Neg", A)[0].SerializeToString(), True, options)({"x0": A})
    assert np.array_equal(y, -A)
    assert given == [[("CPUExecutionProvider", {"use_arena": "0"})]]


def test_an_option_for_a_provider_that_is_not_used_is_refused():
    with pytest.raises(refinterp.BadInput, match="not among the providers"):
        refinterp.check(single_node("Exp", A)[0], options={"CUDAExecutionProvider.use_tf32": "0"})


def test_a_constant_beyond_the_range_that_was_asked_for_overflows():
    x = np.float32([0, 1, 0, 1])
    model = make_model([node("Mul", "x, lowest", "y")], {"x": x}, weights={"lowest": np.finfo(np.float32).min})
    results = [check_tensors(model, x, {"y": np.float32([y, -np.inf] * 2)}, computes_in="float16") for y in (np.nan, 1)]
    assert [outcome(result) for result in results] == ["pass overflow imprecise waived", "fail overflow imprecise"]
