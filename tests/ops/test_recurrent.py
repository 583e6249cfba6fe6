"""The recurrent operators against loops over one sequence at a time, and attention's rarer forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from refinterp.errors import InvalidNode
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode

STEPS, BATCH, WIDTH, HIDDEN = 4, 3, 2, 5
LENGTHS = np.array([4, 2, 1], np.int32)


def draw(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


def weights(gates, directions=1):
    rows = gates * HIDDEN
    return draw(directions, rows, WIDTH), draw(directions, rows, HIDDEN), draw(directions, 2 * rows)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_batch_first_bidirectional_lstm_with_every_input():
    x, (w, r, bias), peepholes = draw(BATCH, STEPS, WIDTH), weights(4, 2), draw(2, 3 * HIDDEN)
    initial = [draw(BATCH, 2, HIDDEN, seed=seed) for seed in (1, 2)]
    names = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "Softsign", "HardSigmoid"]
    functions = [
        (lambda v: np.clip(0.25 * v + 0.375, 0, 1), np.tanh, lambda v: np.where(v < 0, v / 2, v)),
        (sigmoid, lambda v: v / (1 + abs(v)), lambda v: np.clip(np.float32(0.2) * v + 0.5, 0, 1)),
    ]
    y, last_h, last_c = np.zeros((BATCH, STEPS, 2, HIDDEN)), *np.zeros((2, BATCH, 2, HIDDEN))
    for n, d in np.ndindex(BATCH, 2):
        (f, g, squash), (p_i, p_o, p_f) = functions[d], np.split(peepholes[d], 3)
        h, c = initial[0][n, d], initial[1][n, d]
        for t in reversed(range(LENGTHS[n])) if d else range(LENGTHS[n]):
            i, o, forget, cell = np.split(w[d] @ x[n, t] + r[d] @ h + sum(np.split(bias[d], 2)), 4)
            c = f(forget + p_f * c) * c + f(i + p_i * c) * g(cell)
            y[n, t, d] = h = f(o + p_o * c) * squash(c)
        last_h[n, d], last_c[n, d] = h, c
    options = {"activations": names, "activation_alpha": [0.25, 0.5], "activation_beta": [0.375], "layout": 1}
    got = evaluate("LSTM", x, w, r, bias, LENGTHS, *initial, peepholes, direction="bidirectional", outputs=3, **options)
    for result, expected in zip(got, (y, last_h, last_c), strict=True):
        assert_allclose(result, expected, atol=1e-13)


def test_the_first_gru_runs_forward_by_default():
    x, (w, r, bias) = draw(STEPS, 1, WIDTH), weights(3)
    (w_z, w_r, w_h), (r_z, r_r, r_h) = np.split(w[0], 3), np.split(r[0], 3)
    (b_z, b_r, b_h), h = np.split(sum(np.split(bias[0], 2)), 3), np.zeros(HIDDEN)
    for step in x[:, 0]:
        update, reset = sigmoid(w_z @ step + r_z @ h + b_z), sigmoid(w_r @ step + r_r @ h + b_r)
        h = (1 - update) * np.tanh(w_h @ step + r_h @ (reset * h) + b_h) + update * h
    y, last = evaluate("GRU", x, w, r, bias, opset=1, output_sequence=1, outputs=2)
    assert_allclose([y[-1, 0, 0], last[0, 0]], [h, h], atol=1e-13)


def test_an_lstm_that_ignores_its_activations_is_wrong():
    inputs = [x.astype(np.float32) for x in (draw(STEPS, BATCH, WIDTH), *weights(4))]
    plain = OneNode("LSTM", *inputs, hidden_size=HIDDEN)
    hard = OneNode("LSTM", *inputs, hidden_size=HIDDEN, activations=["HardSigmoid", "Tanh", "Tanh"])
    assert [hard.verdict(*lstm.on_onnxruntime()) for lstm in (hard, plain)] == ["right", "wrong"]


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        (LENGTHS + 1, {}, "sequence_lens"),
        (LENGTHS, {"direction": "backward"}, "direction"),
        (LENGTHS, {"hidden_size": 4}, "W must have the shape"),
        (LENGTHS, {"activations": ["Gelu"]}, "no activation"),
        (LENGTHS, {"activations": ["ScaledTanh"]}, "no defaults"),
    ],
)
def test_invalid_recurrent_nodes_are_refused(lengths, options, message):
    with pytest.raises(InvalidNode, match=message):
        evaluate("RNN", draw(STEPS, BATCH, WIDTH), *weights(1), lengths, **options)


def test_windowed_attention_over_an_external_cache_matches_a_loop():
    q, keys, values, lengths = draw(2, 4, 3, 4), draw(2, 2, 6, 4), draw(2, 2, 6, 5), np.array([5, 2])
    expected = np.zeros((2, 4, 3, 5))
    for n, head, i in np.ndindex(2, 4, 3):
        position = lengths[n] - 3 + i
        if seen := [j for j in range(lengths[n]) if position - 1 <= j <= position]:
            powers = np.exp(2 * np.tanh(keys[n, head // 2, seen] @ q[n, head, i] / 2 / 2))
            expected[n, head, i] = powers @ values[n, head // 2, seen] / powers.sum()
    y = evaluate(
        "Attention", q, keys, values, *[None] * 3, lengths, opset=25, is_causal=1, left_window_size=1, softcap=2.0
    )
    assert_allclose(y, expected, atol=1e-13)


@pytest.mark.parametrize(("softmax_precision", "verdict"), [(10, "right"), (1, "wrong")])
def test_attention_may_round_its_probabilities_only_as_it_is_told(softmax_precision, verdict):
    q, keys, values = (normal(1, 1, 16, 4, seed=seed) for seed in range(3))
    powers = np.exp((q @ keys.swapaxes(2, 3) / 2).astype(np.float16))
    attention = OneNode("Attention", q, keys, values, opset=23, softmax_precision=softmax_precision)
    assert attention.verdict(powers / powers.sum(3, keepdims=True) @ values) == verdict
