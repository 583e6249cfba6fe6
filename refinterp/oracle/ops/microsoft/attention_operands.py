"""What Attention, QAttention and MultiHeadAttention do to their operands: add a bias, and join a cache."""

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Step
from refinterp.oracle.allowances.stages import Stage, left_open, rearranged
from refinterp.oracle.ops.attending import after


def require_bias(bias: Tensor | None, width: int) -> None:
    if bias is not None and bias.shape != (width,):
        raise InvalidNode(f"the bias must have the shape [{width}], not {list(bias.shape)}")


def shifted(x: Tensor, bias: Tensor | None, roundings: int = 0) -> Stage:
    """x + bias, where working out x took so many roundings. All elements share those of a scale."""
    result = x if bias is None else k.add(x, bias)

    def error(step: Step) -> Bound:
        of_x, of_sum = step.unit * roundings * abs(x), step.unit * abs(result)
        return Bound(2 * (of_x + of_sum), of_x / 2 + of_sum, of_x / 2)

    return Stage(result, None if bias is None and not roundings else error)


def after_cache(past: Tensor | None, new: Stage, length: Tensor | None) -> Stage:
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


def present_of(tokens: Stage, past: Tensor | None, length: Tensor | None) -> Stage:
    """A buffer keeps its size. The documents give no meaning to its rows beyond the tokens."""
    if past is None or length is None:
        return tokens
    filled, rows = tokens.value.shape[-2], past.shape[-2]
    padding = [(0, 0)] * (past.ndim - 2) + [(0, rows - filled), (0, 0)]
    return left_open(rearranged(lambda x: np.pad(x, padding), tokens), np.arange(rows)[:, None] >= filled)
