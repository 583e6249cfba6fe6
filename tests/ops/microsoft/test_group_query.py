"""GroupQueryAttention against plain loops, and faults planted beside all that it leaves open."""

import numpy as np
import pytest

import refinterp
from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.oracle.registry import schema_of
from tests.models import normal
from tests.ops.microsoft.attention_loops import (
    all_queries,
    causal,
    changed,
    heads_of,
    int32,
    one_ulp_up,
    tables,
    turned,
)
from tests.ops.microsoft.nodes import DOMAIN, assert_sharp, vendor_node
from tests.ops.statuses import runtime_outputs, verdicts

Q, K, V = normal(2, 6, 128), normal(2, 6, 64, seed=1), normal(2, 6, 64, seed=2)
PAST = {"past_key": normal(2, 2, 8, 32, seed=3), "past_value": normal(2, 2, 8, 32, seed=4)}
COS, SIN = tables(16, 16)
ROTARY = {"do_rotary": 1, "cos_cache": COS, "sin_cache": SIN}


def gqa(lengths, total=None, query=Q, key=K, value=V, outputs=3, **settings):
    """A model and its feeds. Settings are inputs or attributes, by their names in the documents."""
    settings = {"num_heads": 4, "kv_num_heads": 2, "query": query, "key": key, "value": value} | settings
    settings |= {"seqlens_k": int32(lengths) - 1, "total_sequence_length": int32(total or max(lengths))}
    inputs = [settings.pop(formal.name, None) for formal in schema_of(DOMAIN, "GroupQueryAttention", 1).inputs]
    while inputs[-1] is None:
        inputs.pop()
    return vendor_node("GroupQueryAttention", *inputs, outputs=outputs, **settings)


def tokens(start, end, sequences=slice(None)):
    return {"query": Q[sequences, start:end], "key": K[sequences, start:end], "value": V[sequences, start:end]}


def oracle(model, feeds):
    return list(refinterp.Interpreter(model).run(feeds).values())


def rotated(heads, interleaved=False, cos=COS, sin=SIN):
    result = heads.copy()
    for b, h, t in np.ndindex(heads.shape[:3]):
        result[b, h, t] = turned(heads[b, h, t], cos[t], sin[t], interleaved)
    return result


def close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-6, rtol=0)


QUERIES, KEYS, VALUES = heads_of(Q, 4), heads_of(K, 2), heads_of(V, 2)
BIAS = normal(1, 4, 6, 6)


@pytest.mark.parametrize(
    ("settings", "added", "in_loop"),
    [
        ({}, causal(6, 6), {}),
        ({"causal": 0, "scale": 0.25}, 0.0, {"scale": 0.25}),
        ({"local_window_size": 3, "scale": 0.0}, causal(6, 6, 3), {}),
        ({"softcap": 1.5, "attention_bias": BIAS}, causal(6, 6) + BIAS, {"softcap": 1.5}),
        ({"smooth_softmax": 1}, causal(6, 6), {"sink": 0.0}),
        ({"head_sink": np.full(4, 1.5, np.float32), "softcap": 1.5}, causal(6, 6), {"sink": 1.5, "softcap": 1.5}),
    ],
)
def test_a_prompt_matches_a_loop(settings, added, in_loop):
    y, keys, values = oracle(*gqa([6, 6], **settings))
    close(y, all_queries(QUERIES, KEYS, VALUES, added, **in_loop))
    assert np.array_equal(keys, KEYS) and np.array_equal(values, VALUES)


@pytest.mark.parametrize(("interleaved", "pairs"), [(0, 16), (1, 16), (0, 8)])
def test_packed_heads_are_rotated_from_the_first_position(interleaved, pairs):
    cos, sin = tables(16, pairs)
    settings = {"do_rotary": 1, "rotary_interleaved": interleaved, "cos_cache": cos, "sin_cache": sin}
    packed = np.concatenate([Q, K, V], axis=2)
    y, keys, _ = oracle(*gqa([6, 6], 6, packed, None, None, position_ids=np.full((2, 6), 3), **settings))
    turned_queries, turned_keys = (rotated(x, interleaved, cos[3:], sin[3:]) for x in (QUERIES, KEYS))
    close(y, all_queries(turned_queries, turned_keys, VALUES, causal(6, 6)))
    close(keys, turned_keys)


