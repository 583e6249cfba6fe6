"""The normalisations and softmax: old opsets, and which ways of computing them pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refinterp.errors import InvalidNode
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

EPSILON = np.float32(1e-5)


def standardized(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


def batch_parameters(*shape):
    scale, bias, mean, variance = (normal(*shape, seed=seed, dtype=np.float64) for seed in range(4))
    return scale, bias, mean, variance**2


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3,), {"opset": 1, "is_test": 1, "consumed_inputs": [0, 0, 0, 1, 1]}),
        ((3,), {"opset": 6}),
        ((3, 4, 5), {"opset": 7, "spatial": 0}),
        ((3,), {"opset": 9}),
    ],
)
def test_batch_normalization_with_one_output_uses_the_stored_statistics(shape, options):
    x, parameters = normal(2, 3, 4, 5, dtype=np.float64), batch_parameters(*shape)
    scale, bias, mean, variance = (p.reshape(shape + (1,) * (3 - len(shape))) for p in parameters)
    expected = (x - mean) / np.sqrt(variance + EPSILON) * scale + bias
    assert_allclose(evaluate("BatchNormalization", x, *parameters, **options), expected, atol=1e-12)


def test_batch_normalization_with_five_outputs_trains():
    x, (scale, bias, mean, variance) = normal(6, 3, dtype=np.float64), batch_parameters(3)
    got = evaluate("BatchNormalization", x, scale, bias, mean, variance, momentum=0.75, opset=9, outputs=5)
    running = [0.75 * mean + 0.25 * x.mean(0), 0.75 * variance + 0.25 * x.var(0)]
    for y, expected in zip(got, [standardized(x, 0) * scale + bias, *running, x.mean(0), x.var(0)], strict=True):
        assert_allclose(y, expected, atol=1e-13)


def test_folded_batch_normalization_passes_on_a_large_mean():
    scale, bias, mean, variance = (p.astype(np.float32) for p in batch_parameters(3))
    x, mean = normal(500, 3) + 1000, mean + 1000
    a = scale / np.sqrt(variance + EPSILON)
    norm = OneNode("BatchNormalization", x, scale, bias, mean, variance)
    assert norm.verdict(x * a + (bias - mean * a)) == "right"
    assert norm.verdict(x * a - mean * a) == "wrong"


def mean_in_order(x):
    return np.cumsum(x, axis=1)[:, -1:] / np.float32(x.shape[1])


def two_passes(x):
    mean = mean_in_order(x)
    return mean, mean_in_order((x - mean) ** 2)


def welford(x):
    mean, squares = np.zeros((2, len(x), 1), np.float32)
    for count, column in enumerate(x.T[:, :, None], 1):
        step = column - mean
        mean = mean + step / np.float32(count)
        squares = squares + step * (column - mean)
    return mean, squares / np.float32(x.shape[1])


def one_pass(x):
    mean = mean_in_order(x)
    return mean, np.maximum(mean_in_order(x * x) - mean * mean, 0)


@pytest.mark.parametrize("width", [8, 768])
@pytest.mark.parametrize(
    ("statistics", "offset", "verdict"),
    [(two_passes, 3000, "right"), (welford, 3000, "right"), (one_pass, 3000, "wrong"), (one_pass, 1, "right")],
)
def test_only_a_stable_variance_passes_on_a_large_offset(width, statistics, offset, verdict):
    x = normal(50, width) + np.float32(offset)
    mean, variance = statistics(x)
    norm = OneNode("LayerNormalization", x, np.ones(width, np.float32))
    assert norm.verdict((x - mean) / np.sqrt(variance + EPSILON)) == verdict


def test_group_normalization_scales_whole_groups_at_opset_18():
    x, scale, bias = normal(2, 6, 3), normal(2, seed=1), normal(2, seed=2)
    expected = standardized(x.reshape(2, 2, 9), 2) * scale[:, None] + bias[:, None]
    assert_allclose(evaluate("GroupNormalization", x, scale, bias, num_groups=2), expected.reshape(x.shape), atol=1e-13)
    with pytest.raises(InvalidNode, match=r"shape \[6\]"):
        evaluate("GroupNormalization", x, scale, bias, num_groups=2, opset=21)


def test_lrn_of_even_size_reaches_further_forwards():
    x = normal(2, 5, 3, dtype=np.float64)
    sums = np.stack([(x[:, max(0, c - 1) : c + 3] ** 2).sum(1) for c in range(5)], axis=1)
    assert_allclose(evaluate("LRN", x, size=4, alpha=2.0), x / (1 + sums / 2) ** 0.75, rtol=1e-13)


def test_the_softmax_family_flattens_before_opset_13():
    x = normal(2, 3, 4, dtype=np.float64)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    assert_allclose(evaluate("Softmax", x, opset=11), expected, rtol=1e-13)
    assert_allclose(evaluate("LogSoftmax", x, opset=1), np.log(expected), rtol=1e-13)
    assert_array_equal(evaluate("Hardmax", x, opset=11), x == x.max((1, 2), keepdims=True))


@pytest.mark.parametrize("mask", [np.finfo(np.float32).min, -np.inf])
def test_a_mask_does_not_widen_the_allowance_of_softmax(mask):
    softmax = OneNode("Softmax", np.where(np.tri(64, dtype=bool), normal(64, 64), np.float32(mask)))
    [y] = softmax.on_onnxruntime()
    assert softmax.verdict(y) == "right"
    assert softmax.verdict(y * np.float32(1.0001)) == "wrong"
    assert softmax.verdict(np.maximum(y, np.float32(1e-20))) == "wrong"


def test_a_fully_masked_row_must_be_uniform():
    x = np.full((1, 4), np.finfo(np.float32).min)
    for op_type, right in (("Softmax", 0.25), ("LogSoftmax", np.log(0.25))):
        assert [OneNode(op_type, x).verdict(np.full_like(x, y)) for y in (right, 0)] == ["right", "wrong"]
