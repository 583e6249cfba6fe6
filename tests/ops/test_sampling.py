"""Random operators: honest generators pass, and the usual mistakes don't."""

import numpy as np
import pytest

from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

f32, N = np.float32, 20_000
UNIFORM, NORMAL = np.random.default_rng(1).random(N, f32), normal(N)
CHANCES = np.linspace(0, 1, N, dtype=f32)
LOGITS = np.log(f32([[1, 2, 5], [6, 1, 1]]))
TRAINING = (NORMAL, f32(0.25), np.array(True))


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("RandomNormal", (), {"shape": [N], "mean": 3.0, "scale": 0.5}),
        ("RandomNormal", (), {"shape": [1]}),
        ("RandomNormalLike", (NORMAL.astype(np.float16),), {"mean": 500.0}),
        ("RandomUniform", (), {"shape": [2, N], "low": -2.0, "high": 5.0, "dtype": 11}),
        ("RandomUniformLike", (np.zeros(N, np.int32),), {"dtype": 1}),
        ("Bernoulli", (np.full(N, 0.5, f32),), {"dtype": 9}),
        ("Multinomial", (LOGITS,), {"sample_size": N}),
        ("Dropout", TRAINING, {"outputs": 2}),
    ],
)
def test_onnxruntime_and_the_oracle_pass(name, inputs, options):
    node = OneNode(name, *inputs, seed=1 if name == "Dropout" else 1.0, **options)
    theirs, ours = node.on_onnxruntime(), evaluate(name, *inputs, **options)
    ours = [y.astype(other.dtype) for y, other in zip(ours if len(theirs) > 1 else [ours], theirs, strict=True)]
    assert (node.verdict(*theirs), node.verdict(*ours)) == ("right", "right")


def test_wrong_distributions():
    gaussian = OneNode("RandomNormalLike", NORMAL, scale=2.0)
    assert gaussian.verdict(2 * NORMAL) == "right"
    outlier = np.append(2 * NORMAL[1:], f32(30))
    assert {gaussian.verdict(y) for y in (NORMAL * 1.41, 2 * NORMAL + 0.2, 0 * NORMAL, outlier)} == {"wrong"}
    even = OneNode("RandomUniformLike", NORMAL)
    assert even.verdict(UNIFORM) == "right"
    assert {even.verdict(y) for y in (UNIFORM * 1.001, UNIFORM**1.2, UNIFORM * np.nan)} == {"wrong"}


def test_bernoulli_with_its_comparison_reversed():
    node = OneNode("Bernoulli", CHANCES[1:-1])
    assert node.verdict(f32(UNIFORM < CHANCES)[1:-1]) == "right"
    assert node.verdict(f32(UNIFORM > CHANCES)[1:-1]) == "wrong"


def test_multinomial_with_its_rows_swapped():
    node = OneNode("Multinomial", LOGITS, sample_size=2000, seed=1.0)
    assert node.verdict(node.on_onnxruntime()[0][::-1]) == "wrong"


def test_dropout():
    node, kept = OneNode("Dropout", *TRAINING, outputs=2), UNIFORM >= 0.25
    assert node.verdict(NORMAL * kept / f32(0.75), None) == "right"
    assert node.verdict(NORMAL * kept, kept) == "wrong"
    assert node.verdict(NORMAL * ~kept / f32(0.75), ~kept) == "wrong"
    assert OneNode("Dropout", NORMAL, f32(0.25)).verdict(NORMAL * kept / f32(0.75)) == "wrong"
    assert np.array_equal(evaluate("Dropout", NORMAL, opset=6, is_test=1), NORMAL)
    assert 0.45 < np.mean(evaluate("Dropout", NORMAL, opset=6) == 0) < 0.55