@pytest.mark.parametrize(("rows", "window"), [(0, -1), (8, -1), (3, 2), (2, 2)])
def test_a_padded_prompt_and_then_single_tokens_give_what_one_pass_gives(rows, window):
    """The cache grows, is a buffer, or slides. Whatever lies beyond its tokens is never read."""
    expected = all_queries(rotated(QUERIES), rotated(KEYS), VALUES, causal(6, 6, window if window > 0 else 6))
    settings = {"local_window_size": window, "sliding_window_cache": int(window > 0), **ROTARY}
    cache = [np.full((2, 2, rows, 32), np.nan, np.float32)] * 2
    y, *cache = oracle(*gqa([3, 2], **tokens(0, 3), past_key=cache[0], past_value=cache[1], **settings))
    close(y[0], expected[0, :3])
    close(y[1, :2], expected[1, :2])
    for at in np.array([[3, 2], [4, 3], [5, 4]]):
        step = [x[[0, 1], at, None] for x in (Q, K, V)]
        y, *cache = oracle(*gqa(at + 1, None, *step, past_key=cache[0], past_value=cache[1], **settings))
        close(y[:, 0], expected[[0, 1], at])
    assert cache[0].shape[2] == (rows or 6)


@pytest.mark.parametrize(("count", "held"), [(6, range(6)), (7, range(3, 7)), (9, range(3, 9)), (10, range(6, 10))])
def test_a_sliding_cache_holds_what_the_documents_picture_shows(count, held):
    x, empty = normal(1, count, 64), np.zeros((1, 2, 6, 32), np.float32)
    settings = {"num_heads": 2, "local_window_size": 4, "sliding_window_cache": 1}
    _, keys, _ = oracle(*gqa([count], count, x, x, x, past_key=empty, past_value=empty, **settings))
    assert np.array_equal(keys[:, :, : len(held)], heads_of(x, 2)[:, :, held])


def test_a_padded_chunk_appends_only_its_tokens():
    past = {"past_key": KEYS[:, :, :2].astype(np.float32), "past_value": VALUES[:, :, :2].astype(np.float32)}
    y, keys, _ = oracle(*gqa([6, 3], 9, **tokens(2, 6), query_seqlens=int32([4, 1]), **past))
    expected = all_queries(QUERIES, KEYS, VALUES, causal(6, 6))
    close(y[0], expected[0, 2:])
    close(y[1, 0], expected[1, 2])
    assert keys.shape[2] == 9 and np.array_equal(keys[1, :, :3], KEYS[1, :, :3])


def test_a_step_without_keys_only_reads_the_cache():
    past = {"past_key": KEYS.astype(np.float32), "past_value": VALUES.astype(np.float32)}
    y, _, _ = oracle(*gqa([6, 6], 6, Q[:, 5:], K[:, :0], V[:, :0], **past))
    close(y, all_queries(QUERIES[:, :, 5:], KEYS, VALUES))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("count", "lengths"), [(48, [48, 21]), (1, [600, 130])])
def test_onnxruntime_passes_at_smollm2s_size_and_a_small_error_does_not(count, lengths, dtype):
    cos, sin = tables(700, 32, dtype)
    past = {name: normal(2, 3, count + lengths[0], 64, seed=seed, dtype=dtype) for seed, name in enumerate(PAST)}
    settings = {"num_heads": 9, "kv_num_heads": 3, "do_rotary": 1, "cos_cache": cos, "sin_cache": sin}
    node = gqa(lengths, None, normal(2, count, 960, dtype=dtype), None, None, **past, **settings)
    assert_sharp(*node)
    assert_sharp(*node, output="y1")


