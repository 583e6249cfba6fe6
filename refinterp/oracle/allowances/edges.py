"""Thresholds and rankings in a twin. Random noise would mostly miss them, so its samples are sent across."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refinterp.model.dtypes import (
    is_float,
    is_integer,
    is_representable,
    precision,
)
from refinterp.model.values import Tensor, Typed, distance, widen
from refinterp.oracle.allowances.noise import MULTIPLE, SAMPLES
from refinterp.oracle.allowances.rules import Edge

_SMOOTH_REACH = 3.0
"""Tries move an input by some 5.5 times its RMS error, and the furthest of them is rarely 4 times as far as that. So
without a jump, they stay within this many allowances of 8 times the RMS."""


def cross_edges(result: Typed, samples: list[Typed], tries: Sequence[Tensor], edge: Edge) -> tuple[list[Typed], Tensor]:
    """Where an edge lies within the error bound and the samples missed it, send the first sample across."""
    value = widen(result.data)
    furthest, reach = _furthest(value, tries)
    if edge is Edge.KINK and is_float(result.dtype):
        up, down = (distance(widen(attempt), value) for attempt in tries)
        missed = np.abs(up - down) > reach / 4
        furthest = value + (furthest - value) * (math.sqrt(SAMPLES) / MULTIPLE)  # gives an allowance of `reach`
    else:
        missed = (reach > 0) & np.logical_and.reduce([widen(sample.data) == value for sample in samples])
    return _sent_across(samples, missed, furthest), reach


def cross_jumps(result: Typed, samples: list[Typed], tries: Sequence[Tensor]) -> list[Typed]:
    """Like `cross_edges`, for samples that also carry the node's own noise. A jump is what stands out from that."""
    value = widen(result.data)
    furthest, reach = _furthest(value, tries)
    spread = np.sqrt(sum(np.square(distance(widen(sample.data), value)) for sample in samples) / SAMPLES)
    return _sent_across(samples, reach > _SMOOTH_REACH * MULTIPLE * spread, furthest)


def _furthest(value: Tensor, tries: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """For each element, the try that lies furthest from the value, and its distance."""
    furthest, reach = value, np.zeros(value.shape)
    for attempt in map(widen, tries):
        gap = distance(attempt, value)
        furthest, reach = np.where(gap > reach, attempt, furthest), np.maximum(reach, gap)
    return furthest, np.asarray(reach)


def _sent_across(samples: list[Typed], missed: Tensor, furthest: Tensor) -> list[Typed]:
    first, *others = samples
    return [Typed(np.where(missed, furthest, widen(first.data)), first.dtype), *others] if missed.any() else samples


def reachable_among(seen: Sequence[Tensor], edge: Edge) -> Callable[[Tensor], Tensor] | None:
    """A threshold is crossed one way, and not the other. An index jumps to its rival, and to none in between.

    The tries can miss one of many rivals, so where they found more than three, all between them pass.
    """
    is_index = edge is Edge.ORDER and seen[0].dtype.kind in "iu"
    if not (is_index or (edge is Edge.JUMP and is_integer(seen[0].dtype))):
        return None

    def reachable(got: Tensor) -> Tensor:
        ordered = np.sort(np.stack([x.astype(np.float64) for x in seen]), axis=0)
        got = got.astype(np.float64)
        between = ~((got < ordered[0]) | (got > ordered[-1]))
        is_crowded = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0) >= 3
        return between & (is_crowded | (ordered == got).any(axis=0)) if is_index else between

    return reachable


def nudged(x: Typed | None, sign: int) -> Typed | None:
    """A computed float, moved by a plausible error. One that its type can hold may be exact, and stays."""
    if x is None or not isinstance(x.data, np.ndarray) or x.data.dtype != np.float64:
        return x
    error = np.abs(x.data) * (sign * 2 * MULTIPLE * precision(x.dtype).unit)
    return Typed(np.where(is_representable(x.data, x.dtype), x.data, x.data + error), x.dtype)
