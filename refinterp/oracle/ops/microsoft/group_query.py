"""GroupQueryAttention: the attention of a decoder, with its rotary embedding and its cache."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import Edge, Rule, Step
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, left_open, rearranged
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.attending import Attended, attend, split_heads, within_limit
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.microsoft.attention_masks import shown_output, shown_scores
from refinterp.oracle.ops.microsoft.cache_codes import Code, code_of
from refinterp.oracle.ops.microsoft.cache_layout import Layout, layout_of
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.rotary import at_positions, rotated
from refinterp.oracle.registry import OlderDefinition, Stored

Quantisation: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]

PROMPT_IN_FLOATS = Reading(
    "com.microsoft.GroupQueryAttention",
    "With a quantised cache, which keys and values does a first prompt see?",
    default="the quantised ones, as documented for the CPU",
    alternative="those before quantisation, as documented for CUDA",
)
_WIDER_WINDOW = OlderDefinition(
    until="September 2025",
    meaning="local_window_size did not count the query's own token",
    restate=lambda given: {"local_window_size": size + 1} if (size := given.get("local_window_size", -1)) > 0 else {},
)


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int) -> list[Tensor]:
    """Without a key, the query holds the heads of Q, then those of K, then those of V."""
    if shared < 1 or heads < 1 or heads % shared:
        raise InvalidNode(f"{heads} heads can't share {shared}")
    if key is None and value is None and query.ndim == 3:
        return np.split(split_heads(query, heads + 2 * shared), [heads, heads + shared], axis=1)
    if key is None or value is None or query.ndim != 3 or key.ndim != 3 or key.shape != value.shape:
        raise InvalidNode("query must have 3 axes, and key and value must be absent or have one shape of 3 axes")
    found = [split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)]
    if len(key) != len(query) or key.shape[1] not in (0, query.shape[1]) or found[0].shape[3] != found[1].shape[3]:
        raise InvalidNode(f"keys of shape {list(key.shape)} don't go with queries of {list(query.shape)}")
    return found


def _positions(layout: Layout, tokens: int, rows: int, position_ids: Tensor | None, *, is_prompt: bool) -> Tensor:
    """A first prompt counts on from the first of `position_ids`. Padding may run past the last of `rows` angles."""
    positions = layout.query_positions(tokens)
    if position_ids is not None and is_prompt and position_ids.size:
        positions = positions + position_ids.flat[0]
    elif position_ids is not None:
        if position_ids.ndim != 2 or len(position_ids) != len(positions) or position_ids.shape[1] != tokens:
            raise InvalidNode(f"position_ids must have the shape {list(positions.shape)}")
        positions = position_ids
    return np.where(np.arange(tokens) < layout.queries, positions, np.clip(positions, 0, rows - 1))


def _through_cache(past: Tensor | None, new: Stage, layout: Layout, code: Code, *, as_given: bool) -> list[Stage]:
    """What the queries see, and the present cache. Its rows beyond a sequence's tokens are unspecified."""
    batch, heads, _, width = new.value.shape
    old = Stage(np.zeros((batch, heads, 0, width)) if past is None else code.levels(past))
    if old.value.shape != (batch, heads, layout.past_rows, width):
        raise InvalidNode(f"the past must hold {layout.past_rows} tokens of {batch} × {heads} heads of size {width}")
    steps = layout.keys(old, code.encoded(new))
    seen = layout.keys(old, new) if as_given else code.decoded(steps)
    return [seen, code.stored(layout.present(steps), ~layout.is_filled[:, None, :, None])]


def _by_position(x: Tensor, layout: Layout) -> Tensor:
    """From a column for each position to one for each key."""
    columns = np.where(layout.is_key, layout.key_positions, 0)[:, None, None]
    return np.take_along_axis(x, columns, axis=3)


def _bias(layout: Layout, shape: tuple[int, ...], added: Tensor | None, causal: int, window: int) -> Tensor:
    """The window counts the query's own token."""
    require_size((*shape, layout.is_key.shape[1]))
    behind = layout.query_positions(shape[2])[:, :, None] - layout.key_positions[:, None]
    visible = layout.is_key[:, None] & ((behind >= 0) | (not causal)) & ((behind < window) | (window < 0))
    if added is not None:
        if added.ndim != 4 or added.shape[3] < layout.lengths.max(initial=0):
            raise InvalidNode(f"attention_bias of shape {list(added.shape)} must have a column for each token")
        require_fit(added, (*shape, added.shape[3]))
    return np.where(visible[:, None], 0.0 if added is None else _by_position(added, layout), -np.inf)


def _with_sink(keys: Stage, values: Stage, bias: Tensor, sink: Tensor, heads: int) -> tuple[Stage, Stage, Tensor]:
    """A sink is one more key, whose score is given and whose value is zero."""
    if sink.shape != (heads,):
        raise InvalidNode(f"head_sink must have the shape [{heads}], not {list(sink.shape)}")
    keys, values = (rearranged(lambda x: np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)]), x) for x in (keys, values))
    columns = [np.broadcast_to(x, (len(bias), heads, bias.shape[2], x.shape[-1])) for x in (bias, sink[:, None, None])]
    return keys, values, np.concatenate(columns, axis=3)


