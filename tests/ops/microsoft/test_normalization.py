"""The fused layer normalisations and BERT's embedding layer, against NumPy and onnxruntime."""

import numpy as np
import pytest

from refinterp.errors import InvalidNode
from tests.judge.recordings import check_tensors
from tests.models import normal, single_node
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import runtime_outputs, verdicts

X, SKIP = 3 * normal(2, 9, 384), normal(2, 9, 384, seed=1)
GAMMA, BETA, BIAS = (normal(384, seed=seed) for seed in range(3))
EARLY = {"domain": "", "opset": 14}
IDS = np.random.default_rng(0).integers(0, 50, (2, 9), np.int32)
SEGMENTS, MASK = IDS % 2, (np.arange(9) < np.array([[9], [4]])).astype(np.int32)
WORDS, POSITIONS, KINDS = normal(50, 384), normal(50, 384, seed=1), normal(2, 384)
EMBED = [IDS, SEGMENTS, WORDS, POSITIONS, KINDS, GAMMA, BETA]
X64, WORDS64 = X.astype(float), WORDS.astype(float)


def layer(x, epsilon=1e-12):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon) * GAMMA


def rms(x, epsilon=1e-12):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * GAMMA


CASES = [
    ("LayerNormalization", [X / 512, GAMMA, BETA], EARLY, layer(X64 / 512, 1e-5) + BETA),
    ("SimplifiedLayerNormalization", [X / 512, GAMMA], EARLY, rms(X64 / 512, 1e-5)),
    ("SkipLayerNormalization", [X / 512, SKIP / 512, GAMMA], {}, layer((X64 + SKIP) / 512)),
    (
        "SkipLayerNormalization",
        [X, SKIP[0], GAMMA, BETA, BIAS],
        {"epsilon": 0.5},
        layer(X64 + SKIP[0] + BIAS, 0.5) + BETA,
    ),
    ("SkipSimplifiedLayerNormalization", [X / 512, SKIP[:1] / 512, GAMMA], {}, rms((X64 + SKIP[0]) / 512)),
    ("SkipSimplifiedLayerNormalization", [X[0], SKIP[0], GAMMA, BIAS], {}, rms(X64[0] + SKIP[0] + BIAS)),
    ("EmbedLayerNormalization", EMBED, {}, layer(WORDS64[IDS] + POSITIONS[:9] + KINDS[SEGMENTS]) + BETA),
    (
        "EmbedLayerNormalization",
        [IDS, None, WORDS, POSITIONS, None, GAMMA, BETA, MASK, IDS[1:]],
        {},
        layer(WORDS64[IDS] + POSITIONS[IDS[1]]) + BETA,
    ),
]
IDENTIFIERS = [case[0] for case in CASES]


def in_type(dtype, inputs):
    return [x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for x in inputs]


@pytest.mark.parametrize(("name", "inputs", "options", "expected"), CASES, ids=IDENTIFIERS)
def test_the_result_is_that_of_the_formula(name, inputs, options, expected):
    np.testing.assert_allclose(vendor_result(name, *inputs, **options), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("name", "inputs", "options", "_"), CASES, ids=IDENTIFIERS)
def test_onnxruntime_passes_and_a_small_error_does_not(name, inputs, options, _, dtype):
    assert_sharp(*vendor_node(name, *in_type(dtype, inputs), **options, outputs=1 + name.startswith("Embed")))


@pytest.mark.parametrize(
    ("name", "inputs", "options", "output"),
    [
        ("SimplifiedLayerNormalization", [X, GAMMA], EARLY | {"outputs": 2}, "y1"),
        ("LayerNormalization", [X, GAMMA], EARLY | {"outputs": 3}, "y2"),
        ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], {"outputs": 4}, "y1"),
        ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], {"outputs": 4}, "y2"),
        ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], {"outputs": 4}, "y3"),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], {"outputs": 4}, "y2"),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], {"outputs": 4}, "y3"),
        ("EmbedLayerNormalization", [*EMBED, MASK], {"outputs": 3}, "y2"),
    ],
)
def test_further_outputs_are_judged(name, inputs, options, output):
    assert_sharp(*vendor_node(name, *inputs, **options), output=output)


@pytest.mark.parametrize(
    ("name", "formula"), [("SkipLayerNormalization", layer), ("SkipSimplifiedLayerNormalization", rms)]
)
def test_the_sum_may_be_rounded_in_any_order_but_a_term_may_not_be_off(name, formula):
    """The bias cancels most of the input, so the order of the additions shows."""
    x, bias, beta = X + 200, BIAS - 200, [None] * (formula is layer)
    model, feeds = vendor_node(name, x, SKIP, GAMMA, *beta, bias)

    def verdict(total):
        return verdicts(model, feeds, {"y0": formula(total.astype(float)).astype(np.float32)})

    assert verdict((x + SKIP) + bias) == verdict(x + (SKIP + bias)) == verdict((x + bias) + SKIP) == {"right"}
    assert verdict((x + bias) + SKIP * np.float32(1.002)) == {"wrong"}


