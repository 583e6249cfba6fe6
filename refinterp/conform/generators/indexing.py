"""Slices, gathers and scatters."""

import math

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Shape, Sketch
from refinterp.model.values import Tensor

_END = 2**63 - 1


@generator("Slice")
def slice_(s: Sketch) -> None:
    """Bounds count from either end, and may lie far beyond it."""
    shape = s.shape()
    axes = s.maybe(s.axes(len(shape)))
    sides = [shape[axis] for axis in axes] if axes else shape
    steps = s.maybe([s.pick(1, 2, -1, -2) for _ in sides]) if s.takes("steps") else None
    starts, ends = [], []
    for side, step in zip(sides, steps or [1] * len(sides), strict=True):
        first, last = sorted(s.several(2, 0, side - 1), reverse=step < 0)
        starts.append(s.pick(first, first - side))
        beyond = last + 1 if step > 0 else last - 1
        exact = [beyond, beyond - side] if 0 <= beyond < side else []
        ends.append(s.pick(*exact, *exact, *([side + 2, _END] if step > 0 else [-side - 1, -_END])))
    s.node(s.values(shape), starts=starts, ends=ends, axes=axes, steps=steps)


def _signed(s: Sketch, indices: Tensor, lengths: Shape | int) -> Tensor:
    """From opset 11 on, an index may count from the end."""
    backwards = s.numbers.random(np.shape(indices)) < (0.5 if s.opset >= 11 and s.chance(0.6) else 0)
    return np.asarray(indices - backwards * np.array(lengths), np.int64)


def _indices(s: Sketch, indices: Tensor, length: int) -> Tensor:
    return _signed(s, indices, length).astype(s.pick(np.int64, np.int32))


@generator("Gather")
def gather(s: Sketch) -> None:
    shape = s.shape(1, 3)
    axis = s.maybe(s.axis(len(shape)))
    length = shape[axis or 0]
    s.node(s.values(shape), _indices(s, s.numbers.integers(0, length, s.shape(0, 2)), length), axis=axis)


def _reduction(s: Sketch) -> str | None:
    if not s.takes("reduction") or s.dtype.kind == "b":
        return None
    return s.pick(None, "none", "add", "mul", *["max", "min"] * (s.opset >= 18))


def _positions(s: Sketch, length: int, shape: Shape, axis: int, *, distinct: bool) -> Tensor:
    """Without a reduction, an element that is written twice has no defined value."""
    if not distinct:
        return s.numbers.integers(0, length, shape)
    full = list(shape)
    full[axis] = length
    return s.numbers.random(full).argsort(axis).take(range(shape[axis]), axis)


@generator("GatherElements Scatter ScatterElements")
def by_elements(s: Sketch) -> None:
    shape = s.shape(1, 3)
    axis, reduction = s.maybe(s.axis(len(shape))), _reduction(s)
    part, length = [s.pick(side, s.between(1, side)) for side in shape], shape[axis or 0]
    indices = _indices(s, _positions(s, length, part, axis or 0, distinct=reduction in (None, "none")), length)
    updates = [s.plain(part) if reduction != "mul" else s.array(s.plain(part) > 0)] * (s.operator != "GatherElements")
    s.node(s.terms(shape), indices, *updates, axis=axis, reduction=reduction)


@generator("GatherND")
def gather_slices(s: Sketch) -> None:
    shape = s.shape(2)
    batch = s.maybe(0, 1, 1) if s.takes("batch_dims") else None
    kept = batch or 0
    lengths = shape[kept : s.between(kept + 1, len(shape))]
    indices = s.numbers.integers(0, lengths, [*shape[:kept], *s.shape(0, 2), len(lengths)])
    s.node(s.values(shape), _signed(s, indices, lengths), batch_dims=batch)


@generator("ScatterND")
def scatter_slices(s: Sketch) -> None:
    shape, reduction = s.shape(), _reduction(s)
    lengths = shape[: s.between(1, len(shape))]
    count = s.between(1, min(math.prod(lengths), 2))
    flat = _positions(s, math.prod(lengths), [count], 0, distinct=reduction in (None, "none"))
    indices = _signed(s, np.stack(np.unravel_index(flat, lengths), axis=-1), lengths)
    s.node(s.terms(shape), indices, s.plain([count, *shape[len(lengths) :]]), reduction=reduction)


@generator("OneHot")
def one_hot(s: Sketch) -> None:
    shape, depth = s.shape(1, 3), s.between(2, 5)
    indices = _signed(s, s.numbers.integers(0, depth, shape), depth)
    axis = s.maybe(s.axis(len(shape) + 1))
    s.node(indices, depth=depth, values=s.plain([2], s.pick(np.float32, np.int64)), axis=axis)


@generator("Compress")
def compress(s: Sketch) -> None:
    shape = s.shape()
    axis = s.maybe(s.axis(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    s.node(s.values(shape), s.numbers.random(s.pick(length, s.between(1, length))) < 0.7, axis=axis)


@generator("NonZero")
def non_zero(s: Sketch) -> None:
    shape = s.shape()
    s.node(s.values(shape) * s.plain(shape, np.bool_))


@generator("Unique")
def unique(s: Sketch) -> None:
    shape = s.shape(1, 3)
    s.node(s.numbers.choice(s.values([3]), shape), outputs=s.pick(4, 1), axis=s.maybe(s.axis(len(shape))))


@generator("ReverseSequence")
def reverse_sequence(s: Sketch) -> None:
    shape, time = s.shape(2), s.maybe(0, 1, 1)
    lengths = s.numbers.integers(1, shape[time or 0] + 1, shape[1 - (time or 0)])
    s.node(s.values(shape), lengths, time_axis=time, batch_axis=None if time is None else 1 - time)
