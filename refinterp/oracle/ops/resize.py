"""Resize, and Upsample before it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT32
from refinterp.model.limits import require_size, require_table
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bounds, Rule, Step
from refinterp.oracle.allowances.techniques import INSET_EDGE
from refinterp.oracle.context import Context, Convention, Reading
from refinterp.oracle.ops import interpolation
from refinterp.oracle.ops.interpolation import RADIUS, UNPROBED, Probe
from refinterp.oracle.ops.resize_geometry import Axis, line_of, output_axes
from refinterp.oracle.registry import operator

LEGACY_SHRINKING = Reading(
    "Resize-10",
    "Which element is the nearest along an axis that shrinks? The text doesn't say.",
    default="`ceil`, as in onnxruntime",
    alternative="`floor`, as along an axis that grows",
)
LEGACY_COORDINATES = Convention(
    "Upsample, Resize-10",
    "where in the input an output element lies",
    "The coordinates that later opsets call `asymmetric`. "
    "The nearest element of an axis that grows is found by `floor`.",
)

_LEAST_SHIFT = 0.01
"""In elements. Other coordinates lie further off than this, so a smaller error has another cause."""
_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _along(values: Tensor, axis: int, rank: int) -> Tensor:
    return values.reshape(-1, *[1] * (rank - axis - 1))


@dataclass(frozen=True)
class _Filter:
    mode: str
    nearest_mode: str
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0

    def __post_init__(self) -> None:
        if self.mode not in ("nearest", *RADIUS) or (self.mode == "nearest" and self.nearest_mode not in _NEAREST):
            raise InvalidNode(f"there is no mode {self.mode!r} with nearest_mode {self.nearest_mode!r}")

    def apply(self, x: Tensor, axis: int, coordinates: Tensor, scale: Fraction, probe: Probe) -> Tensor:
        """Elements outside the tensor repeat its edge."""
        size = x.shape[axis]
        if self.mode == "nearest":
            return x.take(interpolation.to_indices(_NEAREST[self.nearest_mode](coordinates)), axis, mode="clip")
        stretch = max(1.0, float(1 / scale)) if self.antialias else 1.0
        require_table((count := math.ceil(2 * RADIUS[self.mode] * stretch), len(coordinates)))
        work.spend(count * (work.PYTHON_STEP + work.NUMPY_ELEMENT * (x.size // max(size, 1)) * len(coordinates)))
        indices, weights = interpolation.taps_around(coordinates, self.mode, a=self.cubic_coeff_a, stretch=stretch)
        if self.exclude_outside:
            weights = np.where((indices >= 0) & (indices < size), weights, 0.0)
        total = k.reduce("sum", weights, 0) if self.exclude_outside or stretch > 1 else 1.0
        taps = zip(indices, k.div(probe.weights(weights), total), strict=True)
        return interpolation.total(k.mul(x.take(i, axis, mode="clip"), _along(w, axis, x.ndim)) for i, w in taps)


def _resample(
    x: Tensor,
    axes: dict[int, Axis],
    transformation: str,
    filter_: _Filter,
    ctx: Context,
    probe: Probe,
    extrapolation_value: float = 0.0,
) -> Tensor:
    shape = [axes[index].length if index in axes else size for index, size in enumerate(x.shape)]
    require_size(shape)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    if not x.size:
        raise InvalidNode(f"an empty input of shape {list(x.shape)} can't be resized to {shape}")
    moving, outside = {}, np.zeros((), bool)
    for index in sorted(axes, key=lambda index: axes[index].scale):  # shrinks first, to stay within the limit
        axis, line = axes[index], line_of(axes[index], transformation, ctx)
        coordinates = probe.held_inside(index, line.coordinates(axis.length), axis.size)
        if np.array_equal(coordinates, np.arange(axis.size)):
            continue
        if index in probe.directions:
            settled = filter_.mode == "nearest" and line.survives_rounding(coordinates)
            first_is_exact = (np.arange(axis.length) == 0) & (coordinates == 0)
            coordinates = probe.moved(
                index, coordinates, np.where(settled | first_is_exact, 0, line.slack(coordinates))
            )
        if transformation == "tf_crop_and_resize":
            outside = outside | _along((coordinates < 0) | (coordinates > axis.size - 1), index, x.ndim)
        moving[index] = coordinates

    def resampled(y: Tensor) -> Tensor:
        for index, coordinates in moving.items():
            y = filter_.apply(y, index, coordinates, axes[index].scale, probe)
        return y

    y = resampled(x) if filter_.mode == "nearest" or not moving else interpolation.in_floats(resampled, x, np.rint)
    return np.where(outside, np.asarray(extrapolation_value).astype(y.dtype), y) if outside.any() else y


def _bound(step: Step) -> Bounds:
    """An axis that keeps its length may still move, unless it is the batch or the channels of a plain resize."""
    mode, before, after = step.attributes["mode"].removeprefix("bi"), step.inputs[0].shape, step.result.shape
    cropped = step.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    axes = [
        axis for axis in range(len(before)) if before[axis] != after[axis] or axis > 1 or cropped or len(before) < 4
    ]
    if mode == "nearest" or not step.result.size:
        return interpolation.selection_bound(step, axes)
    stretches = (max(1, before[axis] / after[axis] * step.attributes.get("antialias", 0)) for axis in axes)
    count = math.prod(math.ceil(2 * RADIUS[mode] * stretch) for stretch in stretches)
    bound = interpolation.interpolation_bound(step, axes, count + 2, cubic=mode == "cubic")
    is_plain_linear = mode == "linear" and not cropped and not step.attributes.get("antialias")
    if is_plain_linear and step.dtype == FLOAT32 and step.uses(INSET_EDGE):
        return replace(bound, limit=bound.limit + interpolation.inset_error(step, axes))
    return bound


_rule = Rule("interpolation", _bound)


@operator("Resize", versions=(11, 13, 18, 19), allowance=_rule)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    ctx: Context,
    coordinate_transformation_mode: str,
    extrapolation_value: float,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    probe: Probe = UNPROBED,
    **filtering: Any,
) -> Tensor:
    chosen = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    crop = roi if coordinate_transformation_mode == "tf_crop_and_resize" else None
    plan = output_axes([x.shape[axis] for axis in chosen], crop, scales, sizes, keep_aspect_ratio_policy, ctx)
    by_axis = dict(zip(chosen, plan, strict=True))
    return _resample(x, by_axis, coordinate_transformation_mode, _Filter(**filtering), ctx, probe, extrapolation_value)


def _by_other_coordinates(x: Tensor, y: Tensor, axes: Sequence[int], mode: str, got: Tensor) -> Tensor:
    """The elements of `got` that could be `x` resampled at other places than `y` was."""
    if mode == "nearest":
        return np.isin(got, x)
    x, y, got = (values.astype(np.float64) for values in (x, y, got))
    step = max(np.abs(np.diff(x, axis=axis)).max(initial=0) for axis in axes)
    slack = _LEAST_SHIFT * step
    return np.asarray((got >= x.min() - slack) & (got <= x.max() + slack) & (np.abs(got - y).max() > slack))


@operator("Resize", versions=(10,), allowance=_rule)
def resize_by_scales(x: Tensor, scales: Tensor, *, ctx: Context, mode: str, probe: Probe = UNPROBED) -> Tensor:
    if mode not in ("nearest", "linear"):
        raise InvalidNode(f"mode must be 'nearest' or 'linear', not {mode!r}")
    axes = dict(enumerate(output_axes(x.shape, None, scales, None, "stretch", ctx)))
    # However the coordinates are defined, a whole scale makes `nearest` repeat each element.
    moved = [
        index
        for index, axis in axes.items()
        if axis.size > 1 and axis.scale != 1 and (mode == "linear" or axis.scale.denominator != 1)
    ]
    y, shrinking = x, {index: axis for index, axis in axes.items() if axis.scale < 1}
    if mode == "nearest" and shrinking and not ctx.takes(LEGACY_SHRINKING):
        y = _resample(x, shrinking, "asymmetric", _Filter(mode, "ceil"), ctx, probe)
        axes = {index: axis for index, axis in axes.items() if index not in shrinking}
    y = _resample(y, axes, "asymmetric", _Filter(mode, "floor"), ctx, probe)
    if moved and y.size:
        ctx.relies_on(LEGACY_COORDINATES, plausible=partial(_by_other_coordinates, x, y, moved, mode))
    return y


@operator("Upsample", versions=(9, 10), allowance=_rule)
def upsample(x: Tensor, scales: Tensor, *, ctx: Context, mode: str, probe: Probe = UNPROBED) -> Tensor:
    if (scales < 1).any():
        raise InvalidNode(f"scales must be at least 1, not {scales.tolist()}")
    return resize_by_scales(x, scales, ctx=ctx, mode="linear" if mode == "bilinear" else mode, probe=probe)


@operator("Upsample", versions=(7,), allowance=_rule)
def upsample_by_attribute(x: Tensor, *, ctx: Context, scales: Sequence[float], **others: Any) -> Tensor:
    return upsample(x, np.array(scales), ctx=ctx, **others)


@operator("Upsample", versions=(1,), allowance=_rule)
def upsample_image(x: Tensor, *, ctx: Context, height_scale: float, width_scale: float, **others: Any) -> Tensor:
    return upsample(x, np.array([1, 1, height_scale, width_scale]), ctx=ctx, **others)
