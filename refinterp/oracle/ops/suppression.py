"""NonMaxSuppression."""

from collections.abc import Sequence

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT32, is_representable, precision, round_to
from refinterp.model.values import Data, Tensor
from refinterp.oracle.allowances.rules import Edge, Rule, Step, either, ranked
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.registry import operator

NEAR_THRESHOLD = Reading(
    "NonMaxSuppression",
    "On which side of `iou_threshold` is an overlap that lies within float32 rounding of it?",
    default="that of its value rounded to float32",
    alternative="the other",
)
EQUAL_SCORES = Reading(
    "NonMaxSuppression",
    "Which of two boxes with equal scores is taken first? Any order that selects as many boxes passes too.",
    default="the earlier",
    alternative="the later",
)


def _corners(boxes: Tensor, center_point_box: int) -> tuple[Tensor, Tensor]:
    """The lower and the upper corner of each box."""
    if center_point_box not in (0, 1):
        raise InvalidNode(f"center_point_box can't be {center_point_box}")
    a, b = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        a, b = a - b / 2, a + b / 2
    return np.minimum(a, b), np.maximum(a, b)


def _suppressed(low: Tensor, high: Tensor, threshold: float, ctx: Context) -> Tensor:
    """Which of the later boxes overlap the first too much."""
    sides = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0)
    shared, areas = sides.prod(axis=1), (high - low).prod(axis=1)
    union = areas[0] + areas[1:] - shared
    overlap = np.where(shared > 0, shared / union, 0.0)
    suppressed = round_to(overlap, FLOAT32) > np.float64(threshold)
    near = np.abs(overlap - threshold) < 16 * precision(FLOAT32).unit * threshold
    if near.any():
        near &= ~is_representable(np.stack([shared, union, overlap]), FLOAT32).all(axis=0)
    return suppressed ^ near if near.any() and ctx.takes(NEAR_THRESHOLD) else suppressed


def _select(low: Tensor, high: Tensor, order: Tensor, most: int, threshold: float, ctx: Context) -> list[int]:
    selected: list[int] = []
    while len(order) and len(selected) < most:
        work.spend(work.PYTHON_STEP + work.NUMPY_ELEMENT * len(order))
        selected.append(order[0])
        order = order[1:][~_suppressed(low[order], high[order], threshold, ctx)]
    return selected


def _objection(step: Step, outputs: Sequence[Data]) -> str | None:
    """Selects again, and breaks ties between scores the way the target did."""
    (got,), precedence = outputs, np.full(step.inputs[1].shape, np.inf)
    if ((got < 0) | (got >= precedence.shape)).any():
        return "a selected index is out of range"
    precedence[*got.T] = np.arange(len(got))
    if not np.array_equal(step.again(*step.inputs, precedence=precedence)[0], got):
        return "no order of the equal scores selects these boxes"
    return None


def _rule(step: Step) -> Rule:
    shape = step.inputs[1].shape
    backwards = step.again(*step.inputs, precedence=np.broadcast_to(-np.arange(shape[2]), shape))[0]
    forwards = step.again(*step.inputs, precedence=np.broadcast_to(np.arange(shape[2]), shape))[0]
    return ranked if np.array_equal(backwards, forwards) else Rule("exact", ranked.bound, Edge.ORDER, _objection)


@operator("NonMaxSuppression", versions=(10, 11), allowance=either("exact", _rule))
@work.metered()
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    ctx: Context,
    center_point_box: int,
    precedence: Tensor | None = None,
) -> Tensor:
    """`precedence` is no attribute: with it the allowance orders equal scores."""
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise InvalidNode(f"boxes {list(boxes.shape)} don't fit scores {list(scores.shape)}")
    most = 0 if max_per_class is None else max_per_class.item()
    threshold = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= threshold <= 1:
        raise InvalidNode(f"iou_threshold must be between 0 and 1, not {threshold}")
    low, high = _corners(boxes, center_point_box)
    eligible = scores >= (-np.inf if score_threshold is None else score_threshold.item())
    rows = []
    work.spend(work.PYTHON_STEP * scores.shape[0] * scores.shape[1])
    for batch, label in np.ndindex(scores.shape[:2]):
        candidates = np.flatnonzero(eligible[batch, label])
        values, ties = scores[batch, label, candidates], candidates
        if precedence is not None:
            ties = precedence[batch, label, candidates]
        elif len(np.unique(values)) < len(values) and ctx.takes(EQUAL_SCORES):
            ties = -candidates
        order = candidates[np.lexsort((ties, -values))]
        rows += [(batch, label, box) for box in _select(low[batch], high[batch], order, most, threshold, ctx)]
    return np.array(rows, np.int64).reshape(-1, 3)
