"""MoE and QMoE, against a loop over tokens and their experts."""

import math

import numpy as np
import pytest

import refinterp
from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.models import make_model, node, normal
from tests.ops.microsoft.block_loops import codes, dequantised, pack, rounded_to_integers, scales, with_weights
from tests.ops.microsoft.nodes import DOMAIN, assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import verdicts
from tests.planted import check_planted

EXPERTS, HIDDEN, INNER = 4, 64, 32
X, LOGITS = normal(2, 3, HIDDEN), normal(6, EXPERTS)


def tanh_gelu(g):
    return g / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * g**3)))


PLAIN = {
    "relu": lambda g: np.maximum(g, 0),
    "relu2": lambda g: np.maximum(g, 0) ** 2,
    "gelu": lambda g: np.array([v / 2 * (1 + math.erf(v / math.sqrt(2))) for v in g]),
    "geglu": tanh_gelu,
    "silu": lambda g: g / (1 + np.exp(-g)),
    "identity": lambda g: g,
}


def activated(
    g, linear, *, activation_type="relu", swiglu_fusion=0, activation_alpha=1.0, activation_beta=0.0,
    swiglu_limit=math.inf, swiglu_limit_after_activation=0,
):  # fmt: skip
    if swiglu_fusion:
        g, linear = g.reshape(-1, 2).T if swiglu_fusion == 1 else g.reshape(2, -1)
    if activation_type != "swiglu":
        return PLAIN[activation_type](g) * linear
    g = g if swiglu_limit_after_activation else np.minimum(g, swiglu_limit)
    g = np.minimum(g / (1 + np.exp(-activation_alpha * g)), swiglu_limit)
    return g * (np.clip(linear, -swiglu_limit, swiglu_limit) + activation_beta)


def loop(x, logits, layers, mixing=None, seen=lambda x: x, *, k=1, normalize_routing_weights=0, **gate):
    """Each layer is its weights and its bias. `seen` is what becomes of a layer's input."""

    def layer(index, expert, v):
        weights, bias = layers[index]
        return weights[expert].astype(float) @ seen(v) + (0 if bias is None else bias[expert])

    tokens = x.astype(float).reshape(-1, x.shape[-1])
    y = np.zeros(tokens.shape)
    for t, (token, row) in enumerate(zip(tokens, logits.astype(float), strict=True)):
        chosen = sorted(range(len(row)), key=lambda expert: -row[expert])[:k]
        shares = np.exp(row) / np.exp(row).sum() if mixing is None else mixing[t].astype(float)
        shares = shares / (shares[chosen].sum() if normalize_routing_weights else 1)
        for expert in chosen:
            linear = layer(2, expert, token) if len(layers) > 2 else 1
            y[t] += shares[expert] * layer(1, expert, activated(layer(0, expert, token), linear, **gate))
    return y.reshape(x.shape)


def shapes_of(gate, has_fc3=False):
    first = (EXPERTS, INNER * (2 if gate.get("swiglu_fusion") else 1), HIDDEN)
    return [first, (EXPERTS, HIDDEN, INNER), first][: 2 + has_fc3]


def dense(gate, has_fc3=False, has_bias=True):
    shapes = enumerate(shapes_of(gate, has_fc3))
    return [(normal(*shape, seed=i) / 8, normal(*shape[:2], seed=i) if has_bias else None) for i, shape in shapes]


def moe_node(layers, logits=LOGITS, **attributes):
    return vendor_node("MoE", X, logits, *(x for layer in layers for x in layer), **attributes)


def judged(case, y):
    [status] = verdicts(*case, {"y0": y.astype(np.float32)})
    return status


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11, strict=True)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.75, "activation_beta": 1.0, "swiglu_limit": 0.75}
ON_THE_CPU = [{}, *({"activation_type": kind} for kind in ("gelu", "silu", "identity")), SWIGLU, CLAMPED]
ELSEWHERE = [
    {"activation_type": "relu2"},
    CLAMPED | {"swiglu_fusion": 2},
    CLAMPED | {"swiglu_limit_after_activation": 1},
    *({"activation_type": "geglu", "swiglu_fusion": fusion} for fusion in (1, 2)),
]


@pytest.mark.parametrize("gate", ON_THE_CPU + ELSEWHERE, ids=str)
@pytest.mark.parametrize("routing", [{}, {"k": 2}, {"k": 3, "normalize_routing_weights": 1}], ids=str)
def test_moe(gate, routing):
    layers = dense(gate, has_bias=bool(routing))
    y = vendor_result("MoE", X, LOGITS, *layers[0], *layers[1], **gate, **routing)
    assert_close(y, loop(X, LOGITS, layers, **gate, **routing))


@pytest.mark.parametrize("gate", [{"activation_type": "silu"}, CLAMPED | {"swiglu_fusion": 0}], ids=str)
def test_fc3_is_the_linear_half_of_the_gate(gate):
    layers = dense(gate, has_fc3=True)
    y = vendor_result("MoE", X[0], LOGITS[:3], *layers[0], *layers[1], *layers[2], k=2, **gate)
    assert_close(y, loop(X[0], LOGITS[:3], layers, k=2, **gate))