def test_padding_may_hold_anything_and_the_tokens_beside_it_may_not():
    node = gqa([6, 4], **PAST, **ROTARY)
    outputs = runtime_outputs(*node)
    outputs = changed(changed(outputs, "y0", np.s_[1, 4:], 1e9), "y1", np.s_[1, :, 4:], np.nan)
    outputs = changed(outputs, "y2", np.s_[0, :, 6:], -7)
    assert verdicts(*node, outputs) == {"right"}
    assert verdicts(*node, changed(outputs, "y0", np.s_[1, 3, 0], lambda x: x + 1e-3)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y0", np.s_[0, 4:], 0)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[1, 0, 3, 0], lambda x: x + 1e-5)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y2", np.s_[0, 1, 5, 31], one_ulp_up)) == {"wrong"}


def test_a_chunks_padding_and_a_sliding_caches_spare_rows_are_open_and_their_neighbours_are_not():
    """Of 11 and 6 tokens, 8 rows with a window of 3 hold 5 and 6."""
    settings = {"query_seqlens": int32([4, 1]), "local_window_size": 3, "sliding_window_cache": 1}
    node = gqa([11, 6], **tokens(2, 6), **PAST, **settings)
    outputs = changed(changed(runtime_outputs(*node), "y0", np.s_[1, 1:], 9), "y1", np.s_[0, :, 5:], 9)
    assert verdicts(*node, changed(outputs, "y2", np.s_[1, :, 6:], 9)) == {"right"}
    for name, where in ("y0", np.s_[1, 0, 0]), ("y0", np.s_[0, 3, 0]), ("y1", np.s_[0, 0, 4]), ("y2", np.s_[1, 0, 5]):
        assert verdicts(*node, changed(outputs, name, where, lambda x: x + 1e-3)) == {"wrong"}


