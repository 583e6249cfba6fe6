"""What all attention operators share: heads, and softmax(Q·Kᵀ + bias)·V with each stage's error carried to the next."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, is_float, is_half, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, is_repetitive
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.masks import swamped, with_mask
from refinterp.oracle.allowances.rules import Bound, Step
from refinterp.oracle.allowances.stages import Stage, rearranged
from refinterp.oracle.allowances.sums import Terms, sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.ops.softmax import softmax_bound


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


def _factor(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale


def scaled_scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    return k.mul(grouped_matmul(query, key.swapaxes(2, 3)), _factor(query, scale))


def after(past: Tensor, new: Stage) -> Stage:
    """The cached tokens, followed by the new ones."""
    return rearranged(lambda *both: np.concatenate(both, axis=2), Stage(past), new)


def _product_bound(a: Tensor, b: Tensor, result: Tensor, factor: float, step: Step) -> Bound:
    magnitude = grouped_matmul(a, b, absolute=True) * factor
    norm = np.sqrt(grouped_matmul(a * a, b * b)) * factor if is_half(step.dtype) else None
    return sum_bound(magnitude, result, a.shape[3], step.summing(), Terms(norm))


def _inherited(worst: Tensor, noise: Tensor, drift: Tensor, lean: float = 0.0) -> Bound:
    """The error of a sum of products that comes from the errors of one operand.

    Each element of that operand was rounded on its own, so their worst cases don't meet. The noise is twice the RMS
    error, and a sum that rounds the same way at every step errs by four times its drift. `worst` is where they do meet,
    which is less when one element has most of the error, as at a tie in a quantised cache. It counts twice, because
    the softmax carries errors on to first order, and exp(e) - 1 stays below 2 * e up to an error of 1.25.
    """
    return Bound(np.fmin(2 * worst, 8 * noise + 4 * drift), noise, drift, lean)


def _scores(query: Stage, key: Stage, scale: float | None) -> Stage:
    scores = scaled_scores(query.value, key.value, scale)

    def error(step: Step) -> Bound:
        left, right, factor = query.value, key.value.swapaxes(2, 3), abs(_factor(query.value, scale))
        bound = _product_bound(left, right, scores, factor, step)
        bound = bound.plus(Bound(bound.limit, 0.0, 0.0))  # the scale may be rounded into Q and K first
        if not query.is_exact:
            limit, noise, drift = query.errors(step)
            own, shared = grouped_matmul(noise**2, right**2), grouped_matmul(np.copysign(drift, left), right)
            worst = grouped_matmul(limit, right, absolute=True)
            bound = bound.plus(_inherited(factor * worst, factor * np.sqrt(own), factor * abs(shared)))
        if not key.is_exact:
            limit, noise, drift = (x.swapaxes(2, 3) for x in key.errors(step))
            own, shared = grouped_matmul(left**2, noise**2), grouped_matmul(left, np.copysign(drift, right))
            worst = grouped_matmul(left, limit, absolute=True)
            bound = bound.plus(_inherited(factor * worst, factor * np.sqrt(own), factor * abs(shared)))
        return bound

    return Stage(scores, error)


def _capped(scores: Stage, softcap: float) -> Stage:
    capped = k.mul(k.tanh(k.div(scores.value, softcap)), softcap)
    return Stage(capped, lambda step: scores.bound(step).plus(Bound((12 * abs(capped) + 2 * abs(softcap)) * step.unit)))


def _softmax(capped: Stage, masked: Tensor, p: Tensor, named: np.dtype | None) -> tuple[Stage, Stage]:
    """The stages of the masked scores and of their probabilities `p`. `named` is a type that the softmax may use."""

    def rounding_of_mask(step: Step) -> tuple[Tensor, np.dtype]:
        soft = max(step.dtype, step.dtype if named is None else named, key=lambda dtype: precision(dtype).unit)
        return np.where(np.isinf(masked), 0.0, precision(soft).unit * np.abs(masked)), soft

    def of_masked(step: Step) -> Bound:
        return Bound(np.where(np.isinf(masked), 0.0, capped.bound(step).limit + rounding_of_mask(step)[0]))

    def of_probabilities(step: Step) -> Bound:
        (rounding, soft), of_capped = rounding_of_mask(step), capped.bound(step)
        # Adding a mask can't lose more than the score itself. Where it loses all of it, that is a reading and no error.
        rounding = np.where(swamped(masked, soft), 0.0, np.minimum(rounding, 2 * np.abs(capped.value)))
        own = softmax_bound(masked, p, 3, step.summing(soft))
        spread = p * (of_capped.limit + rounding)
        of_logits = np.square(of_capped.own_error) + np.square(of_capped.shared_error) + np.square(rounding)
        return Bound(
            spread + p * k.reduce("sum", spread, 3) + np.nan_to_num(own.limit),
            np.sqrt(p * p * of_logits + np.square(np.nan_to_num(own.own_error))),
            np.nan_to_num(own.shared_error),
            own.lean,
        )

    return Stage(masked, of_masked), Stage(p, of_probabilities)


def _through_softmax(variances: Tensor, value: Tensor, y: Tensor) -> Tensor:
    """The noise that independent errors of the probabilities give to `y`.

    Rounding a probability moves `y` in proportion to its value. An error in its score is also in the denominator, and
    moves `y` in proportion to value - y, which is larger where the value is near zero. The larger of the two counts.
    """
    further = y * (y * k.reduce("sum", variances, 3) - 2 * grouped_matmul(variances, value))
    return np.asarray(np.sqrt(grouped_matmul(variances, value**2) + np.fmax(further, 0)))


def _copies(value: Tensor) -> Tensor:
    """For each element, how many tokens have that number in its column."""
    columns = value.swapaxes(2, 3)
    order = np.argsort(columns, axis=3)
    ranked = np.take_along_axis(columns, order, axis=3)
    starts = np.ones(ranked.shape, bool)
    starts[..., 1:] = ranked[..., 1:] != ranked[..., :-1]
    runs, counts = np.cumsum(starts).reshape(ranked.shape), np.empty(ranked.shape)
    np.put_along_axis(counts, order, np.bincount(runs.ravel())[runs], axis=3)
    return counts.swapaxes(2, 3)


def _averaged_noise(p: Tensor, value: Tensor, noise: Tensor) -> Tensor:
    """Equal values round alike. By Cauchy and Schwarz, m of them have at most m times the variance of distinct ones."""
    if not is_repetitive(value):
        return np.asarray(np.sqrt(grouped_matmul(p * p, noise**2)))
    return np.asarray(np.fmin(np.sqrt(grouped_matmul(p * p, noise**2 * _copies(value))), grouped_matmul(p, noise)))


def _averaged(probabilities: Stage, values: Stage, scores: Tensor) -> Stage:
    p, value = probabilities.value, values.value
    y = grouped_matmul(p, value)

    def error(step: Step) -> Bound:
        of_p, scatter, shared = probabilities.errors(step)
        # Equal keys share their errors, which then don't average out over the row.
        alike = k.reduce("sum", scatter, 3) * np.sqrt(np.mean(y * y, axis=3, keepdims=True)) * is_repetitive(scores)
        through_p = Bound(
            grouped_matmul(of_p, value, absolute=True),
            _through_softmax(scatter**2, value, y) + alike,
            np.abs(y) * np.fmax(k.reduce("sum", shared, 3) - 2 * step.unit, 0),
            probabilities.bound(step).lean,
        )
        bound = _product_bound(p, value, y, 1.0, step).plus(through_p)
        if not values.is_exact:
            limit, noise, drift = values.errors(step)
            shared = abs(grouped_matmul(p, np.copysign(drift, value)))
            own = _averaged_noise(p, value, noise)
            bound = bound.plus(_inherited(grouped_matmul(p, limit), own, shared, values.bound(step).lean))
        if is_half(step.dtype):  # the worst case of every rounding at once would be a large part of the result
            return replace(bound, limit=np.fmin(bound.limit, 8 * bound.own_error + bound.shared_error))
        return bound

    return Stage(y, error)


class Attended(NamedTuple):
    scores: Stage
    capped: Stage
    masked: Stage
    probabilities: Stage
    output: Stage


def attend(
    query: Stage,
    key: Stage,
    value: Stage,
    bias: Tensor,
    ctx: Context,
    scale: float | None,
    softcap: float = 0.0,
    softmax_type: np.dtype | None = None,
) -> Attended:
    """The operands are [batch, head, token, width]. -inf in `bias` hides a key, and a row with no key gives zeros."""
    scores = _scores(query, key, scale)
    capped = _capped(scores, softcap) if softcap else scores
    dtype = next((dtype for dtype in ctx.input_types if dtype is not None and is_float(dtype)), FLOAT32)
    logits = with_mask(capped.value, bias, dtype, ctx.evaluation)
    p = np.where((bias == -np.inf).all(axis=-1, keepdims=True), 0.0, k.softmax(logits, 3))
    masked, probabilities = _softmax(capped, logits, p, softmax_type)
    return Attended(scores, capped, masked, probabilities, _averaged(probabilities, value, scores.value))


def within_limit(stage: Stage) -> Stage:
    """For a stage before the last that is shown as an output. Only its limit is trusted."""
    return Stage(stage.value, lambda step: Bound(stage.bound(step).limit))
