"""The rotary embedding of queries and keys."""

from functools import partial

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.allowances.stages import Stage, bound_of_stages, in_stages, rearranged
from refinterp.oracle.ops.attending import merge_heads, split_heads
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.registry import Stored, operator

by_rotation = Rule("sum", bound_of_stages)


def at_positions(cos: Stored, sin: Stored, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of the two tables."""
    if (positions < 0).any():
        raise InvalidNode("a position is negative")
    require_within(positions, min(cos.shape[:1] + sin.shape[:1], default=0))
    return widen(cos[positions]), widen(sin[positions])


def _turned(heads: Tensor, cos: Tensor, sin: Tensor, first: slice, second: slice) -> Tensor:
    y, real, imaginary = heads.copy(), heads[..., first], heads[..., second]
    y[..., first] = k.sub(k.mul(cos, real), k.mul(sin, imaginary))
    y[..., second] = k.add(k.mul(sin, real), k.mul(cos, imaginary))
    return y


def rotated(heads: Tensor, cos: Tensor, sin: Tensor, width: int, interleaved: int) -> Stage:
    """Rotate the first `width` elements of each head. `cos` and `sin` are [batch, token, pair]."""
    if width > heads.shape[3] or cos.ndim != 3 or cos.shape != sin.shape or 2 * cos.shape[2] != width:
        raise InvalidNode(
            f"caches of {list(cos.shape)} and {list(sin.shape)} can't rotate {width} elements of each head"
        )
    pairs = (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(width // 2), slice(width // 2, width))
    cos, sin = cos[:, None], sin[:, None]

    def error(step: Step) -> Bound:
        """Two products and their sum. Each sign of the sine makes one half of the results a sum of |terms|."""
        magnitude = np.maximum(*(_turned(abs(heads), abs(cos), sign * abs(sin), *pairs) for sign in (1, -1)))
        magnitude[..., width:] = 0
        error = step.unit * magnitude
        return Bound(3 * error, error, error)

    return Stage(_turned(heads, cos, sin, *pairs), error)


@operator("RotaryEmbedding", versions=(23,), allowance=by_rotation)
@in_stages
def rotary_embedding(
    x: Tensor,
    cos: Stored,
    sin: Stored,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> list[Stage]:
    heads = split_heads(x, num_heads)
    cos, sin = (widen(cos), widen(sin)) if positions is None else at_positions(cos, sin, positions)
    y = rotated(heads, cos, sin, rotary_embedding_dim or heads.shape[3], interleaved)
    return [rearranged(partial(merge_heads, rank=x.ndim), y)]