def _shown(
    run: Attended, bias: Tensor, layout: Layout, total: int, is_padding: Tensor, *, before_softmax: bool
) -> Stage:
    """A column for each of `total` positions."""
    keys = layout.is_key.shape[1]

    def widened(x: Tensor, fill: float = 0) -> Tensor:
        return np.pad(x[..., :keys], [(0, 0)] * 3 + [(0, total - keys)], constant_values=fill)

    if before_softmax:
        return shown_scores(rearranged(widened, run.masked), widened(bias == -np.inf, True), is_padding)
    return left_open(within_limit(rearranged(widened, run.probabilities)), is_padding)


def _products(step: Step) -> int:
    return 2 * (int(np.max(step.inputs[5], initial=0)) + 1)


_PLAIN = Rule("softmax", bound_of_stages, products=_products)


def _rule(step: Step) -> Rule:
    """With a quantised cache, an error in a key or a value can move it to another level."""
    return replace(_PLAIN, edge=Edge.KINK) if step.attributes["kv_cache_bit_width"] else _PLAIN


@vendor(
    "GroupQueryAttention",
    allowance=replace(_PLAIN, select=_rule),
    outputs=["output", "present_key", "present_value", "output_qk"],
    older=_WIDER_WINDOW,
)
@in_stages
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Stored | None = None,
    sin_cache: Stored | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    ctx: Context,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: Quantisation = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float | None = None,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: Quantisation = "NONE",
) -> list[Stage]:
    """The output's rows for padding are unspecified. A scale of 0 stands for none."""
    if q_norm_weight is not None or k_norm_weight is not None:
        raise UnsupportedOperator("the oracle has no GroupQueryAttention with q_norm_weight and k_norm_weight")
    if local_window_size == 0 or (sliding_window_cache and qk_output):
        raise UnsupportedOperator("onnxruntime's documents define no window of 0, and no qk_output for a sliding cache")
    if seqlens_k is None or total_sequence_length is None or total_sequence_length.size != 1:
        raise InvalidNode("it needs seqlens_k, and one number as total_sequence_length")
    if causal not in (0, 1) or (not causal and (local_window_size > 0 or query_seqlens is not None)):
        raise InvalidNode("causal must be 0 or 1, and 1 with a window or query_seqlens")
    if qk_output not in range(3) or (sliding_window_cache and local_window_size < 0):
        raise InvalidNode("qk_output must be 0 to 2, and sliding_window_cache needs local_window_size")
    if (past_key is None) != (past_value is None) or any(x is not None and x.ndim != 4 for x in (past_key, past_value)):
        raise InvalidNode("past_key and past_value go together, and have 4 axes")

    q, new_keys, new_values = _heads(query, key, value, num_heads, kv_num_heads)
    tokens, total, past_rows = (
        q.shape[2],
        int(total_sequence_length.item()),
        0 if past_key is None else past_key.shape[2],
    )
    window = local_window_size if sliding_window_cache else 0
    layout = layout_of(seqlens_k, total, query_seqlens, new_keys, tokens, past_rows, window)
    queries, keys = Stage(q), Stage(new_keys)
    if do_rotary:
        if cos_cache is None or sin_cache is None or cos_cache.ndim != 2:
            raise InvalidNode("do_rotary needs cos_cache and sin_cache, of 2 axes")
        is_prompt = tokens == total and query_seqlens is None
        positions = _positions(layout, tokens, len(cos_cache), position_ids, is_prompt=is_prompt)
        angles = (*at_positions(cos_cache, sin_cache, positions), 2 * cos_cache.shape[1], rotary_interleaved)
        queries, keys = rotated(q, *angles), rotated(new_keys, *angles) if new_keys.size else keys

    cache = None if past_key is None else ctx.input_types[3], kv_num_heads, q.shape[3]
    key_code = code_of(k_quant_type, kv_cache_bit_width, k_scale, *cache)
    value_code = code_of(v_quant_type, kv_cache_bit_width, v_scale, *cache)
    as_given = bool(kv_cache_bit_width) and not layout.kept.any() and ctx.takes(PROMPT_IN_FLOATS)
    keys, present_key = _through_cache(past_key, keys, layout, key_code, as_given=as_given)
    values, present_value = _through_cache(past_value, Stage(new_values), layout, value_code, as_given=as_given)

    bias = _bias(layout, q.shape[:3], attention_bias, causal, local_window_size)
    if head_sink is not None or smooth_softmax == 1:
        sink = np.zeros(num_heads) if head_sink is None else head_sink
        keys, values, bias = _with_sink(keys, values, bias, sink, num_heads)
    run = attend(queries, keys, values, bias, ctx, scale or None, softcap)
    is_padding = (np.arange(tokens) >= layout.queries)[:, :, None]
    outputs = [shown_output(run, bias, is_padding), present_key, present_value]
    if qk_output:
        outputs.append(_shown(run, bias, layout, total, is_padding[:, None], before_softmax=qk_output == 1))
    return outputs
