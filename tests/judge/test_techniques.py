"""Each technique passes with a caution, and a real bug behind it still fails."""

from functools import partial

import numpy as np
import pytest

from refinterp.oracle.allowances import techniques
from tests.judge import algorithms
from tests.judge.recordings import BF16, Encoder, check_node, check_tensors, outcome
from tests.models import make_model, node, normal

F16, F32 = np.float16, np.float32
PADS = {"pads": [1] * 4}
LETTERBOX = np.abs(normal(1, 3, 24, 24)) * (np.arange(24) < 14)
FILTERS = normal(8, 3, 3, 3) / 5


def without_last(x, axes=1):
    rows = x.reshape(*x.shape[:-axes], -1).copy()
    rows[..., -1] = 0
    return rows.reshape(x.shape)


def changed(x, where, value):
    x = x.copy()
    x[where] = value(x[where])
    return x


def transforms():
    def conv(x=LETTERBOX, w=FILTERS):
        return algorithms.winograd_conv(x, w, 6)

    bugs = [
        conv(algorithms.in_tf32(LETTERBOX), algorithms.in_tf32(FILTERS)),
        conv() * F32(1.00003),
        changed(conv(), (..., 23), lambda black: black + 3e-4),
    ]
    return "Conv", [LETTERBOX, FILTERS], PADS, [conv(), algorithms.fourier_conv(LETTERBOX, FILTERS)], bugs


def large_tiles():
    x, w = np.maximum(normal(1, 32, 24, 24), 0), normal(8, 32, 3, 3) / 17
    conv = partial(algorithms.winograd_conv, tile=6, points=(0, 1, -1, 2, -2, 3, -3))
    direct, noise = algorithms.direct_conv(x, w), normal(1, 8, 24, 24, seed=5)
    bugs = [
        conv(algorithms.in_tf32(x), algorithms.in_tf32(w)),
        conv(x, w) * F32(1.0001),
        changed(direct, (0, 1, 5, 5), lambda y: y + F32(5e-4)),
        direct + noise * F32(1e-4),
        direct + noise * F32(2e-4) * (np.arange(24) % 6 == 5),
    ]
    return "Conv", [x, w], PADS, [conv(x, w)], bugs


def half_transforms():
    x, w = normal(1, 32, 20, 20, dtype=F16), (normal(8, 32, 3, 3) / 17).astype(F16)
    honest, direct = algorithms.winograd_conv(x, w, 4, F16), algorithms.direct_conv(x, w)
    bugs = [
        honest * F16(1.01),
        changed(direct, (0, 3), lambda y: y + F16(0.015)),
        algorithms.direct_conv(x, without_last(w, 3)),
    ]
    return "Conv", [x, w], PADS, [honest], bugs


def one_pass():
    x = normal(12, 64) + 20
    honest = algorithms.layer_norm(x, one_pass=True)
    bugs = [algorithms.layer_norm(x, one_pass=True, epsilon=2e-3), honest * F32((63 / 64) ** 0.5)]
    return "LayerNormalization", [x, np.ones(64, F32)], {}, [honest], bugs


def short_polynomial():
    x = np.linspace(-3, 3, 2001, dtype=F32)
    by_tanh = np.tanh(1.1283792 * x + 0.1009 * x**3).astype(F32)
    return "Erf", [x], {}, [algorithms.short_erf(x)], [by_tanh, algorithms.short_erf(x) * F32(1.00005)]


def half_accumulator():
    a, b = normal(16, 4096, dtype=F16), (normal(4096, 64) / 64).astype(F16)
    honest = [algorithms.accumulated_product(a, b, F16, block) for block in (1, 16)]
    precise = algorithms.accumulated_product(a, b, F32, 4096)
    gap = a.copy()
    gap[:, 1234] = 0
    bugs = [
        precise * F16(1.005),
        honest[0] * F16(1.03),
        changed(precise, (3, 7), lambda y: y + F16(0.02)),
        changed(honest[1], (slice(None), 7), lambda y: y + F16(0.05)),
        algorithms.accumulated_product(a.astype(BF16).astype(F16), b.astype(BF16).astype(F16), F32, 4096),
        *(algorithms.accumulated_product(fewer, b, F32, 4096) for fewer in (without_last(a), gap)),
    ]
    return "MatMul", [a, b], {}, honest, bugs


