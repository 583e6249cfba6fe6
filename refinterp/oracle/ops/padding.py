"""Padding and cropping."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.constants import zero_of
from refinterp.oracle.ops.shapes import integers
from refinterp.oracle.registry import operator

CROP_LAST = Reading(
    "Pad",
    "When one end of an axis is cropped, can `reflect`, `edge` or `wrap` at the other end copy what was cropped?",
    default="no: the input is cropped, then padded",
    alternative="yes: the input is padded, then cropped",
)
PAIRED_PADDINGS = Reading(
    "Pad-1",
    "In which order are `paddings` listed? The attribute's text and the example differ.",
    default="all beginnings, then all ends",
    alternative="the beginning and the end of each axis in turn",
)

Widths = list[tuple[int, int]]
"""What each axis gains at its beginning and its end. A negative width crops."""


def _widths(x: Tensor, axes: Iterable[int] | None, pads: Sequence[int]) -> Widths:
    chosen = normalize_axis_tuple(list(range(x.ndim) if axes is None else axes), x.ndim)
    if len(pads) != 2 * len(chosen):
        raise InvalidNode(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(pads)}")
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :], strict=False):
        widths[axis] = before, after
    return widths


def _padded_shape(x: Tensor, widths: Widths) -> list[int]:
    shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
    if min(shape, default=0) < 0:
        raise InvalidNode(f"the pads remove more than the shape {list(x.shape)} holds")
    require_size(shape)
    return shape


def _pad_with_constant(x: Tensor, widths: Widths, value: Any = None) -> Tensor:
    shape = _padded_shape(x, widths)
    source = tuple(slice(max(-b, 0), max(n + min(a, 0), 0)) for n, (b, a) in zip(x.shape, widths, strict=True))
    target = tuple(slice(max(b, 0), max(n + b + min(a, 0), 0)) for n, (b, a) in zip(x.shape, widths, strict=True))
    return k.surround(x[source], shape, target, zero_of(x.dtype) if value is None else value) if x.ndim else x


def fold_indices(indices: Tensor, size: int, mode: str) -> Tensor:
    """Brings indices from anywhere into range(size)."""
    if size < 1:
        raise InvalidNode(f"the mode {mode!r} has nothing to copy from an empty axis")
    if mode == "edge" or size == 1:
        return np.clip(indices, 0, size - 1)
    if mode == "wrap":
        return indices % size
    return size - 1 - np.abs(indices % (2 * size - 2) - (size - 1))


def _sources(size: int, before: int, after: int, mode: str, ctx: Context) -> Tensor:
    """The input index that each output index along one axis copies."""
    indices = np.arange(-before, size + after)
    if max(before, after) <= 0:
        return indices
    start, stop = max(-before, 0), size + min(after, 0)
    from_whole = fold_indices(indices, size, mode)
    if start >= stop:
        return from_whole
    from_cropped = start + fold_indices(indices - start, stop - start, mode)
    return from_cropped if np.array_equal(from_whole, from_cropped) or not ctx.takes(CROP_LAST) else from_whole


def _pad(x: Tensor, widths: Widths, mode: str, value: Any, ctx: Context) -> Tensor:
    if mode == "constant":
        return _pad_with_constant(x, widths, value)
    if mode not in ("reflect", "edge", "wrap"):
        raise InvalidNode(f"there is no mode {mode!r}")
    if 0 in (shape := _padded_shape(x, widths)):
        return np.empty(shape, x.dtype)
    for axis in sorted(range(x.ndim), key=lambda axis: sum(widths[axis])):  # crops first, to stay within the limit
        if any(widths[axis]):
            x = x.take(_sources(x.shape[axis], *widths[axis], mode, ctx), axis)
    return x


@operator("Pad", versions=(1,), allowance=exact)
def pad_by_paddings(x: Tensor, *, ctx: Context, mode: str, paddings: list[int], value: float) -> Tensor:
    paired = paddings[::2] + paddings[1::2]
    pads = paired if paired != paddings and ctx.takes(PAIRED_PADDINGS) else paddings
    return _pad(x, _widths(x, None, pads), mode, value, ctx)


@operator("Pad", versions=(2,), allowance=exact)
def pad_by_attributes(x: Tensor, *, ctx: Context, mode: str, pads: list[int], value: float) -> Tensor:
    return _pad(x, _widths(x, None, pads), mode, value, ctx)


@operator("Pad", versions=(11, 13, 18, 19, 21, 23, 24, 25), allowance=exact)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, ctx: Context, mode: str
) -> Tensor:
    widths = _widths(x, None if axes is None else integers(axes), integers(pads))
    return _pad(x, widths, mode, None if value is None or not value.size else value.reshape(()), ctx)


@operator("CenterCropPad", versions=(18,), allowance=exact)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    """An odd element is cropped from the end, or added to it."""
    chosen = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    gains = [size - x.shape[axis] for axis, size in zip(chosen, integers(shape), strict=True)]
    before = [gain // 2 if gain > 0 else -(-gain // 2) for gain in gains]
    return _pad_with_constant(x, _widths(x, chosen, before + [g - b for g, b in zip(gains, before, strict=True)]))
