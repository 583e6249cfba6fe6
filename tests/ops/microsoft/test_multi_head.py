"""Attention, QAttention and MultiHeadAttention against plain loops, and faults planted beside what they forgive."""

import numpy as np
import onnx
import pytest

import refinterp
from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.models import normal
from tests.ops.microsoft.attention_loops import all_queries, causal, changed, heads_of, int32, one_ulp_up
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import runtime_outputs, verdicts

X, W, B = normal(2, 5, 12), normal(12, 48) / 3, normal(48)
QUERIES, KEYS, VALUES = (heads_of(x, 2) for x in np.split(X.astype(float) @ W + B, 3, axis=2))
PAST = normal(2, 2, 2, 3, 8)
KEPT = np.array([[0, 1, 1, 1, 0], [1, 1, 1, 0, 0]])
LOWEST = float(np.finfo(np.float32).min)


def close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-6, rtol=0)


def padding(kept, fill=-1e4):
    return np.where(np.asarray(kept)[:, None, None], 0, fill)


def status(node, y):
    [verdict] = verdicts(*node, {"y0": y.astype(np.float32)})
    return verdict


@pytest.mark.parametrize(
    ("mask", "kept"),
    [
        (KEPT, KEPT),
        (KEPT[:, None].repeat(5, 1), KEPT),
        ([4, 3, 1, 0], KEPT),
        ([4, 3], np.arange(5) < [[4], [3]]),
        ([4, 3, 0, 5, 10, 0, 5, 10], np.arange(5) < [[4], [3]]),
    ],
)
def test_each_form_of_mask_adds_the_filter_value(mask, kept):
    added = normal(1, 2, 5, 5)
    y = vendor_result("Attention", X, W, B, int32(mask), None, added, num_heads=2, mask_filter_value=-2.0, scale=0.5)
    close(y, all_queries(QUERIES, KEYS, VALUES, padding(kept, -2) + added, scale=0.5))


def test_values_may_have_another_width_and_the_bias_may_be_absent():
    q, k, v = (heads_of(x, 2) for x in np.split(X.astype(float) @ W, [20, 40], axis=2))
    close(vendor_result("Attention", X, W, num_heads=2, qkv_hidden_sizes=[20, 20, 8]), all_queries(q, k, v))


@pytest.mark.parametrize("rows", [3, 10])
def test_a_past_comes_before_the_new_tokens(rows):
    past = np.pad(PAST, [(0, 0)] * 3 + [(0, rows - 3), (0, 0)], constant_values=np.nan)
    settings = {"num_heads": 2, "unidirectional": 1, "past_present_share_buffer": int(rows > 3), "outputs": 2}
    y, present = vendor_result("Attention", X, W, B, None, past, None, int32(3), **settings)
    expected = np.concatenate([PAST, [KEYS, VALUES]], axis=3)
    close(y, all_queries(QUERIES, *expected, causal(5, 8)))
    close(present[:, :, :, :8], expected)
    assert present.shape[3] == max(rows, 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_onnxruntime_passes_at_minilms_size_and_a_small_error_does_not(dtype):
    x, *weights = (each.astype(dtype) for each in (normal(2, 48, 384), normal(384, 1152) / 12, normal(1152)))
    assert_sharp(*vendor_node("Attention", x, *weights, int32([48, 17]), num_heads=12))
    assert verdicts(*vendor_node("Attention", x[:, :1].repeat(48, 1), *weights, num_heads=12)) == {"right"}


def test_the_projections_room_hides_no_fault_in_one_of_them():
    x, w, b = normal(1, 32, 256), normal(256, 768) / 16, normal(768)
    for part in range(3):
        spoiled = w * np.where(np.arange(768) // 256 == part, np.float32(1.0002), 1)
        outputs = runtime_outputs(*vendor_node("Attention", x, spoiled, b, num_heads=4))
        assert verdicts(*vendor_node("Attention", x, w, b, num_heads=4), outputs) == {"wrong"}


def test_the_past_must_be_copied_to_the_bit_and_the_new_tokens_nearly():
    node = vendor_node("Attention", X, W, B, None, PAST, num_heads=2, unidirectional=1, outputs=2)
    outputs = runtime_outputs(*node)
    assert verdicts(*node, changed(outputs, "y1", np.s_[1, 0, 0, 3, 0], one_ulp_up)) == {"right"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[1, 0, 0, 2, 0], one_ulp_up)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[1, 0, 0, 3, 0], lambda x: x + 1e-4)) == {"wrong"}


@pytest.mark.parametrize("fill", [-1e4, LOWEST, -np.inf])
def test_onnxruntime_passes_with_padding_on_the_left(fill):
    settings = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": fill}
    assert_sharp(*vendor_node("Attention", X, W, B, int32([[0, 0, 1, 1, 1], [1] * 5]), **settings))


