"""The twin sees errors that every element's allowance admits, and a pass says how small an error it would have seen."""

import numpy as np
import pytest

from tests.judge import algorithms
from tests.judge.recordings import BF16, Encoder, check_node, outcome
from tests.models import normal

ROWS = normal(16, 4096)


def attention(q, k, v):
    return algorithms.softmax(q @ k.swapaxes(2, 3) / 8, np.float64, np.float64) @ v


NODES = {
    "Add": ([ROWS, ROWS[::-1]], np.add, {}),
    "Gelu": ([ROWS[:, :512]], lambda x: x * (1 + algorithms.erf(x / 2**0.5)) / 2, {}),
    "MatMul": ([ROWS, normal(4096, 64) / 64], np.matmul, {}),
    "Conv": (
        [np.maximum(normal(1, 64, 12, 12), 0), normal(8, 64, 3, 3) / 24],
        algorithms.direct_conv,
        {"pads": [1] * 4},
    ),
    "Softmax": ([ROWS], lambda x: algorithms.softmax(x, np.float64, np.float64, lanes=512), {}),
    "LayerNormalization": ([ROWS[:, :768], np.ones(768)], lambda x, _: algorithms.layer_norm(x, dtype=np.float64), {}),
    "GlobalAveragePool": ([ROWS.reshape(1, 16, -1)], lambda x: x.mean(2, keepdims=True), {}),
    "Attention": ([normal(1, 2, 128, 64, seed=seed) for seed in range(3)], attention, {}),
}


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-4), (np.float16, 0.005), (BF16, 0.04)])
@pytest.mark.parametrize("op_type", NODES)
def test_a_factor_of_twice_the_sharpness_fails(op_type, dtype, error):
    inputs, function, attributes = NODES[op_type]
    inputs = [x.astype(dtype) for x in inputs]
    right = function(*(x.astype(np.float64) for x in inputs))

    def scaled(by):
        return check_node(op_type, inputs, (right * (1 + by)).astype(dtype), **attributes)

    result = scaled(0)
    assert outcome(result) == "pass"
    assert result.scores[0].sharpness == result.sharpness <= error
    assert [scaled(by).verdict for by in (error, 2 * result.sharpness, -2 * result.sharpness)] == ["fail"] * 3


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 1e-4), (np.float16, 0.02)])
def test_so_it_does_at_the_end_of_a_long_segment(dtype, most):
    encoder = Encoder(dtype, -1e4)
    sharpness = encoder.check(encoder.run()).sharpness
    assert sharpness < most
    for by in (2 * sharpness, -2 * sharpness):
        assert encoder.check(encoder.run(y=lambda y, by=by: y * (1 + by))).verdict == "fail"


def test_truncating_is_a_bias_and_sending_ties_away_from_zero_is_not():
    a, b = normal(64, 64, dtype=np.float16), normal(64, 64, seed=1, dtype=np.float16)
    total = a.astype(np.float32) + b
    truncated = (total.view(np.uint32) >> 13 << 13).view(np.float32)
    away = total * np.float32(1 + 2**-22)
    assert check_node("Add", [a, b], away.astype(np.float16)).verdict == "pass"
    [finding] = check_node("Add", [a, b], truncated.astype(np.float16)).findings
    assert finding.mismatch.test == "slope"
    assert check_node("Add", [a, b], (away * np.float32(1.0005)).astype(np.float16)).verdict == "fail"


def test_tf32_stands_out_of_a_sum_so_long_that_each_element_passes():
    a, b = normal(16, 16384), normal(16384, 32) / 128
    [finding] = check_node("MatMul", [a, b], algorithms.in_tf32(a) @ algorithms.in_tf32(b)).findings
    assert (finding.mismatch.test, finding.explanation) == ("rms", "behaves as if computed in TF32")


def test_one_shifted_channel_stands_out():
    a, b = normal(256, 16384), normal(16384, 8) / 128
    got = a @ b
    got[:, 5] += np.float32(5e-4)
    [finding] = check_node("MatMul", [a, b], got).findings
    assert finding.mismatch.where == "at [:,5]"


@pytest.mark.parametrize("kind", ["flat", "positive", "mixed"])
@pytest.mark.parametrize(
    "product", [algorithms.truncating_product, lambda a, b: algorithms.accumulated_product(a, b, np.float32)]
)
def test_honest_bias_passes_and_a_larger_factor_does_not(kind, product):
    a, b = ROWS[:4], normal(4096, 16) / 64
    a, b = {"flat": (a * 0 + 0.7, b * 0 + 0.1), "positive": (abs(a), abs(b)), "mixed": (a, b)}[kind]
    assert outcome(check_node("MatMul", [a, b], product(a, b))) == "pass"
    assert check_node("MatMul", [a, b], product(a, b) * np.float32(0.9995)).verdict == "fail"


def test_a_segment_that_is_blunter_than_a_tenth_is_unchecked():
    x = np.float32([1e6, 1.5, -1e6])
    result = check_node("ReduceSum", [x], [x.sum()])
    assert [finding.kind for finding in result.findings] == ["unchecked"]
    assert result.sharpness is None
