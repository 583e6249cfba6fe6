"""Softmax attention, and the rotary embedding of its queries and keys."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_half, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed, is_repetitive, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.masks import swamped, with_mask
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, by_sensitivity
from refinterp.oracle.allowances.sums import Terms, sum_bound
from refinterp.oracle.context import Context, Subgraph
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.cast import float_type
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.ops.softmax import softmax_bound
from refinterp.oracle.registry import operator


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """[batch, token, heads * width] as [batch, head, token, width]. Input of rank 4 already is that."""
    if x.ndim == 4:
        return x
    if heads is None:
        raise InvalidNode(f"an input of shape {list(x.shape)} needs the number of heads as an attribute")
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise InvalidNode(f"the shape {list(x.shape)} can't be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Tensor, rank: int = 3) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x if rank == 4 else x.swapaxes(1, 2).reshape(batch, tokens, heads * width)


def grouped_matmul(a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
    """Adjacent heads of `a` share one head of `b`."""
    (batch, heads, rows, width), shared = a.shape, b.shape[1]
    if b.ndim != 4 or len(b) != batch or shared < 1 or heads % shared:
        raise InvalidNode(f"the heads of {list(a.shape)} can't share those of {list(b.shape)}")
    require_size((batch, heads, rows, b.shape[3]))
    product = k.matmul(a.reshape(batch, shared, heads // shared * rows, width), b, absolute=absolute)
    return product.reshape(batch, heads, rows, b.shape[3])


def _scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    factor = 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale
    return k.mul(grouped_matmul(query, key.swapaxes(2, 3)), factor)


def _softmax_type(softmax_precision: int | None, default: np.dtype) -> np.dtype:
    return default if softmax_precision is None else float_type(softmax_precision)


def _mask_bias(mask: Tensor | None, shape: tuple[int, ...], version: int) -> Tensor:
    """From opset 24, a mask that is too short hides the keys beyond its end."""
    if mask is None:
        return np.zeros(())
    bias = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask.astype(FLOAT64, copy=False)
    if version >= 24 and bias.ndim and bias.shape[-1] < shape[3]:
        bias = np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, shape[3] - bias.shape[-1])], constant_values=-np.inf)
    require_fit(bias, shape)
    return bias


def _visible(shape: tuple[int, ...], cached: int, lengths: Tensor | None, left: int, right: int) -> Tensor:
    """Which keys each query may see by its position. A negative window size is no limit."""
    batch, _, queries, keys = shape
    if lengths is not None and (lengths.shape != (batch,) or ((lengths < 0) | (lengths > keys)).any()):
        raise InvalidNode(f"nonpad_kv_seqlen must be {batch} numbers between 0 and {keys}")
    valid = keys if lengths is None else lengths.reshape(batch, 1, 1, 1)
    ahead = np.arange(keys) - np.arange(queries)[:, None] - (cached if lengths is None else valid - queries)
    return (np.arange(keys) < valid) & ((left < 0) | (-ahead <= left)) & ((right < 0) | (ahead <= right))


@dataclass(frozen=True)
class _Attended:
    """The steps of one evaluation, with the heads split and the cache joined."""

    query: Tensor
    key: Tensor
    value: Tensor
    stages: tuple[Tensor, Tensor, Tensor, Tensor]
    """The scores, then capped, then masked, then as probabilities: the four `qk_matmul_output_mode`s."""


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    ctx: Context,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    scale: float | None = None,
    softmax_precision: int | None = None,
) -> _Attended:
    _softmax_type(softmax_precision, FLOAT32)
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidNode("qk_matmul_output_mode must be 0 to 3, and a window size at least -1")
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise InvalidNode("past_key and past_value go together, and not with nonpad_kv_seqlen")
    query, key, value = (
        split_heads(query, q_num_heads),
        split_heads(key, kv_num_heads),
        split_heads(value, kv_num_heads),
    )
    cached = 0
    if past_key is not None and past_value is not None:
        cached = past_key.shape[2]
        key, value = np.concatenate([past_key, key], axis=2), np.concatenate([past_value, value], axis=2)
    scores = _scores(query, key, scale)
    capped = k.mul(k.tanh(k.div(scores, softcap)), softcap) if softcap else scores
    visible = _visible(scores.shape, cached, lengths, left_window_size, 0 if is_causal else right_window_size)
    bias = np.where(visible, _mask_bias(mask, scores.shape, ctx.version), -np.inf)
    masked = with_mask(capped, bias, ctx.input_types[0] or FLOAT32, ctx.evaluation)
    probabilities = np.where((bias == -np.inf).all(axis=-1, keepdims=True), 0.0, k.softmax(masked, 3))
    return _Attended(query, key, value, (scores, capped, masked, probabilities))


def _product_bound(a: Tensor, b: Tensor, result: Tensor, factor: float, step: Step) -> Bound:
    magnitude = grouped_matmul(a, b, absolute=True) * factor
    norm = np.sqrt(grouped_matmul(a * a, b * b)) * factor if is_half(step.dtype) else None
    return sum_bound(magnitude, result, a.shape[3], step.summing(), Terms(norm))


def _attention_bound(step: Step) -> Bounds:
    """Carries each stage's error through the next."""
    ctx = Context(step.version, step.input_types, len(step.outputs), step.evaluation)
    attended, attributes = _attend(*map(widen, step.inputs), ctx=ctx, **step.attributes), step.attributes
    (scores, capped, masked, p), query, value, unit = attended.stages, attended.query, attended.value, step.unit
    named = _softmax_type(attributes.get("softmax_precision"), step.dtype)
    soft = max(step.dtype, named, key=lambda dtype: precision(dtype).unit)

    factor = abs(attributes.get("scale", 1 / math.sqrt(query.shape[3])))
    of_scores = _product_bound(query, attended.key.swapaxes(2, 3), scores, factor, step)
    of_scores = of_scores.plus(Bound(of_scores.limit, 0.0, 0.0))  # the scale may be rounded into Q and K first
    of_cap = (12 * np.abs(capped) + 2 * abs(attributes["softcap"])) * unit if capped is not scores else 0.0
    of_capped = of_scores.plus(Bound(of_cap))
    rounding = np.where(np.isinf(masked), 0.0, precision(soft).unit * np.abs(masked))
    of_masked = Bound(np.where(np.isinf(masked), 0.0, of_capped.limit + rounding))

    # Adding a mask can't lose more than the score itself. Where it loses all of it, that is a reading and no error.
    rounding = np.where(swamped(masked, soft), 0.0, np.minimum(rounding, 2 * np.abs(capped)))
    own = softmax_bound(masked, p, 3, step.summing(soft))
    spread = p * (of_capped.limit + rounding)
    of_p = spread + p * k.reduce("sum", spread, 3) + np.nan_to_num(own.limit)
    of_logits = np.square(of_capped.own_error) + np.square(of_capped.shared_error) + np.square(rounding)
    scatter = np.sqrt(p * p * of_logits + np.square(np.nan_to_num(own.own_error)))

    y = split_heads(step.result, query.shape[1])
    # Equal keys share their errors, which then don't average out over the row.
    alike = k.reduce("sum", scatter, 3) * np.sqrt(np.mean(y * y, axis=3, keepdims=True)) * is_repetitive(scores)
    through_p = Bound(
        grouped_matmul(of_p, value, absolute=True),
        np.sqrt(grouped_matmul(scatter**2, value**2)) + alike,
        np.abs(y) * np.fmax(k.reduce("sum", np.nan_to_num(own.shared_error), 3) - 2 * unit, 0),
        own.lean,
    )
    of_y = _product_bound(p, value, y, 1.0, step).plus(through_p)
    limit, noise, drift = (merge_heads(np.asarray(x), step.result.ndim) for x in (of_y.limit, of_y.noise, of_y.drift))
    if is_half(step.dtype):  # the worst case of every rounding at once would be a large part of the result
        limit = np.fmin(limit, 8 * noise + drift)
    of_stage = (Bound(of_scores.limit), Bound(of_capped.limit), of_masked, Bound(of_p))
    return [Bound(limit, noise, drift, of_y.lean), Bound(), Bound(), of_stage[attributes["qk_matmul_output_mode"]]]