def test_only_a_query_with_nothing_but_padding_behind_it_may_look_ahead():
    node = vendor_node("Attention", X, W, B, int32(KEPT), num_heads=2, unidirectional=1)
    added = padding(KEPT) + causal(5, 5)
    assert status(node, all_queries(QUERIES, KEYS, VALUES, added)) == "right"
    assert status(node, all_queries(QUERIES, KEYS, VALUES, np.maximum(added, -1e4))) == "right"
    added[0, 0, 1, 2] = 0
    assert status(node, all_queries(QUERIES, KEYS, VALUES, np.maximum(added, -1e4))) == "wrong"


def test_a_query_that_sees_no_key_gives_zero_or_nan_and_nothing_else():
    node = vendor_node("Attention", X, W, B, int32([0, 5]), num_heads=2, mask_filter_value=-np.inf)
    y = all_queries(QUERIES, KEYS, VALUES)
    assert status(node, y) == "wrong"
    assert status(node, y * [[[0]], [[1]]]) == status(node, y * [[[np.nan]], [[1]]]) == "right"
    assert status(node, y * np.nan) == "wrong"


@pytest.mark.parametrize("columns", [(), (192,)])
def test_quantised_attention_is_that_of_the_real_numbers(columns):
    numbers = np.random.default_rng(0)
    x, w = numbers.integers(0, 256, (2, 9, 64), np.uint8), numbers.integers(0, 256, (64, 192), np.uint8)
    scale, zero = (
        numbers.uniform(0.001, 0.002, columns).astype(np.float32),
        numbers.integers(120, 130, columns, np.uint8),
    )
    inputs = x, w, normal(192), np.float32(2**-6), scale, int32([9, 4]), np.uint8(131), zero
    merged = (x - 131.0) / 64 @ ((w - zero.astype(float)) * scale) + normal(192)
    expected = all_queries(*(heads_of(y, 4) for y in np.split(merged, 3, 2)), padding(np.arange(9) < [[9], [4]]))
    close(vendor_result("QAttention", *inputs, num_heads=4), expected)
    assert_sharp(*vendor_node("QAttention", *inputs, num_heads=4))


def test_products_that_saturate_in_the_projection_are_named(tmp_path):
    numbers = np.random.default_rng(0)
    x, w = numbers.integers(0, 256, (1, 5, 12), np.uint8), numbers.integers(-128, 128, (12, 48), np.int8)
    pairs = (x.astype(int)[..., None] * w).reshape(1, 5, 6, 2, 48).sum(3)
    merged = (np.clip(pairs, -(2**15), 2**15 - 1).sum(2) - 128 * w.sum(0)) * 2.0**-15 + B
    np.savez(tmp_path / "run.npz", y0=all_queries(*(heads_of(y, 2) for y in np.split(merged, 3, 2))).astype(np.float32))
    scales = np.float32(2**-7), np.float32(2**-8)
    model, feeds = vendor_node("QAttention", x, w, B, *scales, None, np.uint8(128), num_heads=2)
    [finding] = refinterp.check(model, f"recorded:{tmp_path / 'run.npz'}", feeds).findings
    assert "saturated at 16 bits" in finding.explanation


Q, K, V = (normal(2, 5, 16, seed=seed) for seed in range(3))
SPLIT = [heads_of(x, 2) for x in (Q, K, V)]
BIASED = [x + bias.reshape(2, 1, 8) for x, bias in zip(SPLIT, np.split(B, 3), strict=True)]


def packed(*parts):
    return np.stack([x.reshape(2, 5, 2, 8) for x in parts], axis=3)


@pytest.mark.parametrize("inputs", [(Q, K, V), (packed(Q, K, V), None, None), (Q, packed(K, V), None)])
def test_multi_head_attention_adds_its_bias_in_each_layout(inputs):
    y, keys, values, scores = vendor_result("MultiHeadAttention", *inputs, B, int32(KEPT), num_heads=2, outputs=4)
    close(y, all_queries(*BIASED, padding(KEPT)))
    close([keys, values], BIASED[1:])
    np.testing.assert_allclose(scores, BIASED[0] @ BIASED[1].swapaxes(2, 3) / 8**0.5 + padding(KEPT), rtol=1e-6)