@pytest.mark.parametrize("shown", [1, 2])
def test_the_scores_of_padding_are_open_and_those_of_the_last_token_are_not(shown):
    node = gqa([6, 4], outputs=4, qk_output=shown)
    outputs = changed(runtime_outputs(*node), "y3", np.s_[1, :, 4:], 9)
    assert verdicts(*node, outputs) == {"right"}
    assert verdicts(*node, changed(outputs, "y3", np.s_[1, 0, 3, 3], lambda x: x + 1e-3)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y3", np.s_[1, 0, 3, 4], 0.1)) == {"wrong"}


@pytest.mark.parametrize("name", ["y1", "y2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_cached_token_must_be_copied_to_the_bit(name, dtype):
    floats = {**tokens(0, 1), **PAST, "cos_cache": COS, "sin_cache": SIN}
    node = gqa([8, 5], do_rotary=1, **{key: x.astype(dtype) for key, x in floats.items()})
    outputs = runtime_outputs(*node)
    assert verdicts(*node, outputs) == {"right"}
    assert verdicts(*node, changed(outputs, name, np.s_[1, 0, 3, 7], one_ulp_up)) == {"wrong"}


def test_seqlens_k_taken_for_a_length_is_wrong():
    step = {**tokens(0, 1), **PAST}
    assert verdicts(*gqa([8, 5], **step), {"y0": runtime_outputs(*gqa([8, 4], **step))["y0"]}) == {"wrong"}


def test_the_scores_as_an_output_are_open_only_where_a_key_is_hidden():
    node = gqa([6, 6], outputs=4, qk_output=1)
    outputs = runtime_outputs(*node)
    close(oracle(*node)[3][0, 3, 5], KEYS[0, 1] @ QUERIES[0, 3, 5] / 32**0.5)
    assert verdicts(*node, changed(outputs, "y3", np.s_[0, 0, 0, 1], -np.inf)) == {"right"}
    assert verdicts(*node, changed(outputs, "y3", np.s_[0, 0, 0, 1], 0.5)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y3", np.s_[0, 0, 1, 1], 0)) == {"wrong"}
    assert_sharp(*gqa([6, 4], outputs=4, qk_output=2), output="y3")


def quantised(bits, key=K):
    """A prompt into an empty buffer, the scale, and the keys and values as levels."""
    scale, top = 2.0 ** (3 - bits), 2 ** (bits - 1)
    empty = np.zeros((2, 2, 8, 4 * bits), np.int8 if bits == 8 else np.uint8)
    scales = dict.fromkeys(["k_scale", "v_scale"], np.array([scale], np.float32))
    modes = dict.fromkeys(["k_quant_type", "v_quant_type"], "PER_TENSOR")
    node = gqa([6, 6], key=key, past_key=empty, past_value=empty, kv_cache_bit_width=bits, **scales, **modes)
    return node, scale, *(np.clip(np.rint(x / scale), -top, top - 1) for x in (heads_of(key, 2), VALUES))


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_cache_is_written_and_read_as_documented(bits):
    node, scale, keys, values = quantised(bits)
    y, stored, _ = oracle(*node)
    close(y, all_queries(QUERIES, keys * scale, values * scale, causal(6, 6)))
    assert np.array_equal(stored[:, :, :6], keys if bits == 8 else keys[..., ::2] + 8 + 16 * (keys[..., 1::2] + 8))
    assert_sharp(*node)


@pytest.mark.parametrize("bits", [8, 4])
def test_only_a_tie_may_go_to_another_level(bits):
    key = K.copy()
    key[0, 0, :2] = np.array([2.5, 2.25]) * 2.0 ** (3 - bits)
    node, *_ = quantised(bits, key)
    outputs = {"y1": oracle(*node)[1]}
    neighbour = (np.s_[0, 0, 0, 1], 1) if bits == 8 else (np.s_[0, 0, 0, 0], 16)
    assert verdicts(*node, changed(outputs, "y1", np.s_[0, 0, 0, 0], lambda x: x + 1)) == {"right"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[0, 0, 0, 0], lambda x: x + 2)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y1", np.s_[0, 0, 0, 0], lambda x: x - 1)) == {"wrong"}
    assert verdicts(*node, changed(outputs, "y1", neighbour[0], lambda x: x + neighbour[1])) == {"wrong"}


def test_the_output_may_follow_a_tie_to_its_other_level_but_no_other_key():
    key = K.copy()
    key[0, 0, :2] = [1.25, 1.125]
    node, scale, keys, values = quantised(4, key)
    others = [((0, 0), 2), ((0, 1), 1), ((1, 0), 1)]
    for element, levels, verdict in ((0, 0), 1, "right"), *((*other, "wrong") for other in others):
        seen = keys.copy()
        seen[0, 0, *element] += levels
        y = all_queries(QUERIES, seen * scale, values * scale, causal(6, 6))
        assert verdicts(*node, {"y0": y.astype(np.float32)}) == {verdict}


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_cache_is_open_only_beyond_its_tokens(bits):
    node, *_ = quantised(bits)
    outputs = changed(runtime_outputs(*node), "y2", np.s_[:, :, 6:], 77)
    assert verdicts(*node, outputs) == {"right"}
    assert verdicts(*node, changed(outputs, "y2", np.s_[0, 0, 5, 0], lambda x: x ^ 1)) == {"wrong"}


def after_quantised_cache(bits, count, cached, size=1, **settings):
    """A step in float16, whose numbers have a deviation of `size`."""
    codes = np.random.default_rng(0).integers(0, 256, (2, 1, 3, cached + count, 8 * bits), np.uint8)
    settings |= dict(zip(PAST, codes.view(np.int8 if bits == 8 else np.uint8), strict=True))
    settings |= dict(zip(["cos_cache", "sin_cache"], tables(cached + count, 32, np.float16), strict=True))
    settings |= dict.fromkeys(["k_scale", "v_scale"], np.float32([4.3 * size / 2**bits]))
    settings |= dict.fromkeys(["k_quant_type", "v_quant_type"], "PER_TENSOR")
    settings |= {"num_heads": 6, "kv_num_heads": 3, "do_rotary": 1, "kv_cache_bit_width": bits}
    return gqa([cached + count], None, (normal(1, count, 768) * size).astype(np.float16), None, None, **settings)


def test_a_tie_in_a_key_whose_value_is_zero_moves_the_result_through_the_denominator():
    assert_sharp(*after_quantised_cache(4, 32, 20, size=3, local_window_size=20))


def test_the_few_levels_of_a_long_cache_do_not_hide_one_key_too_many():
    node, wider = (after_quantised_cache(8, 1, 500, local_window_size=size) for size in (500, 501))
    assert verdicts(*node) == {"right"}
    assert verdicts(*node, runtime_outputs(*wider)) == {"wrong"}


def test_only_a_first_prompt_may_see_its_keys_before_quantisation():
    (model, feeds), scale, keys, values = quantised(8)
    names = model.graph.node[0].input
    cache = {names[3]: keys.astype(np.int8), names[4]: values.astype(np.int8)}
    step = feeds | cache | {name: feeds[name][:, 5:] for name in names[:3]}
    for last, verdict in ((keys * scale, values * scale), "right"), ((KEYS, VALUES), "wrong"):
        seen = np.concatenate([np.array([keys, values])[..., :5, :] * scale, np.array(last)[..., 5:, :]], axis=3)
        assert verdicts(model, step, {"y0": all_queries(QUERIES[:, :, 5:], *seen).astype(np.float32)}) == {verdict}


def test_a_prompt_may_see_its_keys_before_quantisation_but_not_half_of_them():
    node, scale, keys, _ = quantised(8)
    for seen, verdict in (KEYS, "right"), (keys * scale, "wrong"):
        assert verdicts(*node, {"y0": all_queries(QUERIES, seen, VALUES, causal(6, 6)).astype(np.float32)}) == {verdict}


@pytest.mark.parametrize(("size", "seen", "is_older"), [(1, 2, True), (3, 4, True), (3, 2, False), (3, 5, False)])
def test_a_window_of_the_older_definition_is_wrong_with_a_caveat(size, seen, is_older, tmp_path):
    model, feeds = gqa([6, 6], local_window_size=size)
    y = all_queries(QUERIES, KEYS, VALUES, causal(6, 6, seen))
    np.savez(tmp_path / "run.npz", **{f"y{i}": x.astype(np.float32) for i, x in enumerate([y, KEYS, VALUES])})
    [finding] = refinterp.check(model, f"recorded:{tmp_path / 'run.npz'}", feeds).findings
    assert finding.kind == "wrong"
    assert ("follows the older definition of GroupQueryAttention" in finding.caveat) == is_older
    assert ("did not count the query's own token" in finding.explanation) == is_older


@pytest.mark.parametrize(
    ("node", "error", "cause"),
    [
        (gqa([7, 6], 6), InvalidNode, "must cover seqlens_k"),
        (gqa([6]), InvalidNode, "must hold 2 integers"),
        (gqa([12, 3], **tokens(0, 1), **PAST), InvalidNode, "11 cached tokens, but the past has 8 rows"),
        (gqa([8, 8], **PAST), InvalidNode, "only in a batch of one"),
        (gqa([6, 6], do_rotary=1), InvalidNode, "needs cos_cache"),
        (gqa([6, 6], do_rotary=1, cos_cache=COS[:5], sin_cache=SIN[:5]), InvalidNode, "out of bounds"),
        (gqa([6, 6], kv_num_heads=3), InvalidNode, "4 heads can't share 3"),
        (gqa([6, 6], causal=0, local_window_size=2), InvalidNode, "causal must be"),
        (gqa([6, 6], local_window_size=0), UnsupportedOperator, "no window of 0"),
        (gqa([6, 6], q_norm_weight=normal(32), k_norm_weight=normal(32)), UnsupportedOperator, "q_norm_weight"),
    ],
)
def test_what_has_no_meaning_is_refused(node, error, cause):
    with pytest.raises(error, match=cause):
        oracle(*node)
