"""Attention in its four forms, and the rotary embedding."""

from typing import Any

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Sketch
from refinterp.model.values import Tensor

_TYPES = (np.float32, np.float16)


def _int32(values: Any) -> Tensor:
    return np.asarray(values, np.int32)


def _tables(s: Sketch, positions: int, pairs: int) -> list[Tensor]:
    angles = np.arange(positions)[:, None] * 0.7 ** np.arange(pairs)
    return [s.array(np.cos(angles)), s.array(np.sin(angles))]


def _padding_mask(s: Sketch, batch: int, queries: int, keys: int, *, with_starts: bool) -> Tensor | None:
    """Each form that the documents define. The first key stays, unless the padding is on the left."""
    ends, raw = s.several(batch, 1, keys), s.numbers.random((batch, queries, keys)) < 0.7
    raw[..., 0] = True
    forms = [ends, raw, raw[:, 0], *[ends + s.several(batch, 0, 1)] * with_starts]
    return s.maybe(*map(_int32, forms))


def _attention_bias(s: Sketch, batch: int, heads: int, queries: int, keys: int) -> Tensor | None:
    return s.plain([s.pick(batch, 1), s.pick(heads, 1), queries, keys]) if s.chance(0.3) else None


def _softmax_settings(s: Sketch) -> dict[str, Any]:
    return {"scale": s.maybe(0.2), "unidirectional": s.maybe(1), "mask_filter_value": s.maybe(-3.0, -100.0)}


@generator("com.microsoft.Attention", types=_TYPES)
def attention(s: Sketch) -> None:
    batch, heads, tokens, size, width = s.between(1, 3), s.between(1, 3), s.between(1, 5), s.pick(4, 8), s.pick(6, 16)
    cached = s.pick(0, 0, 1, 3)
    sizes = [heads * size, heads * size, heads * (size if cached else s.pick(size, 3))]
    s.node(
        s.plain([batch, tokens, width]),
        s.array(s.plain([width, sum(sizes)]) / 4),
        s.maybe(s.plain([sum(sizes)])),
        _padding_mask(s, batch, tokens, cached + tokens, with_starts=True),
        s.plain([2, batch, heads, cached, size]) if cached else None,
        None if cached else _attention_bias(s, batch, heads, tokens, tokens),
        outputs=2 if cached else 1,
        num_heads=heads,
        qkv_hidden_sizes=sizes if sizes[2] != sizes[0] else s.maybe(sizes),
        **_softmax_settings(s),
    )


@generator("com.microsoft.QAttention", types=(np.float32,))
def quantized_attention(s: Sketch) -> None:
    """Signed weights keep to 7 bits, as onnxruntime's quantiser does with `reduce_range`."""
    batch, heads, tokens, size, width = s.between(1, 3), s.between(1, 3), s.between(1, 5), s.pick(4, 8), s.pick(6, 16)
    cached, columns, dtype = s.pick(0, 0, 3), 3 * heads * size, s.pick(np.int8, np.uint8)
    middle, per_column = 128 * (dtype is np.uint8), s.pick((), (columns,))
    has_zeros = dtype is np.uint8 or s.chance()
    s.node(
        s.numbers.integers(0, 256, (batch, tokens, width), np.uint8),
        (s.numbers.integers(-60, 60, (width, columns)) + middle).astype(dtype),
        s.plain([columns]),
        s.array(0.01),
        s.array(s.numbers.uniform(0.005, 0.01, per_column)),
        s.maybe(_int32(s.several(batch, 1, cached + tokens))),
        np.array(s.between(100, 150), np.uint8) if has_zeros else None,
        np.array(s.numbers.integers(-3, 4, per_column) + middle, dtype) if has_zeros else None,
        s.plain([2, batch, heads, cached, size]) if cached else None,
        outputs=2 if cached else 1,
        num_heads=heads,
        **_softmax_settings(s),
    )


@generator("com.microsoft.MultiHeadAttention", types=_TYPES)
def multi_head_attention(s: Sketch) -> None:
    batch, heads, tokens, size = s.between(1, 3), s.between(1, 3), s.between(1, 4), s.pick(4, 8)
    form = s.pick("self", "cross", "split", "cached", "buffer")
    if form == "buffer":
        return _beam_step(s, batch, heads, size)
    cached = s.between(2, 4) if form == "cached" else 0
    new = tokens if form in ("self", "cached") else s.between(2, 5)
    widths = [size, size, s.pick(size, 3) if form == "cross" else size]
    shapes = [[batch, heads, new, w] if form == "split" else [batch, new, heads * w] for w in widths[1:]]
    s.node(
        s.plain([batch, tokens, heads * size]),
        *map(s.plain, shapes),
        s.maybe(s.plain([heads * sum(widths)])),
        _padding_mask(s, batch, tokens, cached + new, with_starts=False),
        _attention_bias(s, batch, heads, tokens, cached + new),
        *(s.plain([batch, heads, cached, size]) if cached else None for _ in range(2)),
        outputs=s.pick(1, 3, 4),
        num_heads=heads,
        **_softmax_settings(s),
    )
    return None


