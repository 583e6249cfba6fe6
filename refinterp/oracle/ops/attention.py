"""Softmax attention."""

from functools import partial

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Rule, Step, by_sensitivity
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, rearranged
from refinterp.oracle.context import Context, Subgraph
from refinterp.oracle.ops.attending import (
    after,
    attend,
    grouped_matmul,
    merge_heads,
    scaled_scores,
    split_heads,
    within_limit,
)
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.cast import float_type
from refinterp.oracle.registry import operator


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


def _products(step: Step) -> int:
    """Each output element sums over the keys, and has about as many products again behind it in the scores."""
    past = step.input(4)
    return int(2 * (step.inputs[1].shape[-2] + (0 if past is None else past.shape[2])))


@operator("Attention", versions=(23, 24, 25), allowance=Rule("softmax", bound_of_stages, products=_products))
@in_stages
def attention(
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
) -> list[Stage]:
    softmax_type = None if softmax_precision is None else float_type(softmax_precision)
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidNode("qk_matmul_output_mode must be 0 to 3, and a window size at least -1")
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise InvalidNode("past_key and past_value go together, and not with nonpad_kv_seqlen")
    queries = Stage(split_heads(query, q_num_heads))
    keys, values = Stage(split_heads(key, kv_num_heads)), Stage(split_heads(value, kv_num_heads))
    cached = 0
    if past_key is not None and past_value is not None:
        cached, keys, values = past_key.shape[2], after(past_key, keys), after(past_value, values)
    shape = (*queries.value.shape[:3], keys.value.shape[2])
    require_size(shape)
    visible = _visible(shape, cached, lengths, left_window_size, 0 if is_causal else right_window_size)
    bias = np.where(visible, _mask_bias(mask, shape, ctx.version), -np.inf)
    run = attend(queries, keys, values, bias, ctx, scale, softcap, softmax_type)
    shown = (run.scores, run.capped, run.masked, run.probabilities)[qk_matmul_output_mode]
    return [rearranged(partial(merge_heads, rank=query.ndim), run.output), keys, values, within_limit(shown)]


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
    usual = FLOAT64 if ctx.input_types[0] == FLOAT64 else FLOAT32
    dtype = usual if softmax_precision is None else float_type(softmax_precision)
    scores = _modified(scaled_scores(query, key, scale), score_mod, dtype)
    return grouped_matmul(_modified(k.softmax(scores, 3), prob_mod, dtype), value)
