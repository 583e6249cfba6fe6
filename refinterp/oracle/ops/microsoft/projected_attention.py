"""Attention and QAttention, which project their input to queries, keys and values themselves."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import is_half
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, rearranged
from refinterp.oracle.allowances.sums import Terms, sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.ops.attending import attend, split_heads
from refinterp.oracle.ops.microsoft.attention_masks import bias_of, shown_output
from refinterp.oracle.ops.microsoft.attention_operands import after_cache, present_of, require_bias, shifted
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import real, spread
from refinterp.oracle.registry import Stored


def _require_projection(x: Tensor, weights: Tensor, bias: Tensor | None) -> None:
    if x.ndim != 3 or weights.ndim != 2:
        raise InvalidNode(f"weights of shape {list(weights.shape)} can't project an input of {list(x.shape)}")
    require_bias(bias, weights.shape[1])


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


def _three_parts(merged: Stage, sizes: Sequence[int], heads: int) -> list[Stage]:
    width = merged.value.shape[2]
    sizes = sizes or [width // 3] * 3
    if len(sizes) != 3 or sum(sizes) != width or sizes[0] != sizes[1] or min(sizes) < 1:
        raise InvalidNode(f"{width} columns of weights can't give Q, K and V the sizes {list(sizes)}")

    def part(start: int, end: int, x: Tensor) -> Tensor:
        return split_heads(x[..., start:end], heads)

    return [rearranged(partial(part, *span), merged) for span in itertools.pairwise([0, *itertools.accumulate(sizes)])]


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
    key, value = (after_cache(None if past is None else past[i], new[i], length) for i in range(2))
    shape = (*query.value.shape[:3], key.value.shape[2])
    bias = bias_of(shape, mask, attention_bias, ctx, fill=mask_filter_value, causal=unidirectional, new=shape[2])
    y = shown_output(attend(query, key, value, bias, ctx, scale or None), bias)
    if ctx.output_count < 2:
        return [y]
    return [y, present_of(rearranged(lambda *both: np.stack(both), key, value), past, length)]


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
    merged = shifted(k.mul(sums, k.mul(input_scale.item(), spread(weight_scale, weight, 1))), bias, roundings=3)
    return _self_attention(
        _three_parts(merged, (), num_heads), mask_index, past, None, None, ctx,
        do_rotary=do_rotary, mask_filter_value=mask_filter_value, scale=scale,
        shares_buffer=past_present_share_buffer, unidirectional=unidirectional,
    )  # fmt: skip
