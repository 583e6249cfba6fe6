"""onnxruntime's rotary embedding, which differs from ONNX's in its inputs' order and in how it counts heads."""

from functools import partial

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.stages import Stage, in_stages, rearranged
from refinterp.oracle.ops.attending import merge_heads, split_heads
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.rotary import at_positions, by_rotation, rotated
from refinterp.oracle.registry import Stored


@vendor("RotaryEmbedding", allowance=by_rotation, outputs=["output"])
@in_stages
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Stored,
    sin_cache: Stored,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> list[Stage]:
    """A single position is that of the first token. Packed sequences differ only in their positions."""
    if scale != 1:
        raise UnsupportedOperator("onnxruntime's documents don't say what the scale of RotaryEmbedding applies to")
    if x.ndim not in (3, 4) or cos_cache.ndim != 2 or not cos_cache.shape[1]:
        raise InvalidNode(f"a cache of {list(cos_cache.shape)} can't rotate an input of {list(x.shape)}")
    if rotary_embedding_dim and not num_heads and x.ndim == 3:
        raise InvalidNode("rotary_embedding_dim needs num_heads")
    heads = split_heads(x, num_heads or x.shape[2] // (2 * cos_cache.shape[1]))
    batch, _, tokens, size = heads.shape
    if position_ids.size == 1 and position_ids.ndim < 2:
        position_ids = position_ids.reshape(1, 1) + np.arange(tokens)
    elif position_ids.shape != (batch, tokens):
        raise InvalidNode(f"position_ids must have the shape [1] or {[batch, tokens]}, not {list(position_ids.shape)}")
    cos, sin = at_positions(cos_cache, sin_cache, position_ids)
    width = rotary_embedding_dim or size
    if 2 * cos.shape[2] == size:  # the caches may be as wide as for the whole head
        cos, sin = cos[..., : width // 2], sin[..., : width // 2]
    return [rearranged(partial(merge_heads, rank=x.ndim), rotated(heads, cos, sin, width, interleaved))]
