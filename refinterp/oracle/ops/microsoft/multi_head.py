"""MultiHeadAttention, whose queries, keys and values are given but for their bias."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import Rule, Step
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, rearranged
from refinterp.oracle.context import Context
from refinterp.oracle.ops.attending import attend, merge_heads, split_heads
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.ops.microsoft.attention_masks import bias_of, shown_output, shown_scores
from refinterp.oracle.ops.microsoft.attention_operands import after_cache, present_of, require_bias, shifted
from refinterp.oracle.ops.microsoft.schemas import vendor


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
    require_bias(bias, sum(widths))
    biases = [None] * 3 if bias is None else np.split(bias, np.cumsum(widths)[:2])
    biased = (shifted(x, own if x.ndim == 3 else None) for x, own in zip(parts, biases, strict=True))
    return [rearranged(partial(split_heads, heads=heads), x) for x in biased]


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
    query, (key, *_, past) = step.inputs[0], [*step.inputs, *[None] * 6][1:7]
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
    keys, values = (
        after_cache(past_key, keys, past_sequence_length),
        after_cache(past_value, values, past_sequence_length),
    )
    present = present_of(keys, past_key, past_sequence_length), present_of(values, past_value, past_sequence_length)
    shape = (*queries.value.shape[:3], keys.value.shape[2])
    if cache_indirection is not None and past_key is not None:
        keys, values = (_of_beams(x, cache_indirection, shape[3] - new) for x in (keys, values))
    mask = bias_of(shape, key_padding_mask, attention_bias, ctx, fill=mask_filter_value, causal=unidirectional, new=new)
    run = attend(queries, keys, values, mask, ctx, scale or None)
    return [shown_output(run, mask), *present, shown_scores(run.masked, mask == -np.inf)]
