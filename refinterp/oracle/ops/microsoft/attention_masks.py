"""The masks of onnxruntime's attention operators: what they add to the scores, and what they leave open."""

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import FLOAT32, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.stages import Stage, left_open, rearranged
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.attending import Attended, merge_heads, within_limit
from refinterp.oracle.ops.broadcasting import require_fit

TO_LAST_KEY = Reading(
    "com.microsoft.MultiHeadAttention",
    "With `unidirectional` and more or fewer new keys than queries, which keys are previous tokens?",
    default="the first query goes with the first new key",
    alternative="the last query goes with the last key",
)
FUTURE_AS_PADDING = Reading(
    "com.microsoft.Attention, MultiHeadAttention, QAttention",
    "With `unidirectional`, what does a query see whose previous tokens are all masked?",
    default="those tokens, and no later one",
    alternative="later ones too, which get `mask_filter_value`, or the lowest float32 if that is -inf",
)
_HIDING = -1e4
"""A score this low hides a key."""


def _unpadded(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Which keys a padding mask keeps, as [batch, 1, 1 or query, key]."""
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return np.asarray(mask.reshape(batch, 1, -1 if mask.size else 1, keys) > 0)
    if mask.shape in ((batch, 1), (1, 1)):
        return np.asarray(mask.reshape(-1, 1, 1, 1) > 0)
    offsets = [np.arange(batch + 1) * length for length in (queries, keys)]
    if mask.shape == (3 * batch + 2,) and (mask[batch:] == np.concatenate(offsets)).all():
        mask = mask[:batch]  # the lengths, and then where each sequence's queries and keys lie in the batch
    if mask.ndim == 4 or mask.shape == (3 * batch + 2,):
        raise UnsupportedOperator("the oracle can't read a mask of 4 axes, or one of packed sequences")
    if mask.shape not in ((batch,), (2 * batch,)):
        raise InvalidNode(f"a mask of shape {list(mask.shape)} doesn't fit {batch} sequences of {keys} keys")
    ends, starts = mask[:batch], mask[batch:] if len(mask) > batch else np.zeros(batch, int)
    if ((mask < 0) | (mask > keys)).any():
        raise InvalidNode(f"the mask's positions must lie between 0 and {keys}")
    return ((np.arange(keys) >= starts[:, None]) & (np.arange(keys) < ends[:, None]))[:, None, None]


def bias_of(
    shape: tuple[int, ...],
    mask: Tensor | None,
    attention_bias: Tensor | None,
    ctx: Context,
    *,
    fill: float,
    causal: int,
    new: int,
) -> Tensor:
    """Padding adds `fill`, as in the subgraphs that these operators replace. The last `new` keys are not cached."""
    require_size(shape)
    batch, _, queries, keys = shape
    kept = np.ones((1, 1, 1, keys), bool) if mask is None else _unpadded(mask, batch, queries, keys)
    bias = np.where(kept, 0.0, fill)
    if causal:
        first = keys - queries if new != queries and ctx.takes(TO_LAST_KEY) else keys - new
        previous = np.arange(keys) <= first + np.arange(queries)[:, None]
        is_blind = ~(kept & previous).any(axis=-1, keepdims=True) & ~previous
        as_padding = is_blind if is_blind.any() and ctx.takes(FUTURE_AS_PADDING) else False
        bias = np.where(previous, bias, np.where(as_padding, max(fill, -precision(FLOAT32).largest), -np.inf))
    if attention_bias is None:
        return bias
    require_fit(attention_bias, shape)
    return np.asarray(bias + attention_bias)


def shown_output(run: Attended, bias: Tensor, is_padding: Tensor | bool = False) -> Stage:
    """A query that sees no key gives 0 in ONNX's Attention, and NaN in the subgraph that these operators replace."""
    y = rearranged(merge_heads, run.output)
    is_blind = merge_heads(np.broadcast_to((bias == -np.inf).all(axis=-1, keepdims=True), run.output.value.shape))
    return left_open(y, is_blind | is_padding, lambda got: (got == 0) | np.isnan(got) | is_padding)


def shown_scores(masked: Stage, is_hidden: Tensor, is_padding: Tensor | bool = False) -> Stage:
    """The softmax's input, as an output. The documents don't say what stands for a key that its position hides."""
    finite = Stage(np.where(is_hidden, 0.0, masked.value), masked.bound)  # an infinity can't be left open
    return left_open(
        within_limit(finite), is_hidden | is_padding, lambda got: (got == 0) | (got <= _HIDING) | is_padding
    )
