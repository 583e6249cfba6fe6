"""Attention, QAttention and MultiHeadAttention. They differ in where their queries, keys and values come from."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import is_half
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, left_open, rearranged
from refinterp.oracle.allowances.sums import Terms, sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.ops.attending import after, attend, merge_heads, split_heads
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.ops.microsoft.attention_masks import bias_of, shown_output, shown_scores
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import real, spread
from refinterp.oracle.registry import Stored


def _require_bias(bias: Tensor | None, width: int) -> None:
    if bias is not None and bias.shape != (width,):
        raise InvalidNode(f"the bias must have the shape [{width}], not {list(bias.shape)}")


def _require_projection(x: Tensor, weights: Tensor, bias: Tensor | None) -> None:
    if x.ndim != 3 or weights.ndim != 2:
        raise InvalidNode(f"weights of shape {list(weights.shape)} can't project an input of {list(x.shape)}")
    _require_bias(bias, weights.shape[1])


def _projected(x: Tensor, weights: Stored, bias: Tensor | None) -> Stage:
    """The bias is one more term of each sum."""
    _require_projection(x, weights, bias)
    shift = real(bias)
    result = k.add(k.matmul(x, weights), shift)

    def error(step: Step) -> Bound:
        norm = np.sqrt(k.matmul(x * x, widen(weights) ** 2) + shift**2) if is_half(step.dtype) else None
        magnitude = k.matmul(x, weights, absolute=True) + abs(shift)
        return sum_bound(magnitude, result, len(weights) + 1, step.summing(), Terms(norm))

    return Stage(result, error)


def _shifted(x: Tensor, bias: Tensor | None, roundings: int = 0) -> Stage:
    """x + bias, where working out x took so many roundings. All elements share those of a scale."""
    result = x if bias is None else k.add(x, bias)

    def error(step: Step) -> Bound:
        of_x, of_sum = step.unit * roundings * abs(x), step.unit * abs(result)
        return Bound(2 * (of_x + of_sum), of_x / 2 + of_sum, of_x / 2)

    return Stage(result, None if bias is None and not roundings else error)


def _three_parts(merged: Stage, sizes: Sequence[int], heads: int) -> list[Stage]:
    width = merged.value.shape[2]
    sizes = sizes or [width // 3] * 3
    if len(sizes) != 3 or sum(sizes) != width or sizes[0] != sizes[1] or min(sizes) < 1:
        raise InvalidNode(f"{width} columns of weights can't give Q, K and V the sizes {list(sizes)}")

    def part(start: int, end: int, x: Tensor) -> Tensor:
        return split_heads(x[..., start:end], heads)

    return [rearranged(partial(part, *span), merged) for span in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _cached(past: Tensor | None, new: Stage, length: Tensor | None) -> Stage:
    """With a `length`, the past is a buffer, of which so many rows are filled."""
    if past is None:
        return new
    shape = new.value.shape
    if past.ndim != 4 or (*past.shape[:2], past.shape[3]) != (*shape[:2], shape[3]):
        raise InvalidNode(f"a cache of shape {list(past.shape)} can't hold heads of {list(shape)}")
    if length is None:
        return after(past, new)
    if length.size != 1 or not 0 <= length.item() <= past.shape[2] - shape[2]:
        raise InvalidNode(f"past_sequence_length must be one number that leaves room for {shape[2]} more tokens")
    return after(past[:, :, : length.item()], new)


def _present(tokens: Stage, past: Tensor | None, length: Tensor | None) -> Stage:
    """A buffer keeps its size. The documents give no meaning to its rows beyond the tokens."""
    if past is None or length is None:
        return tokens
    filled, rows = tokens.value.shape[-2], past.shape[-2]
    padding = [(0, 0)] * (past.ndim - 2) + [(0, rows - filled), (0, 0)]
    return left_open(rearranged(lambda x: np.pad(x, padding), tokens), np.arange(rows)[:, None] >= filled)


def _self_attention(
    parts: Sequence[Stage],
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    length: Tensor | None,
    ctx: Context,
    *,
    do_rotary: int,
    mask_filter_value: float,
    scale: float | None,
    shares_buffer: int,
    unidirectional: int,
) -> list[Stage]:
    """The past and the present hold the keys and then the values. A scale of 0 stands for none."""
    if do_rotary:
        raise UnsupportedOperator("onnxruntime's documents don't give the angles of Attention's own rotary embedding")
    if past is not None and (past.ndim != 5 or len(past) != 2):
        raise InvalidNode(f"past must hold keys and values in 5 axes, but has the shape {list(past.shape)}")
    if shares_buffer and past is not None and length is None:
        raise InvalidNode("past_present_share_buffer needs past_sequence_length")
    length = length if shares_buffer else None
    query, new = parts[0], parts[1:]
    key, value = (_cached(None if past is None else past[i], new[i], length) for i in range(2))
    shape = (*query.value.shape[:3], key.value.shape[2])
    bias = bias_of(shape, mask, attention_bias, ctx, fill=mask_filter_value, causal=unidirectional, new=shape[2])
    y = shown_output(attend(query, key, value, bias, ctx, scale or None), bias)
    if ctx.output_count < 2:
        return [y]
    return [y, _present(rearranged(lambda *both: np.stack(both), key, value), past, length)]


def _rule(past: int) -> Rule:
    """Behind an element lie about as many products as in the standard Attention, and those of two projections."""

    def products(step: Step) -> int:
        (_, tokens, width), cache = step.inputs[0].shape, [*step.inputs, *[None] * past][past]
        return int(2 * (tokens + (0 if cache is None else cache.shape[3])) + 3 * width)

    return Rule("softmax", bound_of_stages, products=products)


@vendor("Attention", allowance=_rule(past=4), outputs=["output", "present"])
@in_stages
def attention(
    x: Tensor,
    weights: Stored,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    ctx: Context,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> list[Stage]:
    parts = _three_parts(_projected(x, weights, bias), qkv_hidden_sizes, num_heads)
    return _self_attention(
        parts, mask_index, past, attention_bias, past_sequence_length, ctx,
        do_rotary=do_rotary, mask_filter_value=mask_filter_value, scale=scale,
        shares_buffer=past_present_share_buffer, unidirectional=unidirectional,
    )  # fmt: skip


@vendor("QAttention", allowance=_rule(past=8), outputs=["output", "present"], like=2)
@in_stages
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    ctx: Context,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> list[Stage]:
    """The sums of integers are exact. Each is converted and meets two scales, which makes three roundings."""
    _require_projection(x, weight, bias)
    if input_scale.size != 1 or real(input_zero_point).size != 1:
        raise InvalidNode("input_scale and input_zero_point must be single numbers")
    centred = k.sub(real(weight), spread(real(weight_zero_point), weight, 1))
    sums = k.matmul(k.sub(real(x), real(input_zero_point).item()), centred)
    merged = _shifted(k.mul(sums, k.mul(input_scale.item(), spread(weight_scale, weight, 1))), bias, roundings=3)
    return _self_attention(
        _three_parts(merged, (), num_heads), mask_index, past, None, None, ctx,
        do_rotary=do_rotary, mask_filter_value=mask_filter_value, scale=scale,
        shares_buffer=past_present_share_buffer, unidirectional=unidirectional,
    )  # fmt: skip


def _unpacked(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """Q, K and V. A packed input is [batch, token, head, part, width]."""

    def parts(packed: Tensor, count: int) -> list[Tensor]:
        if packed.ndim != 5 or packed.shape[2:4] != (heads, count):
            raise InvalidNode(f"the shape {list(packed.shape)} does not pack {count} tensors of {heads} heads")
        return [merge_heads(packed[:, :, :, part].swapaxes(1, 2)) for part in range(count)]

    if key is None and value is None:
        return parts(query, 3)
    if key is None or query.ndim != 3 or (value is not None and (key.ndim, value.ndim) not in ((3, 3), (4, 4))):
        raise InvalidNode("query must have 3 axes, and key and value both 3 or both 4")
    return [query, *parts(key, 2)] if value is None else [query, key, value]


def _with_biases(parts: Sequence[Tensor], bias: Tensor | None, heads: int) -> list[Stage]:
    """Keys and values that come split into heads are a cache, and have had their bias."""
    widths = [x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3] for x in parts]
    _require_bias(bias, sum(widths))
    biases = [None] * 3 if bias is None else np.split(bias, np.cumsum(widths)[:2])
    shifted = (_shifted(x, own if x.ndim == 3 else None) for x, own in zip(parts, biases, strict=True))
    return [rearranged(partial(split_heads, heads=heads), x) for x in shifted]


def _of_beams(tokens: Stage, indirection: Tensor, cached: int) -> Stage:
    """Each cached token is read from the beam that it came from."""
    rows, _, total, _ = tokens.value.shape
    if indirection.ndim != 3 or indirection.shape[0] * indirection.shape[1] != rows or indirection.shape[2] < cached:
        raise InvalidNode(f"cache_indirection of shape {list(indirection.shape)} doesn't cover {rows} beams")
    beams, own = indirection.shape[1], np.arange(rows)[:, None]
    chosen = indirection.reshape(rows, -1)[:, :cached]
    if (chosen < 0).any():
        raise InvalidNode("a beam in cache_indirection is negative")
    require_within(chosen, beams)
    sources = np.concatenate([own - own % beams + chosen, own.repeat(total - cached, 1)], axis=1)
    return rearranged(lambda x: np.take_along_axis(x, sources[:, None, :, None], 0), tokens)


def _products(step: Step) -> int:
    query, key, *_, past = [*step.inputs, *[None] * 7][:7]
    new = query.shape[1] if key is None else key.shape[2 if key.ndim == 4 else 1]
    return int(2 * (new + (0 if past is None else past.shape[2])))


@vendor(
    "MultiHeadAttention",
    allowance=Rule("softmax", bound_of_stages, products=_products),
    outputs=["output", "present_key", "present_value", "qk"],
)
@in_stages
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    ctx: Context,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: int = 0,
) -> list[Stage]:
    """A scale of 0 stands for none. `qk` is what goes into the softmax."""
    if (past_key is None) != (past_value is None):
        raise InvalidNode("past_key and past_value go together")
    queries, keys, values = _with_biases(_unpacked(query, key, value, num_heads), bias, num_heads)
    new = keys.value.shape[2]
    keys, values = _cached(past_key, keys, past_sequence_length), _cached(past_value, values, past_sequence_length)
    present = _present(keys, past_key, past_sequence_length), _present(values, past_value, past_sequence_length)
    shape = (*queries.value.shape[:3], keys.value.shape[2])
    if cache_indirection is not None and past_key is not None:
        keys, values = (_of_beams(x, cache_indirection, shape[3] - new) for x in (keys, values))
    mask = bias_of(shape, key_padding_mask, attention_bias, ctx, fill=mask_filter_value, causal=unidirectional, new=new)
    run = attend(queries, keys, values, mask, ctx, scale or None)
    return [shown_output(run, mask), *present, shown_scores(run.masked, mask == -np.inf)]
