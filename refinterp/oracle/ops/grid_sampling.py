"""Sampling an image at positions that a tensor gives: GridSample, AffineGrid and DeformConv."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import is_float, is_representable, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step, either
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops import convolution, interpolation, windows
from refinterp.oracle.ops.interpolation import RADIUS, UNPROBED, Probe, Taps
from refinterp.oracle.ops.padding import fold_indices
from refinterp.oracle.registry import Stored, operator

CUBIC_BORDER = Reading(
    "GridSample",
    "With cubic interpolation and `border` padding, what is moved to the border for a point outside the image?",
    default="each element that the filter reads",
    alternative="the point itself",
)


def _mode(mode: str, version: int) -> str:
    names = {"nearest": "nearest"} | {("bi" if version == 16 else "") + name: name for name in RADIUS}
    if mode not in names:
        raise InvalidNode(f"GridSample-{version} has the modes {', '.join(names)}, not {mode!r}")
    return names[mode]


def _pixel_coordinates(grid: Tensor, size: int, align_corners: int) -> Tensor:
    return (grid + 1) * (size - 1) / 2 if align_corners else ((grid + 1) * size - 1) / 2


def _slack(grid: Tensor, size: int, mode: str, padding_mode: str, ctx: Context) -> Tensor:
    """A grid value with few digits is scaled without rounding, so a tie on it follows the spec.

    The spec doesn't say whether a tie outside the image is broken before it is reflected, or after.
    """
    dtype = max((t for t in ctx.input_types if t is not None and is_float(t)), key=lambda t: precision(t).unit)
    slack = precision(dtype).unit * size * (2 * np.abs(grid) + 2)
    if mode != "nearest":
        return slack
    steps = [value * factor for value in (grid, grid + 1) for factor in (1, size, size - 1)]
    exact = np.logical_and.reduce([is_representable(step, dtype) for step in steps])
    return np.where(exact & ((np.abs(grid) <= 1) | (padding_mode != "reflection")), 0.0, slack)


def _padded(positions: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    """Reflection is about the corner pixels' centres with `align_corners`, else about their outer edges."""
    if padding_mode == "zeros":
        return positions
    if padding_mode == "reflection" and not align_corners:
        return np.clip(fold_indices(positions + 0.5, size + 1, "reflect") - 0.5, 0, size - 1)
    return fold_indices(positions, size, "edge" if padding_mode == "border" else "reflect")


def _open_where_not_finite(bound: Bound, grid: Tensor) -> Bound:
    finite = np.isfinite(grid).all(axis=-1)[:, None]
    return bound if finite.all() else replace(bound, limit=np.where(finite, bound.limit, np.inf))


def _grid_sample_bound(step: Step) -> Bounds:
    mode, rank = _mode(step.attributes["mode"], step.version), step.result.ndim - 2
    if mode == "nearest":
        bound = interpolation.selection_bound(step, range(rank))
    else:
        count = (2 * RADIUS[mode]) ** rank + rank
        bound = interpolation.interpolation_bound(step, range(rank), count, cubic=mode == "cubic")
    return _open_where_not_finite(bound, step.input(1))


def _grid_sample_rule(step: Step) -> Rule:
    return Rule("interpolation", _grid_sample_bound, Edge.JUMP if step.attributes["mode"] == "nearest" else Edge.SMOOTH)


@operator("GridSample", versions=(16, 20, 22), allowance=either("interpolation", _grid_sample_rule))
def grid_sample(
    x: Tensor, grid: Tensor, *, ctx: Context, align_corners: int, mode: str, padding_mode: str, probe: Probe = UNPROBED
) -> Tensor:
    space, mode = windows.spatial_shape(x), _mode(mode, ctx.version)
    if padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidNode(f"padding_mode can't be {padding_mode!r}")
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != len(space):
        raise InvalidNode(f"grid {list(grid.shape)} doesn't fit input {list(x.shape)}")
    shape = (*x.shape[:2], *grid.shape[1:-1])
    require_size(shape)
    if 0 in shape:
        return np.empty(shape, x.dtype)

    def taps(points: Tensor, axis: int) -> Taps:
        size, normalised = space[axis], points[..., -1 - axis]  # the grid lists the innermost axis first
        at = _pixel_coordinates(normalised, size, align_corners)
        if axis in probe.directions:
            at = probe.moved(axis, at, _slack(normalised, size, mode, padding_mode, ctx))
        if mode == "nearest":
            return Taps(interpolation.to_indices(np.rint(_padded(at, size, padding_mode, align_corners))), np.ones(()))
        beyond = np.abs(normalised) > 1
        if (mode, padding_mode) == ("cubic", "border") and beyond.any() and ctx.takes(CUBIC_BORDER):
            at = np.where(beyond, np.clip(at, 0, size - 1), at)
        indices, weights = interpolation.taps_around(at, mode)
        return Taps(_padded(indices, size, padding_mode, align_corners).astype(np.int64), probe.weights(weights))

    def sample(image: Tensor, points: Tensor) -> Tensor:
        axes = [taps(points, axis) for axis in range(len(space))]
        if mode == "nearest":
            return interpolation.read(image, [axis.indices for axis in axes])
        return interpolation.in_floats(
            lambda part: interpolation.total(interpolation.terms(part, axes)), image, np.trunc
        )

    return np.stack([sample(image, points) for image, points in zip(x, grid, strict=True)])


