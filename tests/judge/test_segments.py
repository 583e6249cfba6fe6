"""Recordings of a model's final outputs: masks, loops, and what the spec leaves open."""

import numpy as np
import onnx
import pytest
from onnx import helper

import refinterp
from tests.judge.recordings import Encoder, check_node, check_tensors, outcome
from tests.models import make_model, node, normal

F16, F32 = np.float16, np.float32
LOWEST = np.finfo(F32).min


@pytest.mark.parametrize(("dtype", "fill", "error"), [(F32, LOWEST, 1e-3), (F32, -1e4, 1e-3), (F16, -1e4, 0.1)])
def test_an_exact_mask_brings_no_noise(dtype, fill, error):
    encoder = Encoder(dtype, fill)
    assert outcome(encoder.check(encoder.run())) == outcome(encoder.check(encoder.run(stored=F32))) == "pass"
    bugs = [
        encoder.run()[::-1],
        encoder.run() * dtype(0),
        encoder.run(p=lambda p: p * (1 + error)),
        encoder.run(bias=lambda bias: np.maximum(bias, np.log(error))),
    ]
    assert [encoder.check(y).verdict for y in bugs] == ["fail"] * len(bugs)


@pytest.mark.parametrize(("dtype", "fill"), [(F32, LOWEST), (F32, -1e9), (F16, -3e4)])
def test_a_row_that_is_masked_throughout_has_two_results_and_none_between(dtype, fill):
    encoder = Encoder(dtype, fill)
    encoder.feeds["mask"][1] = 0
    absorbed, kept = encoder.run(), encoder.run(absorbs=False)
    assert [encoder.check(y).verdict for y in (absorbed, kept)] == ["pass", "pass"]
    between = encoder.run(absorbs=False, scores=lambda scores: scores * F32([[[1]], [[0.5]]]))
    zeros = encoder.run(p=lambda p: p * F32([[[1]], [[0]]]))
    assert [encoder.check(y).verdict for y in (between, zeros)] == ["fail", "fail"]


@pytest.mark.parametrize(("kept", "verdict"), [(0, "pass"), (1, "pass"), (0.5, "fail")])
def test_so_it_has_in_attention(kept, verdict):
    q, k, v = (normal(1, 1, 4, 16, seed=seed) for seed in range(3))
    powers = np.exp(q @ k.swapaxes(2, 3) / 4 * F32([[kept], [1], [1], [1]]))
    mask = np.zeros((4, 4), F32)
    mask[0] = LOWEST
    assert check_node("Attention", [q, k, v, mask], powers / powers.sum(3, keepdims=True) @ v).verdict == verdict


def counting_loop(trips):
    flag, number = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT
    inputs = [("i", onnx.TensorProto.INT64, []), ("go", flag, []), ("total", number, [1])]
    body = helper.make_graph(
        [node("Identity", "go", "go_on"), node("Add", "total, x", "next")],
        "body",
        [helper.make_tensor_value_info(*info) for info in inputs],
        [helper.make_tensor_value_info(*info) for info in [("go_on", flag, []), ("next", number, [1])]],
    )
    weights = {"trips": np.int64(trips), "true": np.bool_(True)}
    return make_model([node("Loop", "trips, true, x", "y", body=body)], {"x": F32([0.1])}, weights=weights)


def test_adding_one_value_again_and_again_drifts_and_a_lost_iteration_shows():
    model, x = counting_loop(1000), F32([0.1])
    assert outcome(refinterp.check(model, inputs=x).results[0]) == "pass"
    totals = np.cumsum(np.full(1001, x[0]), dtype=F32)
    assert [check_tensors(model, x, {"y": totals[[last]]}).verdict for last in (-1, -2)] == ["pass", "fail"]


@pytest.mark.parametrize(("index", "verdict"), [(3, "pass"), (2, "pass"), (1, "fail")])
def test_an_index_that_float16_works_out_from_a_shape_may_be_that_of_float32(index, verdict):
    """9 * 0.33325 is 2.9993, which float16 rounds to 3."""
    nodes = [
        node("Shape", "x", "size"),
        node("Cast", "size", "real", to=onnx.TensorProto.FLOAT16),
        node("Mul", "real, third", "part"),
        node("Cast", "part", "index", to=onnx.TensorProto.INT64),
        node("Gather", "x, index", "y"),
    ]
    x = normal(9)
    model = make_model(nodes, {"x": x}, weights={"third": F16(1 / 3)})
    assert check_tensors(model, x, {"y": x[[index]]}).verdict == verdict


NAN = np.nan


