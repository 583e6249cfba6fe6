"""Whole models through the interpreter, on both devices."""

import numpy as np
import pytest

from refinterp import Interpreter
from tests.models import make_model, node, normal

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

# The devices' exp, erf and tanh differ by a few ulps, and these models have values of the order of 1.
TOLERANCE = 1e-13


def run_on_both(nodes, feeds, weights, tolerance, outputs=None):
    """Returns the operators that ran on the host."""
    model = make_model(nodes, feeds, outputs, weights, opset=20)
    cpu, gpu = Interpreter(model), Interpreter(model, device="cuda")
    expected, got = cpu.run(feeds), gpu.run(feeds)
    for name, value in expected.items():
        assert np.isfinite(value).all() and value.any()
        np.testing.assert_allclose(got[name], value, rtol=0, atol=tolerance, strict=True)
    assert cpu.host_operators == ()
    return gpu.host_operators


def test_cnn_gives_the_same_bits():
    nodes = [
        node("Conv", "x, w, b", "conv", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "conv, scale, b, mean, variance", "norm"),
        node("Relu", "norm", "relu"),
        node("MaxPool", "relu", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pool, grouped", "again", group=2),
        node("GlobalAveragePool", "again", "average"),
        node("Flatten", "average", "flat"),
        node("Gemm", "flat, dense", "y", transB=1),
    ]
    weights = {"w": normal(4, 2, 3, 3), "grouped": normal(4, 2, 2, 2), "dense": normal(3, 4), "b": normal(4)}
    weights |= {"scale": normal(4, seed=1), "mean": normal(4, seed=2), "variance": np.exp(normal(4, seed=3))}
    assert run_on_both(nodes, {"x": normal(1, 2, 6, 5)}, weights, 0) == ("Flatten",)


def test_transformer_block():
    nodes = [
        node("Gather", "table, ids", "x"),
        node("LayerNormalization", "x, gain, shift", "norm"),
        node("MatMul", "norm, project", "projected"),
        node("Reshape", "projected, heads", "shaped"),
        node("Transpose", "shaped", "stacked", perm=[1, 0, 2]),
        node("Split", "stacked", "q, k, v", num_outputs=3),
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q, keys", "scores"),
        node("Softmax", "scores", "attention"),
        node("MatMul", "attention, v", "mixed"),
        node("Transpose", "mixed", "tokens", perm=[1, 0, 2]),
        node("Flatten", "tokens", "merged"),
        node("Add", "merged, x", "residual"),
        node("MatMul", "residual, dense", "hidden"),
        node("Gelu", "hidden", "y"),
    ]
    weights = {"table": normal(7, 4), "gain": normal(4), "shift": normal(4, seed=1), "heads": np.array([3, 6, 2])}
    weights |= {"project": normal(4, 12) / 2, "dense": normal(4, 5) / 2}
    on_host = run_on_both(nodes, {"ids": np.array([5, 0, 2])}, weights, TOLERANCE)
    assert on_host == ("Flatten", "Gather", "Reshape", "Split", "Transpose")


def test_lstm():
    nodes = [node("LSTM", "x, w, r, b", "y, h, c", hidden_size=3)]
    weights = {"w": normal(1, 12, 2), "r": normal(1, 12, 3), "b": normal(1, 24)}
    assert run_on_both(nodes, {"x": normal(3, 2, 2)}, weights, TOLERANCE) == ()


def test_integer_arithmetic_is_said_to_run_on_the_host():
    nodes = [node("Mul", "n, n", "square"), node("Add", "n, n", "twice"), node("Add", "x, x", "y")]
    feeds = {"n": np.array([2, 3]), "x": normal(2)}
    assert run_on_both(nodes, feeds, {}, 0, ["square", "twice", "y"]) == ("Mul",)