@pytest.mark.parametrize(("name", "inputs", "options", "_"), CASES, ids=IDENTIFIERS)
def test_another_epsilon_or_a_dropped_operand_is_wrong(name, inputs, options, _):
    model, feeds = vendor_node(name, *inputs, **options, outputs=1 + name.startswith("Embed"))
    other, _ = vendor_node(name, *inputs, **options | {"epsilon": 1e-3}, outputs=len(model.graph.output))
    assert verdicts(model, feeds, runtime_outputs(other, feeds)) == {"wrong"}
    for operand in (key for key, x in feeds.items() if x.dtype == np.float32):
        dropped = runtime_outputs(model, feeds | {operand: feeds[operand] * 0})
        assert verdicts(model, feeds, dropped) == {"wrong"}, operand


@pytest.mark.parametrize(
    ("name", "inputs", "count"),
    [("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], 4), ("EmbedLayerNormalization", EMBED, 2)],
)
def test_a_convention_for_the_second_output_excuses_no_fault_in_the_first(name, inputs, count):
    model, feeds = vendor_node(name, *inputs, outputs=count)
    outputs = runtime_outputs(model, feeds)
    outputs["y1"] += 1
    [disputed] = check_tensors(model, feeds, outputs).findings
    [plain] = check_tensors(model, feeds, outputs | {"y0": outputs["y0"] * np.float32(1.001)}).findings
    assert disputed.caveat
    assert not plain.caveat


def test_a_variance_that_loses_the_result_is_wrong():
    x = X / 30 + 100
    total = x + SKIP / 30
    mean = total.mean(-1, keepdims=True)
    one_pass = (total - mean) / np.sqrt(np.mean(total * total, -1, keepdims=True) - mean * mean) * GAMMA
    model, feeds = vendor_node("SkipLayerNormalization", x, SKIP / 30, GAMMA)
    assert verdicts(model, feeds, {"y0": layer(total.astype(float)).astype(np.float32)}) == {"right"}
    assert verdicts(model, feeds, {"y0": one_pass}) == {"wrong"}


def test_a_mask_with_gaps_has_two_indices_and_no_third():
    mask = np.array([[1, 1, 0, 1, 1, 1, 0, 0, 0], [1] * 9], np.int32)
    model, feeds = vendor_node("EmbedLayerNormalization", *EMBED, mask, outputs=2)
    y = runtime_outputs(model, feeds)["y0"]
    found = {n: verdicts(model, feeds, {"y0": y, "y1": np.array([n, 9], np.int32)}) for n in (2, 3, 5, 6)}
    assert [n for n, statuses in found.items() if "wrong" not in statuses] == [2, 5]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("SkipLayerNormalization", [X, SKIP[:, :1], GAMMA], "skip must have the shape"),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA[:1]], "gamma must have the shape"),
        ("EmbedLayerNormalization", [-IDS, *EMBED[1:]], r"each word must lie in \[0, 50\)"),
        ("EmbedLayerNormalization", [IDS, None, *EMBED[2:]], "come together"),
    ],
)
def test_invalid_nodes_are_refused(name, inputs, message):
    with pytest.raises(InvalidNode, match=message):
        vendor_result(name, *inputs)


def test_embeddings_in_bytes():
    codes = [np.int8(np.rint(25 * x)) for x in EMBED[2:]]
    scales, zeros = list(np.float32([0.04, 0.03, 0.02, 0.05, 0.01])), list(np.int8([1, -2, 3, 0, 5]))
    words, positions, kinds, gamma, beta = ((x - float(z)) * s for x, s, z in zip(codes, scales, zeros, strict=True))
    inputs = [IDS, SEGMENTS, *codes, MASK, *scales, *zeros]
    y, lengths = vendor_result("QEmbedLayerNormalization", *inputs, outputs=2)
    np.testing.assert_allclose(y, layer(words[IDS] + positions[:9] + kinds[SEGMENTS]) / GAMMA * gamma + beta, atol=1e-6)
    assert lengths.tolist() == [9, 4]
    assert_sharp(*vendor_node("QEmbedLayerNormalization", *inputs, outputs=2))


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1.001), (np.float16, 1.02)])
@pytest.mark.parametrize(("has_skip", "last", "silu"), [(0, 1, 1), (0, 0, 0), (1, 1, 0), (1, 0, 1)])
def test_groups_against_the_standard_nodes_on_onnxruntime(has_skip, last, silu, dtype, error):
    """onnxruntime has no CPU kernel for these two."""
    x, skip, bias, gamma, beta = in_type(dtype, [normal(2, 32, 8, 8), normal(2, 32), BIAS[:32], GAMMA[:32], BETA[:32]])
    total = x + skip[..., None, None] + bias[:, None, None] if has_skip else x
    z = runtime_outputs(*single_node("GroupNormalization", total, gamma, beta, num_groups=4, opset=21))["y0"]
    z = z.astype(float)
    x, y = (np.moveaxis(t, 1, -1) if last else t for t in (x, z / (1 + np.exp(-z)) if silu else z))
    name, further = ("SkipGroupNorm", [skip, bias]) if has_skip else ("GroupNorm", [])
    model, feeds = vendor_node(name, x, gamma, beta, *further, groups=4, activation=silu, channels_last=last)
    assert verdicts(model, feeds, {"y0": y.astype(dtype)}) == {"right"}
    assert verdicts(model, feeds, {"y0": (y * error).astype(dtype)}) == {"wrong"}
