"""The negative log-likelihood, of log-probabilities or of raw scores."""

from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.softmax import log_softmax_along, log_softmax_bound
from refinterp.oracle.registry import operator

IGNORED_IN_MEAN = Reading(
    "NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss",
    "Without weights, does the mean's divisor count ignored labels? The formula does, and ONNX's own tests don't.",
    default="it doesn't",
    alternative="it does",
)


def _weighted(
    values: Tensor, labels: Tensor, weights: Tensor | None, ignore_index: int | None
) -> tuple[Tensor, Tensor]:
    """Each label's value times its weight, and that weight. Both are zero for an ignored label."""
    classes, counted = values.shape[1], labels != ignore_index
    if labels.shape != values.shape[:1] + values.shape[2:] or (weights is not None and weights.shape != (classes,)):
        raise InvalidNode(f"the labels {list(labels.shape)} or the weights don't fit input {list(values.shape)}")
    if (counted & ((labels < 0) | (labels >= classes))).any():
        raise InvalidNode(f"a label lies outside the {classes} classes")
    labels = np.where(counted, labels, 0)
    chosen = np.where(counted, np.take_along_axis(values, labels[:, None], axis=1)[:, 0], 0.0)
    applied = np.where(counted, 1.0 if weights is None else weights[labels], 0.0)
    return k.mul(chosen, applied), applied


def _loss_bound(step: Step, log_probabilities: Tensor, error: Tensor | None = None) -> Bound:
    """The sum rule for the losses and for the divisor, plus the `error` that the log-probabilities carry."""
    labels, weights, reduction = step.inputs[1], step.input(2), step.attributes["reduction"]
    terms, applied = _weighted(log_probabilities, labels, weights, step.attributes.get("ignore_index"))
    carried = (
        0 * applied if error is None else _weighted(error, labels, weights, step.attributes.get("ignore_index"))[0]
    )
    if reduction == "none":
        return Bound(np.abs(carried) + 4 * step.unit * np.abs(terms))

    def total(x: Tensor) -> Tensor:
        return k.reduce("sum", x, keepdims=False)

    def sum_error(x: Tensor) -> Tensor | float:
        return sum_bound(total(np.abs(x)), total(x), labels.size + 1, step.summing()).limit

    limit = sum_error(terms) + total(np.abs(carried))
    if reduction == "mean":
        of_divisor = 2 * step.unit * total(applied) if weights is None else sum_error(applied)
        limit = (limit + of_divisor * np.abs(step.result)) / np.abs(total(applied))
    return Bound(limit)


_likelihood_rule = Rule("sum", lambda step: _loss_bound(step, step.input(0)))


@operator("NegativeLogLikelihoodLoss", versions=(12, 13, 22), allowance=_likelihood_rule)
def negative_log_likelihood_loss(
    log_probabilities: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ctx: Context,
    reduction: str,
    ignore_index: int | None = None,
) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise InvalidNode(f"reduction can't be {reduction!r}")
    losses, applied = _weighted(-log_probabilities, labels, weights, ignore_index)
    if reduction == "none":
        return losses
    total = k.reduce("sum", losses, keepdims=False)
    if reduction == "sum":
        return total
    counts_all = weights is None and not applied.all() and ctx.takes(IGNORED_IN_MEAN)
    return k.div(total, labels.size if counts_all else k.reduce("sum", applied, keepdims=False))


def _cross_entropy_bound(step: Step) -> Bounds:
    log_probabilities = log_softmax_along(step.input(0), 1)
    error = log_softmax_bound(step.input(0), log_probabilities, 1, step)
    return [_loss_bound(step, log_probabilities, np.asarray(error.limit)), error]


@operator("SoftmaxCrossEntropyLoss", versions=(12, 13), allowance=Rule("softmax", _cross_entropy_bound))
def softmax_cross_entropy_loss(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None, *, ctx: Context, **attributes: Any
) -> tuple[Tensor, Tensor]:
    log_probabilities = log_softmax_along(scores, 1)
    return negative_log_likelihood_loss(log_probabilities, labels, weights, ctx=ctx, **attributes), log_probabilities