def test_keys_that_come_in_heads_have_had_their_bias():
    close(vendor_result("MultiHeadAttention", Q, *PAST, B, num_heads=2), all_queries(BIASED[0], *PAST))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_onnxruntime_passes_in_whispers_cross_attention_and_a_small_error_does_not(dtype):
    shapes = (1, 4, 384), (1, 1500, 384), (1, 1500, 384), (1152,)
    inputs = [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    assert_sharp(*vendor_node("MultiHeadAttention", *inputs, num_heads=6))


def test_a_beam_reads_the_tokens_of_the_beams_that_it_came_from():
    """The buffer's last row is beyond the tokens, and so is open."""
    buffers = np.pad(PAST, [(0, 0)] * 3 + [(0, 2), (0, 0)])
    sources = int32([[[1, 0, 1, 0, 0], [1, 1, 0, 0, 0]]])
    inputs = Q[:, :1], K[:, :1], V[:, :1], None, None, None, *buffers, int32([3]), sources
    node = vendor_node("MultiHeadAttention", *inputs, num_heads=2, outputs=3)
    own = np.concatenate([PAST, [x[:, :, :1] for x in SPLIT[1:]]], axis=3)
    seen = own.copy()
    for beam, token in np.ndindex(2, 3):
        seen[:, beam, :, token] = own[:, sources[0, beam, token], :, token]
    assert status(node, all_queries(SPLIT[0][:, :, :1], *seen)) == "right"
    assert status(node, all_queries(SPLIT[0][:, :, :1], *own)) == "wrong"
    outputs = runtime_outputs(*node)
    assert verdicts(*node, changed(outputs, "y1", np.s_[:, :, 4], 9)) == {"right"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[1, 1, 3, 7], one_ulp_up)) == {"wrong"}


def test_a_shared_buffer_is_open_only_beyond_its_tokens():
    buffer = np.pad(PAST, [(0, 0)] * 3 + [(0, 7), (0, 0)])
    node = vendor_node(
        "Attention", X, W, B, None, buffer, None, int32(3), num_heads=2, past_present_share_buffer=1, outputs=2
    )
    present = np.concatenate([PAST, [KEYS, VALUES], np.full((2, 2, 2, 2, 8), np.nan)], axis=3).astype(np.float32)
    assert verdicts(*node, {"y1": present}) == {"right"}
    assert verdicts(*node, changed({"y1": present}, "y1", np.s_[0, 1, 1, 7], 0)) == {"wrong"}


def test_the_score_of_a_later_token_may_be_zero_or_very_low_and_nothing_else():
    node = vendor_node("MultiHeadAttention", Q, K, V, num_heads=2, unidirectional=1, outputs=4)
    node[0].graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # onnxruntime can't infer it
    outputs = runtime_outputs(*node)
    for key, score, verdict in (2, 0, "right"), (2, -np.inf, "right"), (2, -50, "wrong"), (1, -np.inf, "wrong"):
        assert verdicts(*node, changed(outputs, "y3", np.s_[0, 0, 1, key], score)) == {verdict}


def test_fewer_queries_than_keys_start_together_or_end_together_but_not_both():
    node = vendor_node("MultiHeadAttention", Q[:, :3], K, V, num_heads=2, unidirectional=1)
    from_first, to_last = causal(5, 5)[:3], causal(3, 5)
    for added, verdict in (from_first, "right"), (to_last, "right"), ([*from_first[:2], to_last[2]], "wrong"):
        assert status(node, all_queries(SPLIT[0][:, :, :3], *SPLIT[1:], added)) == verdict


@pytest.mark.parametrize(
    ("name", "inputs", "settings", "error", "cause"),
    [
        ("Attention", (X, W, B[:5]), {}, InvalidNode, r"bias must have the shape \[48\]"),
        ("Attention", (X, W, B), {"qkv_hidden_sizes": [16, 20, 12]}, InvalidNode, "can't give Q, K and V"),
        ("Attention", (X, W, B, int32([6, 1])), {}, InvalidNode, "between 0 and 5"),
        ("Attention", (X, W, B, int32([1, 1, 1])), {}, InvalidNode, "doesn't fit 2 sequences"),
        ("Attention", (X, W, B, None, PAST[:, :, :1]), {}, InvalidNode, "can't hold heads"),
        ("Attention", (X, W, B), {"do_rotary": 1}, UnsupportedOperator, "rotary"),
        ("Attention", (X, W, B, int32(np.ones((2, 1, 6, 6)))), {}, UnsupportedOperator, "4 axes"),
        ("MultiHeadAttention", (Q, K), {}, InvalidNode, "does not pack 2 tensors"),
        ("MultiHeadAttention", (Q, K, V, None, None, None, *PAST, int32(1)), {}, InvalidNode, "leaves room for 5"),
    ],
)
def test_what_has_no_meaning_is_refused(name, inputs, settings, error, cause):
    with pytest.raises(error, match=cause):
        vendor_result(name, *inputs, num_heads=2, **settings)
