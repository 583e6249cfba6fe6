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


def cross_edges(result: Typed, samples: list[Typed], tries: Sequence[Tensor], edge: Edge) -> tuple[list[Typed], Tensor]:
    """Where an edge lies within the error bound and the samples missed it, send the first sample across."""
    value = widen(result.data)
    gaps = [distance(widen(attempt), value) for attempt in tries]
    reach, furthest = np.zeros(value.shape), value
    for attempt, gap in zip(tries, gaps, strict=True):
        furthest, reach = np.where(gap > reach, widen(attempt), furthest), np.maximum(reach, gap)
    if edge is Edge.KINK and is_float(result.dtype):
        missed = np.abs(gaps[0] - gaps[1]) > reach / 4
        furthest = value + (furthest - value) * (math.sqrt(SAMPLES) / MULTIPLE)  # gives an allowance of `reach`
    else:
        missed = (reach > 0) & np.logical_and.reduce([widen(sample.data) == value for sample in samples])
    if missed.any():
        samples = [Typed(np.where(missed, furthest, widen(samples[0].data)), result.dtype), *samples[1:]]
    return samples, np.asarray(reach)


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