@pytest.mark.parametrize(
    ("op_type", "inputs", "plausible", "garbage"),
    [
        ("Relu", [F32([NAN, 2])], [[NAN, 2], [0, 2]], [7, 2]),
        ("Max", [F32([NAN, 2]), F32([5, 1])], [[NAN, 2], [5, 2]], [2, 2]),
        ("GlobalMaxPool", [F32([[[NAN, 3], [1, 2]]])], [[[[NAN], [2]]], [[[3], [2]]]], [[[4], [2]]]),
        ("Softmax", [F32([[np.inf, 0], [0, 0]])], [[[NAN, NAN], [0.5, 0.5]], [[1, 0], [0.5, 0.5]]], [[0.5, 0.5]] * 2),
        ("Add", [np.int8([100, 1]), np.int8([100, 1])], [[-56, 2], [127, 2]], [0, 2]),
    ],
)
def test_only_plausible_values_pass_where_the_spec_is_open(op_type, inputs, plausible, garbage):
    results = [check_node(op_type, inputs, np.array(y, inputs[0].dtype)) for y in (*plausible, garbage)]
    assert [result.verdict for result in results] == ["pass", "pass", "fail"]
    assert any("open" in note for note in results[0].notes)


def test_open_elements_alone_do_not_make_a_node_right():
    assert check_node("Relu", [F32([NAN, NAN])], F32([NAN, 0])).verdict == "incomplete"


@pytest.mark.parametrize(
    ("op_type", "inputs", "right", "attributes"),
    [
        *[
            (name, [F32([-0.0, 0.0])], [-0.0, 0.0], {"opset": 29})
            for name in ("Ceil", "Floor", "Round", "Expm1", "Log1p")
        ],
        ("Mod", [F32([0, 0]), F32([-1, 1])], [-0.0, 0.0], {"opset": 28}),
    ],
)
def test_the_sign_of_a_zero_is_judged_where_the_spec_gives_it(op_type, inputs, right, attributes):
    verdicts = [check_node(op_type, inputs, F32(y), **attributes).verdict for y in (right, [0.0, 0.0], [-0.0, -0.0])]
    assert verdicts == ["pass", "fail", "fail"]


def test_and_not_elsewhere():
    assert check_node("Neg", [F32([0, 1])], F32([0, -1])).verdict == "pass"


@pytest.mark.parametrize(("factor", "is_right"), [(1, True), (1.001, False)])
def test_equal_terms_of_a_product_round_the_same_way_but_hide_no_fault(factor, is_right):
    """Each token attends to itself, and to 4,000 that are all alike. The terms are added one by one in float32."""
    own = np.linspace(0.5, 0.95, 16, dtype=F32)[:, None]
    weights = np.hstack([own, np.repeat((1 - own) / 4000, 4000, 1)])
    values = np.vstack([normal(1, 64), np.repeat(normal(1, 64, seed=1), 4000, 0)])
    total = np.cumsum(weights[:, :, None] * values, axis=1, dtype=F32)[:, -1]
    feeds, projection = {"weights": weights, "values": values}, normal(64, 64)
    nodes = [node("MatMul", "weights, values", "mixed"), node("MatMul", "mixed, projection", "y")]
    model = make_model(nodes, feeds, weights={"projection": projection})
    assert (outcome(check_tensors(model, feeds, {"y": total * F32(factor) @ projection})) == "pass") == is_right


@pytest.mark.parametrize("tokens", [197, 4000])
@pytest.mark.parametrize("last", ["Identity", None])
@pytest.mark.parametrize("fault", [None, "the run is 0.1% too heavy", "the last token is left out"])
def test_equal_terms_that_cancel_the_first_round_at_its_size_but_hide_no_fault(tokens, last, fault):
    """A class token and a flat image. Each result is a five-hundredth of the first term."""
    weights = np.full((8, tokens), 0.13 / (tokens - 1), F32)
    weights[:, 0] = 0.87
    alike = normal(1, 64)
    values = np.vstack([alike * (normal(1, 64, seed=1) / 500 - 1) * F32(0.13 / 0.87), np.repeat(alike, tokens - 1, 0)])
    terms = weights[:, :, None] * values
    terms[:, 1:] *= F32(1.001 if fault == "the run is 0.1% too heavy" else 1)
    total = np.cumsum(terms, axis=1, dtype=F32)[:, -2 if fault == "the last token is left out" else -1]
    feeds = {"weights": weights, "values": values}
    nodes = [node("MatMul", "weights, values", "mixed"), *([node(last, "mixed", "y")] if last else [])]
    result = check_tensors(make_model(nodes, feeds), feeds, {nodes[-1].output[0]: total})
    assert outcome(result) in (["fail"] if fault else ["pass", "pass sensitive"])


@pytest.mark.parametrize("run", [4, 512])
def test_runs_of_both_signs_hide_no_fault(run):
    """As in upsampled data. The partial sums wander, and stay far below the sum of the terms' sizes."""
    a, b = np.repeat(normal(8, 4096 // run), run, 1), np.repeat(normal(4096 // run, 64, seed=1), run, 0)
    sums = np.cumsum(a[:, :, None] * b, axis=1, dtype=F32)
    honest, scaled, one_short = sums[:, -1], sums[:, -1] * F32(1.001), sums[:, -2]
    assert [outcome(check_node("MatMul", [a, b], y)) for y in (honest, scaled, one_short)] == ["pass", "fail", "fail"]