@pytest.mark.parametrize("gate", ON_THE_CPU, ids=str)
def test_moe_is_sharp(gate):
    assert_sharp(*moe_node(dense(gate), k=2, **gate))


def test_gelu_is_one_of_two_functions_and_no_third():
    layers = dense({})
    case = moe_node(layers, activation_type="gelu")
    for kind, status in ("gelu", "right"), ("geglu", "right"), ("silu", "wrong"):
        assert judged(case, loop(X, LOGITS, layers, activation_type=kind)) == status


def test_a_tie_may_go_to_either_expert_but_not_to_a_worse_one():
    layers, logits = dense({}), np.tile(np.float32([1, 2, 1, 0]), (6, 1))
    case = moe_node(layers, logits, k=2)
    shares = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum(1, keepdims=True)
    for ranks, status in ([2, 3, 1, 0], "right"), ([1, 3, 2, 0], "right"), ([0, 3, 1, 2], "wrong"):
        assert judged(case, loop(X, np.tile(ranks, (6, 1)), layers, shares, k=2)) == status


@pytest.mark.parametrize(
    ("changes", "attributes", "error", "words"),
    [
        ({}, {"k": 5}, InvalidNode, "k must lie"),
        ({}, {"activation_type": "tanh"}, InvalidNode, "activation_type"),
        ({}, SWIGLU, InvalidNode, "fc1 must have weights of shape"),
        ({}, {"swiglu_fusion": 3}, InvalidNode, "swiglu_fusion"),
        ({}, {"activation_type": "swiglu"}, UnsupportedOperator, "no documented meaning"),
        ({}, {"use_sparse_mixer": 1}, UnsupportedOperator, "sparse mixer"),
        ({1: LOGITS[:5]}, {}, InvalidNode, "a row for each token"),
        ({3: normal(INNER)}, {}, InvalidNode, "bias of fc1"),
        ({4: normal(HIDDEN, INNER)}, {}, InvalidNode, "rank 3"),
        ({7: normal(EXPERTS, INNER)}, {}, InvalidNode, "no weights"),
    ],
)
def test_invalid_moe(changes, attributes, error, words):
    fc1, fc2 = dense({})
    with pytest.raises(error, match=words):
        vendor_result(
            "MoE", *(changes.get(i, x) for i, x in enumerate([X, LOGITS, *fc1, *fc2, None, None])), **attributes
        )


def quantised(gate, bits=(4, 4), size=None, has_zeros=True):
    """QMoE's inputs from the first layer's weights to the zero points, and the layers that they stand for."""
    inputs, zero_points, layers = [], [], []
    for i, (shape, width) in enumerate(zip(shapes_of(gate, len(bits) > 2), bits, strict=True)):
        groups = np.arange(shape[2]) // (size or shape[2])
        blocks = (*shape[:2], groups[-1] + 1)
        values, factors, bias = codes(*shape, bits=width, seed=i), scales(*blocks) / 2**width * 4, normal(*shape[:2])
        zeros = 2 ** (width - 1) - codes(*blocks, bits=1, seed=i) * has_zeros
        inputs += [pack(values, width), factors if size else factors[..., 0], bias]
        zero_points.append(pack(zeros if size else zeros[..., 0], width) if has_zeros else None)
        layers.append((dequantised(values, factors, zeros, groups), bias))
    return [*(inputs + [None] * 3)[:9], *[*zero_points, None][:3]], layers


TOP_2 = {"k": 2, "normalize_routing_weights": 1}


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("size", [None, 16])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_qmoe(bits, size, has_zeros):
    inputs, layers = quantised(CLAMPED, (bits, bits), size, has_zeros)
    attributes = {"expert_weight_bits": bits, "block_size": size} | CLAMPED | TOP_2
    assert_close(vendor_result("QMoE", X, LOGITS, *inputs, **attributes), loop(X, LOGITS, layers, **CLAMPED, **TOP_2))
    if bits < 8 or not size:
        assert_sharp(*vendor_node("QMoE", X, LOGITS, *inputs, **attributes))


def test_each_layer_may_have_its_own_width():
    inputs, layers = quantised({}, (2, 4, 8), 16)
    y = vendor_result("QMoE", X, LOGITS, *inputs, block_size=16, fc1_expert_weight_bits=2, fc3_expert_weight_bits=8)
    assert_close(y, loop(X, LOGITS, layers))


def test_the_scale_of_a_whole_row_may_have_an_axis_for_its_one_block():
    inputs, layers = quantised({})
    inputs[1], inputs[4] = inputs[1][..., None], inputs[4][..., None]
    assert_close(vendor_result("QMoE", X, LOGITS, *inputs), loop(X, LOGITS, layers))


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights_mix_the_experts_that_the_logits_choose(normalize):
    (inputs, layers), mixing = quantised({}), scales(6, EXPERTS)
    routing = {"k": 2, "normalize_routing_weights": normalize}
    assert_close(
        vendor_result("QMoE", X, LOGITS, *inputs, mixing, **routing), loop(X, LOGITS, layers, mixing, **routing)
    )
    assert_sharp(*vendor_node("QMoE", X, LOGITS, *inputs, mixing, **routing))


