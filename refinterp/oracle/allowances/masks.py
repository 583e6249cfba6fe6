"""Scores plus a mask, on their way into a softmax.

A mask such as -3.4e38, or -10000 in float16, leaves no digits for the score. That matters only in a row that is masked
throughout, and there it gives two honest results: the scores are rounded away, or they survive.
"""

import numpy as np

from refinterp.model.dtypes import FLOAT32, precision, round_to
from refinterp.model.values import Tensor, as_tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.context import Context, Evaluation, Reading
from refinterp.oracle.registry import Operator

ABSORBING_MASK = Reading(
    "Attention, and Add before Softmax",
    "Does a large finite mask absorb the scores of a row that it masks throughout?",
    default="as in float64: the lowest float32 does, and -10000 doesn't",
    alternative="the other way: the scores survive the lowest float32, and -10000 rounds them in a half type",
)

_LOST_IN_FLOAT64 = 2.0**45
_SURVIVABLE = 2.0**24
"""A mask of this size hides a key as well as any, and leaves a float64 score more digits than float32 has."""


def swamped(masked: Tensor, dtype: np.dtype) -> Tensor:
    """Where the sum's rounding would change a probability by a large factor. It is no small error, but a choice."""
    return as_tensor(masked * precision(dtype).unit < -0.25)


def with_mask(a: Tensor, b: Tensor, dtype: np.dtype, evaluation: Evaluation) -> Tensor:
    """a + b, as the reading in force has it."""
    total = k.add(a, b)
    is_swamped = np.atleast_1d(swamped(total, dtype))
    lost = is_swamped & np.isfinite(total)
    if not (lost.any(-1) & is_swamped.all(-1)).any() or not evaluation.takes(ABSORBING_MASK):
        return total
    surviving = np.maximum(a, -_SURVIVABLE) + np.maximum(b, -_SURVIVABLE)
    other = np.where(total < -_LOST_IN_FLOAT64, surviving, widen(round_to(total, dtype)))
    return np.where(lost.reshape(total.shape), other, total)


def _add_mask(a: Tensor, b: Tensor, *, ctx: Context) -> Tensor:
    return with_mask(a, b, ctx.input_types[0] or FLOAT32, ctx.evaluation)


def _bound(step: Step) -> Bound:
    noise = np.where(swamped(step.result, step.dtype), 0.0, step.unit * np.abs(step.result))
    return Bound(4 * noise, noise, 0.0, correctly_rounded=True)


MASKING_ADD = Operator("", "Add", _add_mask, Rule("elementwise", _bound))
"""Takes the place of an Add whose result goes into a Softmax of the same segment."""