def fixed_point():
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-100, 100, shape, np.int8) for shape in [(64, 9), (9, 64)])
    sums, multiplier = a.astype(np.int64) @ b, float(F32(0.02)) * float(F32(0.01)) / float(F32(0.0213))
    honest = algorithms.requantised_in_fixed_point(sums, multiplier)
    bugs = [np.floor(sums * multiplier), np.rint(sums * multiplier + 0.05), np.rint(sums * multiplier * 1.002)]
    zero = np.int8(0)
    inputs = [a, F32(0.02), zero, b, F32(0.01), zero, F32(0.0213), zero]
    return (
        "QLinearMatMul",
        inputs,
        {},
        *([np.clip(y, -128, 127).astype(np.int8) for y in ys] for ys in ([honest], bugs)),
    )


def inset_edge():
    x = normal(1, 16, 8, 8)

    def doubled(inset, shift=0.0):
        at = np.clip((np.arange(16) + 0.5) / 2 - 0.5 + shift, 0, 7 - inset)
        weights = np.maximum(1 - np.abs(at[:, None] - np.arange(8)), 0)
        return (weights @ x @ weights.T).astype(F32)

    honest = doubled(1e-6)
    bugs = [
        doubled(1e-3),
        doubled(1e-6, shift=1e-4),
        honest * F32(1.0001),
        changed(honest, (..., 15), lambda edge: edge + F32(1e-4)),
    ]
    return "Resize", [x, None, F32([1, 1, 2, 2])], {"mode": "linear"}, [honest], bugs


CASES = {
    techniques.TRANSFORMS: transforms,
    techniques.LARGE_TILES: large_tiles,
    techniques.HALF_TRANSFORMS: half_transforms,
    techniques.ONE_PASS: one_pass,
    techniques.SHORT_POLYNOMIAL: short_polynomial,
    techniques.HALF_ACCUMULATOR: half_accumulator,
    techniques.FIXED_POINT: fixed_point,
    techniques.INSET_EDGE: inset_edge,
}
ALL = [value for value in vars(techniques).values() if isinstance(value, techniques.Technique)]


@pytest.mark.parametrize("technique", ALL, ids=lambda technique: technique.name)
def test_a_technique_is_imprecise_and_hides_no_bug(technique):
    op_type, inputs, attributes, honest, bugs = CASES[technique]()
    for got in honest:
        result = check_node(op_type, inputs, got, **attributes)
        [caution] = [caution for caution in result.cautions if caution.kind == "imprecise"]
        assert (result.verdict, caution.nodes) == ("pass", ("node",))
        assert technique.name in caution.message
    assert [check_node(op_type, inputs, got, **attributes).verdict for got in bugs] == ["fail"] * len(bugs)


def test_a_float16_convolution_may_do_its_transforms_in_float32():
    x, w = LETTERBOX.astype(F16), FILTERS.astype(F16)
    got = algorithms.winograd_conv(x, w, 6)
    assert outcome(check_node("Conv", [x, w], got, **PADS)) == "pass imprecise"
    assert (
        check_node("Conv", [x, w], changed(got, (..., 23), lambda black: black + F16(3e-4)), **PADS).verdict == "fail"
    )


@pytest.mark.parametrize(("offset", "expected"), [(3, "pass"), (25, "pass imprecise"), (1000, "fail")])
def test_one_pass_variance_that_loses_the_result_is_wrong(offset, expected):
    """With one row the error is a plain factor, which must not be taken for the explanation."""
    x = normal(1, 32, seed=3) + offset
    got = algorithms.layer_norm(x, one_pass=True, lanes=1)
    assert outcome(check_node("LayerNormalization", [x, np.ones(32, F32)], got)) == expected