def _affine_grid_bound(step: Step) -> Bounds:
    """The base positions carry an absolute error. A single position can't be both corners, so it is left open."""
    theta, space = np.abs(step.input(0)), step.result.shape[1:-1]
    if 1 in space and step.attributes["align_corners"]:
        return Bound(np.inf)
    magnitude = k.reduce("sum", theta, 2).reshape(len(theta), *[1] * len(space), len(space))
    return sum_bound(2 * magnitude, step.result, len(space) + 1, step.summing())


@operator("AffineGrid", versions=(20,), allowance=Rule("sum", _affine_grid_bound))
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    batch, _, *space = size.tolist()
    if len(space) not in (2, 3) or theta.shape != (batch, len(space), len(space) + 1):
        raise InvalidNode(f"theta {list(theta.shape)} doesn't fit the size {size.tolist()}")
    require_size((max(batch, 1), *space, len(space)))
    lines = [(2 * np.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in space]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], axis=-1)
    return k.matmul(points.reshape(-1, len(space) + 1), theta.swapaxes(1, 2)).reshape(batch, *space, len(space))


def _deform_conv_bound(step: Step) -> Bounds:
    """The samples' errors can all have the sign of their weights, so they are summed as |terms|."""
    magnitude, *moves = (
        step.again(*step.inputs, probe=Probe(directions, absolute=True))[0]
        for directions in ({}, *({axis: way} for axis in range(step.result.ndim - 2) for way in (-1, 1)))
    )
    count = convolution.terms_per_filter(step) + 2**step.result.ndim
    slopes = sum(np.maximum(down, up) for down, up in zip(moves[::2], moves[1::2], strict=True))
    return Bound(sum_bound(magnitude, step.result, count, step.summing()).limit + slopes)


def _deformed_samples(image: Tensor, positions: Tensor, unit: float, probe: Probe) -> Tensor:
    """[C, *space] at [axis, *points]. A probe gets the size of the terms, or of the change that it makes."""

    def sample(values: Tensor, probe: Probe) -> Tensor:
        moved = (probe.moved(axis, at, 2 * unit * (np.abs(at) + 1)) for axis, at in enumerate(positions))
        return interpolation.total(
            interpolation.terms(values, [interpolation.taps_around(at, "linear") for at in moved])
        )

    if probe.directions:
        return sample(image, probe) - sample(image, UNPROBED)
    return sample(np.abs(image) if probe.absolute else image, probe)


@operator("DeformConv", versions=(19, 22), allowance=Rule("interpolation", _deform_conv_bound))
def deform_conv(
    x: Tensor,
    w: Stored,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    ctx: Context,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    probe: Probe = UNPROBED,
    **geometry: Any,
) -> Tensor:
    """Samples the input at each tap's shifted position, then convolves the samples with a kernel of size 1."""
    window = windows.sliding_window(windows.spatial_shape(x), convolution.kernel_of(w, kernel_shape), **geometry)
    (batch, channels), rank, count, output = x.shape[:2], x.ndim - 2, math.prod(window.kernel), window.output
    if offset_group < 1 or channels % offset_group or offset.shape != (batch, offset_group * count * rank, *output):
        raise InvalidNode(f"offset {list(offset.shape)} doesn't fit an output of {list(output)} and offset_group")
    if mask is not None and mask.shape != (batch, offset_group * count, *output):
        raise InvalidNode(f"mask {list(mask.shape)} doesn't fit offset {list(offset.shape)}")
    require_size((batch, channels, count, *output))
    points = math.prod(output)
    taps = np.indices(window.kernel).reshape(rank, count).T * window.dilations
    origins = np.indices(output).reshape(rank, points).T * window.strides - window.before
    positions = offset.reshape(batch, offset_group, count, rank, points) + taps[:, :, None] + origins.T

    images = x.reshape(batch, offset_group, channels // offset_group, *x.shape[2:])
    samples, unit = np.empty((*images.shape[:3], count, points)), precision(ctx.input_types[0]).unit
    work.spend(4 * work.PYTHON_STEP * batch * offset_group)
    for image in np.ndindex(batch, offset_group):
        samples[image] = _deformed_samples(images[image], positions[image].swapaxes(0, 1), unit, probe)
    if mask is not None:
        samples = k.mul(samples, mask.reshape(batch, offset_group, 1, count, points))
    filters, columns = w.reshape(len(w), w.shape[1] * count, 1), samples.reshape(batch, channels * count, points)
    y = convolution.conv(columns, filters, None if probe.directions else bias, group=group, absolute=probe.absolute)
    return y.reshape(batch, len(w), *output)