@pytest.mark.parametrize(
    ("changes", "attributes", "error", "words"),
    [
        ({}, {"quant_type": "fp4"}, UnsupportedOperator, "quant_type"),
        ({}, {"weights_prepacked": 1}, UnsupportedOperator, "prepacked"),
        ({}, {"expert_weight_bits": 3}, UnsupportedOperator, "2, 4 or 8 bits"),
        ({}, {"block_size": 128}, InvalidNode, "does not divide"),
        ({}, {"block_size": 16}, InvalidNode, "scales must have shape"),
        ({4: None}, {}, InvalidNode, "needs scales"),
        ({7: scales(EXPERTS, INNER)}, {}, InvalidNode, "no weights"),
        ({9: np.zeros((1, 16), np.uint8)}, {}, InvalidNode, "zero points"),
        ({12: scales(6, 2)}, {}, InvalidNode, "router_weights"),
    ],
)
def test_invalid_qmoe(changes, attributes, error, words):
    inputs = [changes.get(i, x) for i, x in enumerate([*quantised({})[0], None])]
    with pytest.raises(error, match=words):
        vendor_result("QMoE", X, LOGITS, *inputs, **attributes)


def through_int8(x):
    return rounded_to_integers(x, 32)


@pytest.mark.parametrize(("bits", "level"), [(4, 4), (8, 0)])
def test_bugs_behind_the_int8_activations_of_experts_are_caught(bits, level):
    x, logits, (inputs, layers) = normal(64, HIDDEN), normal(64, EXPERTS), quantised(SWIGLU, (bits, bits), 32)
    attributes = {"expert_weight_bits": bits, "block_size": 32, "accuracy_level": level} | SWIGLU | TOP_2
    case = with_weights(*vendor_node("QMoE", x, logits, *inputs, **attributes), inputs=2)

    def result(layers=layers, seen=through_int8, **changes):
        return loop(x, logits, layers, seen=seen, **SWIGLU | TOP_2 | changes)

    assert verdicts(*case) == {"right"}
    assert judged(case, result()) == "right"
    one_row = layers[1][0].copy()
    one_row[2, 5] *= 2
    faults = {
        "1%": result() * 1.01,
        "one scale": result([layers[0], (one_row, layers[1][1])]),
        "zero points": result([(layers[0][0] + 0.03, layers[0][1]), layers[1]]),
        "not normalised": result(normalize_routing_weights=0),
        "five bits": result(seen=lambda x: rounded_to_integers(x, 32, top=15)),
    }
    assert {name: judged(case, y) for name, y in faults.items()} == dict.fromkeys(faults, "wrong")


@pytest.mark.parametrize(("bits", "size", "level"), [(4, 32, 0), (4, 32, 1), (4, None, 4), (8, None, 0), (2, 32, 0)])
def test_other_experts_get_no_int8_activations(bits, size, level):
    inputs, layers = quantised({}, (bits, bits), size)
    case = vendor_node("QMoE", X, LOGITS, *inputs, expert_weight_bits=bits, block_size=size, accuracy_level=level)
    assert judged(case, loop(X, LOGITS, layers)) == "right"
    assert judged(case, loop(X, LOGITS, layers, seen=through_int8)) == "wrong"


def test_a_layer_with_int8_activations_passes_and_a_fault_in_it_is_named():
    inputs, _ = quantised(SWIGLU, size=32)
    weights = dict(zip(["w1", "s1", "b1", "w2", "s2"], inputs, strict=False))
    weights |= {"w": pack(codes(HIDDEN, 2, 32, bits=4), 4), "s": scales(HIDDEN, 2) / 4, "r": normal(HIDDEN, EXPERTS)}
    int8 = {"domain": DOMAIN, "block_size": 32, "accuracy_level": 4}
    nodes = [
        node("MatMulNBits", "x, w, s", "projection", K=HIDDEN, N=HIDDEN, **int8),
        node("MatMul", "projection, r", "router"),
        node("QMoE", "projection, router, w1, s1, b1, w2, s2", "experts", **int8, **SWIGLU, **TOP_2),
    ]
    feeds = {"x": normal(32, HIDDEN)}
    model = make_model(nodes, feeds, weights=weights, domains={DOMAIN: 1})
    [result] = refinterp.check(model, ["onnxruntime"], feeds).results
    assert result.verdict == "pass"
    [caution] = (caution for caution in result.cautions if "int8 activations, as accuracy_level=4" in caution.message)
    assert caution.nodes == ("projection", "experts")
    faulty = check_planted(model, feeds, faults={"wrong": ["projection", "experts"], "factor": 1.01})
    assert {name for finding in faulty.findings for name in finding.nodes} == {"projection", "experts"}