def _beam_step(s: Sketch, batch: int, heads: int, size: int) -> None:
    """One token of a beam search, on a buffer."""
    beams, rows = s.between(1, 3), 6
    s.node(
        *(s.plain([batch * beams, 1, heads * size]) for _ in range(3)),
        s.maybe(s.plain([3 * heads * size])),
        None,
        None,
        *(s.plain([batch * beams, heads, rows, size]) for _ in range(2)),
        _int32([s.between(1, rows - 1)]),
        _int32(s.numbers.integers(0, beams, (batch, beams, rows))),
        outputs=s.pick(3, 4),
        num_heads=heads,
        scale=s.maybe(0.2),
    )


def _cache(s: Sketch, shape: list[int]) -> dict[str, Any]:
    """The past, in floats or in integers with their scales."""
    bits = s.pick(0, 0, 0, 8, 4)
    if not bits:
        return {"past_key": s.plain(shape), "past_value": s.plain(shape)}
    mode, stored = s.pick("PER_TENSOR", "PER_CHANNEL"), [*shape[:3], shape[3] * bits // 8]
    settings: dict[str, Any] = {"kv_cache_bit_width": bits, "k_quant_type": mode, "v_quant_type": mode}
    for past, scale in ("past_key", "k_scale"), ("past_value", "v_scale"):
        settings[past] = s.numbers.integers(0, 256, stored, np.uint8).view(np.int8 if bits == 8 else np.uint8)
        ranges = s.numbers.uniform(4, 6, [1] if mode == "PER_TENSOR" else [1, shape[1], 1, shape[3]])
        settings[scale] = (ranges / 2**bits).astype(np.float32)
    return settings


@generator("com.microsoft.GroupQueryAttention", types=_TYPES)
def group_query_attention(s: Sketch) -> None:
    """A padded prompt, one token after caches of several lengths, more tokens after one cache, or padded chunks."""
    phase, shared, size = s.pick("prompt", "prompt", "token", "token", "more", "chunks"), s.between(1, 2), 32
    batch, tokens = 1 if phase == "more" else s.between(1, 3), 1 if phase == "token" else s.between(2, 5)
    heads, longest = shared * s.between(1, 3), 0 if phase == "prompt" else s.between(1, 6)
    counts = np.array([tokens, *s.several(batch - 1, 1, tokens)])
    cached = np.array([longest, *s.several(batch - 1, min(longest, 1), longest)])
    total, window = longest + tokens, s.pick(None, None, 1, 2, 3)
    slides = window is not None and s.chance(0.3)
    is_counted = phase == "chunks" or (slides and batch > 1 and tokens > 1)  # a sliding cache always counts as a past
    rows = (window or 0) + s.between(0, 2) if slides else s.pick(longest, total, total + 3)
    settings = _cache(s, [batch, shared, rows, size]) if rows or s.chance() else {}
    if s.chance():
        settings["cos_cache"], settings["sin_cache"] = _tables(s, total + 4, s.pick(size // 2, size // 4))
        positions = np.arange(tokens) + cached[:, None] + s.between(0, 4)
        settings |= {"do_rotary": 1, "rotary_interleaved": s.maybe(1), "position_ids": s.maybe(positions)}
    parts = [s.plain([batch, tokens, count * size]) for count in (heads, shared, shared)]
    shows = None if slides else s.pick(None, None, None, 1, 2)
    s.node(
        *(parts if s.chance() else [np.concatenate(parts, axis=2)]),
        outputs=4 if shows else 3,
        seqlens_k=_int32(cached + counts - 1),
        total_sequence_length=_int32(total),
        query_seqlens=_int32(counts) if is_counted else None,
        attention_bias=_attention_bias(s, batch, heads, tokens, total),
        head_sink=s.plain([heads]) if s.chance(0.2) else None,
        num_heads=heads,
        kv_num_heads=shared,
        causal=0 if window is None and not is_counted and s.chance(0.2) else None,
        local_window_size=window,
        sliding_window_cache=1 if slides else None,
        qk_output=shows,
        scale=s.maybe(0.1),
        softcap=s.pick(None, None, 2.0),
        smooth_softmax=s.pick(None, None, None, 0, 1),
        **settings,
    )


@generator("com.microsoft.RotaryEmbedding", types=_TYPES)
def rotary_embedding(s: Sketch) -> None:
    (batch, heads, tokens), size, rotated = s.several(3, 1, 3), 8, s.maybe(4, 8)
    s.node(
        s.plain(s.pick([batch, tokens, heads * size], [batch, heads, tokens, size])),
        s.pick(np.array([s.between(0, 3)]), s.numbers.integers(0, 6, (batch, tokens))),
        *_tables(s, 6, s.pick(rotated or size, rotated or size, size) // 2),
        num_heads=heads if rotated else s.maybe(heads),
        rotary_embedding_dim=rotated,
        is_packed_batching=s.pick(None, None, 1),
    )