def test_a_float16_sum_may_stagnate_but_a_precise_one_may_not_shrink_as_much():
    a, b = np.abs(normal(8, 2048)).astype(F16), np.abs(normal(2048, 16) / 64).astype(F16)
    stagnated, precise = (algorithms.accumulated_product(a, b, dtype) for dtype in (F16, F32))
    factor = stagnated.astype(float).sum() / precise.astype(float).sum()
    assert factor < 0.995
    assert outcome(check_node("MatMul", [a, b], stagnated)) == "pass imprecise"
    assert check_node("MatMul", [a, b], (precise.astype(float) * factor).astype(F16)).verdict == "fail"


@pytest.mark.parametrize("rows", [1, 12])
def test_a_softmax_may_sum_in_float16(rows):
    x = (normal(rows, 3000) * 4).astype(F16)
    result = check_node("Softmax", [x], algorithms.softmax(x, F16, F16, lanes=1))
    assert outcome(result) == "pass imprecise"
    precise = check_node("Softmax", [x], algorithms.softmax(x))
    assert check_node("Softmax", [x], algorithms.softmax(x) * F16(1 + 2 * precise.sharpness)).verdict == "fail"


def test_a_technique_inside_a_segment_is_named_and_hides_no_bug():
    nodes = [node("Conv", "x, w", "conv", **PADS), node("Relu", "conv", "relu"), node("Neg", "relu", "y")]
    model = make_model(nodes, {"x": LETTERBOX}, weights={"w": FILTERS})

    def check(w):
        return check_tensors(model, LETTERBOX, {"y": -np.maximum(algorithms.winograd_conv(LETTERBOX, w, 6), 0)})

    assert [(caution.kind, caution.nodes) for caution in check(FILTERS).cautions] == [("imprecise", ("conv",))]
    assert check(algorithms.in_tf32(FILTERS)).verdict == "fail"


def test_half_techniques_in_a_segment_hide_no_fault_of_a_few_per_cent():
    encoder = Encoder(F16, -1e4)
    assert encoder.check(encoder.run(dense=lambda y: y * 1.03)).verdict == "fail"
    assert encoder.check(encoder.run(active=without_last)).verdict == "fail"


def test_a_small_error_with_no_name_is_imprecise_only_if_nothing_else_fits():
    a, b = normal(16, 64), normal(64, 64) / 8
    noise = normal(16, 64, seed=9)
    assert outcome(check_node("MatMul", [a, b], a @ b + noise * F32(1e-5))) == "pass imprecise"
    assert check_node("MatMul", [a, b], a @ b + noise * F32(1e-4)).verdict == "fail"
    assert check_node("MatMul", [a, b], a @ b * F32(1.00001)).verdict == "fail"
    bias = noise[0] * F32(1e-5)
    assert check_node("Gemm", [a, b, bias], a @ b).findings[0].explanation == "behaves as if beta=0"


def test_a_small_error_where_the_result_should_be_nothing_is_wrong():
    x = normal(8, 16) - F32(1e4) * (np.arange(16) > 11)
    assert check_node("Softmax", [x.astype(F32)], algorithms.softmax(np.maximum(x, -12).astype(F32))).verdict == "fail"


def test_a_small_error_on_one_side_or_in_float64_is_wrong():
    x = normal(64, 16) * np.logspace(-2.7, 0, 64, dtype=F32)[:, None]
    with_epsilon = x / np.sqrt(np.sum(x * x, 1, keepdims=True) + F32(1e-9))
    assert check_node("LpNormalization", [x], with_epsilon).verdict == "fail"
    x = np.linspace(-3, 3, 100)
    assert check_node("HardSwish", [x], (x * np.clip(x + 3, 0, 6) / 6) + normal(100) * 2e-6).verdict == "fail"