def _products(step: Step) -> int:
    """Each output element sums over the keys, and has about as many products again behind it in the scores."""
    past = step.input(4)
    return int(2 * (step.inputs[1].shape[-2] + (0 if past is None else past.shape[2])))


@operator("Attention", versions=(23, 24, 25), allowance=Rule("softmax", _attention_bound, products=_products))
def attention(*inputs: Tensor, ctx: Context, **attributes: Any) -> tuple[Tensor, ...]:
    attended = _attend(*inputs, ctx=ctx, **attributes)
    y = merge_heads(grouped_matmul(attended.stages[3], attended.value), inputs[0].ndim)
    return y, attended.key, attended.value, attended.stages[attributes["qk_matmul_output_mode"]]


def _modified(x: Tensor, modifier: Subgraph | None, dtype: np.dtype) -> Tensor:
    if modifier is None:
        return x
    (result,) = modifier.run([Typed(x, dtype)])
    if result.data.shape != x.shape:
        raise InvalidNode(f"a modifier turns the shape {list(x.shape)} into {list(result.data.shape)}")
    return widen(result.data)


@operator("FlexAttention", versions=(1,), allowance=by_sensitivity, domain="ai.onnx.preview")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    ctx: Context,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    dtype = _softmax_type(softmax_precision, FLOAT64 if ctx.input_types[0] == FLOAT64 else FLOAT32)
    scores = _modified(_scores(query, key, scale), score_mod, dtype)
    return grouped_matmul(_modified(k.softmax(scores, 3), prob_mod, dtype), value)


def _rotary_bound(step: Step) -> Bounds:
    """Two products and their sum. Each sign of the sine makes one half of the results a sum of |terms|."""
    x, cos, sin = (np.abs(step.input(index)) for index in range(3))
    magnitude = np.maximum(*(step.again(x, cos, signed, *step.inputs[3:])[0] for signed in (sin, -sin)))
    return Bound(3 * step.unit * magnitude)


@operator("RotaryEmbedding", versions=(23,), allowance=Rule("sum", _rotary_bound))
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    heads = split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        if (positions < 0).any():
            raise InvalidNode("a position is negative")
        require_within(positions, min(cos.shape[:1] + sin.shape[:1], default=0))
        cos, sin = cos[positions], sin[positions]
    if width > heads.shape[3] or cos.ndim != 3 or cos.shape != sin.shape or 2 * cos.shape[2] != width:
        raise InvalidNode(
            f"caches of {list(cos.shape)} and {list(sin.shape)} can't rotate {width} elements of each head"
        )
    first, second = (
        (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(width // 2), slice(width // 2, width))
    )
    y, real, imaginary, cos, sin = heads.copy(), heads[..., first], heads[..., second], cos[:, None], sin[:, None]
    y[..., first] = k.sub(k.mul(cos, real), k.mul(sin, imaginary))
    y[..., second] = k.add(k.mul(sin, real), k.mul(cos, imaginary))
    return merge_heads(y, x.ndim)
