"""LinearAttention: a recurrence on one matrix per head."""

import math

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT32
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import by_sensitivity
from refinterp.oracle.context import Context
from refinterp.oracle.ops.attending import grouped_matmul, merge_heads, split_heads
from refinterp.oracle.registry import operator

_NEEDS = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}
"""Whether each update rule takes a decay, and a beta."""


def _per_head(name: str, x: Tensor, key: Tensor, *packed_widths: int) -> Tensor:
    """A gate as [batch, head or 1, token, width]."""
    batch, heads, tokens, _ = key.shape
    if x.shape not in [(batch, tokens, width) for width in packed_widths]:
        raise InvalidNode(f"{name} must be [{batch}, {tokens}, n] with n in {packed_widths}, not {list(x.shape)}")
    return split_heads(x, min(heads, x.shape[2]))


@operator("LinearAttention", versions=(27, 29), allowance=by_sensitivity)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    ctx: Context,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    update_rule: str,
    chunk_size: int,  # a hint that does not change the result
    v_num_heads: int = 0,
) -> tuple[Tensor | Typed, ...]:
    if _NEEDS.get(update_rule) != (decay is not None, beta is not None):
        raise InvalidNode(f"the update_rule {update_rule!r} is unknown, or doesn't match the decay and beta given")
    query, key = split_heads(query, q_num_heads), split_heads(key, kv_num_heads)
    value = split_heads(value, v_num_heads or kv_num_heads)
    if v_num_heads:
        if q_num_heads != kv_num_heads or v_num_heads % kv_num_heads:
            raise InvalidNode("v_num_heads must be a multiple of kv_num_heads, which q_num_heads must equal")
        query, key = (np.repeat(x, v_num_heads // kv_num_heads, axis=1) for x in (query, key))
    batch, heads, tokens, width = key.shape
    shape, traced = (batch, heads, width, value.shape[3]), ctx.output_count > 2
    require_size((tokens if traced else 1, *shape))
    if value.shape[:3] != key.shape[:3] or query.shape[2] != tokens or (past is not None and past.shape != shape):
        raise InvalidNode(f"query, key and value must have the same tokens, and past_state the shape {list(shape)}")
    retention = None if decay is None else k.exp(_per_head("decay", decay, key, heads, heads * width))
    rate = None if beta is None else _per_head("beta", beta, key, heads, 1)

    state = np.zeros(shape) if past is None else past
    y, states = np.empty((*query.shape[:3], shape[3])), np.empty((batch, tokens * traced, *shape[1:]))
    work.spend(tokens * (2 * work.PYTHON_STEP + work.NUMPY_ELEMENT * state.size))
    for t in range(tokens):
        row, update = key[:, :, t, None], value[:, :, t, None]
        if retention is not None:
            state = k.mul(state, retention[:, :, t, :, None])
        if rate is not None:
            update = k.mul(k.sub(update, k.matmul(row, state)), rate[:, :, t, None])
        state = k.add(state, k.mul(row.swapaxes(2, 3), update))
        y[:, :, t, None] = grouped_matmul(query[:, :, t, None], state)
        if traced:
            states[:, t] = state
    state_type = ctx.input_types[0 if past is None else 3] or FLOAT32
    return merge_heads(k.mul(y, scale or 1 / math.sqrt(width))), Typed(state, state_type), Typed(states, state_type)
