"""Resize, and Upsample before it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from refinterp.model.dtypes import FLOAT32, is_representable, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowance import Bounds, Rule, Step
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops import interpolation
from refinterp.oracle.ops.interpolation import RADIUS, UNPROBED, Probe
from refinterp.oracle.registry import operator

EXACT_LENGTH = Reading(
    "Resize, Upsample",
    "Is the input's length times a float32 scale rounded before its floor is taken, so that 10 * 0.7 gives 7?",
    default="it is rounded to float32",
    alternative="the product is exact",
)
ROI_IN_LENGTH = Reading(
    "Resize",
    "Does `roi` shorten an output that is sized by `scales`? The formula says so, and ONNX's shape inference doesn't.",
    default="it does",
    alternative="it doesn't",
)
WHOLE_SCALE = Reading(
    "Resize, Upsample",
    "When the scaled length is not whole, which scale maps the coordinates?",
    default="the one that was asked for",
    alternative="the output's length over the input's",
)
FRACTIONAL_CORNER = Reading(
    "Resize",
    "When the scaled length is not whole, where is the last corner of `align_corners` and `tf_crop_and_resize`?",
    default="at the output's last element",
    alternative="at the fractional length",
)
LEGACY_CENTRES = Reading(
    "Resize-10, Upsample",
    "Which input coordinate does an output element have? The text doesn't say.",
    default="`asymmetric`, with `floor` for the nearest element",
    alternative="`half_pixel`, with `round_prefer_ceil`",
)
LEGACY_SHRINKING = Reading(
    "Resize-10",
    "Which element is the nearest along an axis that shrinks? The text doesn't say.",
    default="`floor`",
    alternative="`ceil`",
)

_HALF = Fraction(1, 2)
_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    size: int
    length: int
    """Of the output."""
    scale: Fraction
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)


@dataclass(frozen=True)
class _Line:
    """Output index i has the input coordinate (i + lead) * ratio + shift. Fractions keep an exact tie exact."""

    ratio: Fraction
    lead: Fraction = Fraction(0)
    shift: Fraction = Fraction(0)

    def coordinates(self, length: int) -> Tensor:
        origin = self.lead * self.ratio + self.shift
        common = math.lcm(origin.denominator, self.ratio.denominator)
        first, step = int(origin * common), int(self.ratio * common)
        dtype = np.float64 if max(abs(first) + abs(step) * length, common) < 2**53 else object
        return ((first + step * np.arange(length).astype(dtype)) / common).astype(np.float64)

    def slack(self, coordinates: Tensor) -> Tensor:
        """Scales are float32 whatever the data's type, and so is the arithmetic on them."""
        return 4 * precision(FLOAT32).unit * (np.abs(coordinates) + abs(float(self.shift)) + 1)

    def survives_rounding(self, coordinates: Tensor) -> Tensor:
        """Where dividing by the scale and multiplying by its reciprocal, fused or not, all give the exact value."""
        exact = np.full(len(coordinates), is_representable(np.asarray(float(self.shift)), FLOAT32))
        for real in (np.float32, np.float64):
            index, shift = np.arange(len(coordinates), dtype=real), real(self.shift)
            led, ratio = index + real(self.lead), real(self.ratio)
            scale = real(1 / self.ratio) if self.ratio else real(np.inf)
            fused = (led.astype(np.float64) * ratio + shift).astype(real)
            from_origin = index * ratio + real(self.lead * self.ratio + self.shift)
            for way in (led / scale + shift, led * ratio + shift, led * (1 / scale) + shift, fused, from_origin):
                exact &= way == coordinates
        return exact


def _line(axis: _Axis, mode: str, ctx: Context) -> _Line:
    width, last = axis.size * axis.scale, axis.size - 1
    if mode in ("align_corners", "tf_crop_and_resize"):
        span = axis.end - axis.start
        if axis.length == 1:
            return _Line(Fraction(0), shift=(axis.start + span / 2) * last if mode != "align_corners" else Fraction(0))
        fractional = width.denominator != 1 and span == 1 and ctx.takes(FRACTIONAL_CORNER)
        return _Line(span * last / ((width if fractional else axis.length) - 1), shift=axis.start * last)
    if mode == "half_pixel_symmetric" and ctx.version >= 19:
        return _Line(1 / axis.scale, _HALF, axis.size * _HALF * (1 - axis.length / width) - _HALF)
    ratio = Fraction(axis.size, axis.length) if width != axis.length and ctx.takes(WHOLE_SCALE) else 1 / axis.scale
    if mode == "pytorch_half_pixel" and axis.length == 1:
        return _Line(Fraction(0))
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return _Line(ratio, _HALF, -_HALF)
    if mode == "tf_half_pixel_for_nn" and ctx.version == 11:
        return _Line(ratio, _HALF)
    if mode == "asymmetric":
        return _Line(ratio)
    raise ValueError(f"Resize-{ctx.version} has no coordinate_transformation_mode {mode!r}")


def _scaled_axis(size: int, scale: float, start: Fraction, end: Fraction, ctx: Context) -> _Axis:
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale must be positive and finite, not {scale}")
    span = 1 if end - start == 1 or ctx.takes(ROI_IN_LENGTH) else end - start
    width = size * span * Fraction(scale)
    length = math.floor(width)
    if not is_representable(np.asarray(float(width)), FLOAT32) and np.float32(width) == length + 1:
        length += not ctx.takes(EXACT_LENGTH)
    return _Axis(size, length, Fraction(scale), start, end)


def _sized_axes(shape: Sequence[int], sizes: Sequence[int], policy: str) -> list[tuple[int, Fraction]]:
    """Each axis's output length and scale."""
    scales = [Fraction(length, size) if size else Fraction(1) for length, size in zip(sizes, shape, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError(f"keep_aspect_ratio_policy can't be {policy!r}")
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(math.floor(scale * size + _HALF), scale) for size in shape]


def _plan(
    shape: Sequence[int], roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None, policy: str, ctx: Context
) -> list[_Axis]:
    """An empty `roi`, `scales` or `sizes` counts as absent."""
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1 or given[0].shape != (len(shape),):
        raise ValueError(f"it needs either scales or sizes, with {len(shape)} elements")
    ends = [
        Fraction(end) for end in ([0] * len(shape) + [1] * len(shape) if roi is None or not roi.size else roi.tolist())
    ]
    if len(ends) != 2 * len(shape):
        raise ValueError(f"roi needs {2 * len(shape)} elements, not {len(ends)}")
    crops = list(zip(shape, ends, ends[len(shape) :], strict=False))
    if given[0] is scales:
        return [_scaled_axis(n, scale, *crop, ctx) for (n, *crop), scale in zip(crops, scales.tolist(), strict=True)]  # type: ignore[call-arg]
    sized = _sized_axes(shape, given[0].tolist(), policy)
    return [_Axis(n, length, scale, start, end) for (n, start, end), (length, scale) in zip(crops, sized, strict=True)]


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
            raise ValueError(f"there is no mode {self.mode!r} with nearest_mode {self.nearest_mode!r}")

    def apply(self, x: Tensor, axis: int, coordinates: Tensor, scale: Fraction, probe: Probe) -> Tensor:
        """Elements outside the tensor repeat its edge."""
        size = x.shape[axis]
        if self.mode == "nearest":
            return x.take(interpolation.to_indices(_NEAREST[self.nearest_mode](coordinates)), axis, mode="clip")
        stretch = float(max(1, 1 / scale)) if self.antialias else 1.0
        require_size((math.ceil(2 * RADIUS[self.mode] * stretch), len(coordinates)))
        indices, weights = interpolation.taps_around(coordinates, self.mode, a=self.cubic_coeff_a, stretch=stretch)
        if self.exclude_outside:
            weights = np.where((indices >= 0) & (indices < size), weights, 0.0)
        if self.exclude_outside or stretch > 1:
            weights = k.div(weights, k.reduce("sum", weights, 0))
        taps = zip(indices, probe.weights(weights), strict=True)
        return interpolation.total(k.mul(x.take(i, axis, mode="clip"), _along(w, axis, x.ndim)) for i, w in taps)


def _resample(
    x: Tensor,
    axes: dict[int, _Axis],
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
    moving, outside = {}, np.zeros((), bool)
    for index in sorted(axes, key=lambda index: axes[index].scale):  # shrinks first, to stay within the limit
        axis, line = axes[index], _line(axes[index], transformation, ctx)
        coordinates = line.coordinates(axis.length)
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
    return interpolation.interpolation_bound(step, axes, count + 2, cubic=mode == "cubic")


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
    plan = _plan([x.shape[axis] for axis in chosen], crop, scales, sizes, keep_aspect_ratio_policy, ctx)
    by_axis = dict(zip(chosen, plan, strict=True))
    return _resample(x, by_axis, coordinate_transformation_mode, _Filter(**filtering), ctx, probe, extrapolation_value)


@operator("Resize", versions=(10,), allowance=_rule)
def resize_by_scales(x: Tensor, scales: Tensor, *, ctx: Context, mode: str, probe: Probe = UNPROBED) -> Tensor:
    if mode not in ("nearest", "linear"):
        raise ValueError(f"mode must be 'nearest' or 'linear', not {mode!r}")
    axes = dict(enumerate(_plan(x.shape, None, scales, None, "stretch", ctx)))
    if (mode == "linear" or (scales % 1).any()) and ctx.takes(LEGACY_CENTRES):
        return _resample(x, axes, "half_pixel", _Filter(mode, "round_prefer_ceil"), ctx, probe)
    shrinking = {index: axis for index, axis in axes.items() if axis.scale < 1}
    if mode == "nearest" and shrinking and ctx.takes(LEGACY_SHRINKING):
        x = _resample(x, shrinking, "asymmetric", _Filter(mode, "ceil"), ctx, probe)
        axes = {index: axis for index, axis in axes.items() if index not in shrinking}
    return _resample(x, axes, "asymmetric", _Filter(mode, "floor"), ctx, probe)


@operator("Upsample", versions=(9, 10), allowance=_rule)
def upsample(x: Tensor, scales: Tensor, *, ctx: Context, mode: str, probe: Probe = UNPROBED) -> Tensor:
    if (scales < 1).any():
        raise ValueError(f"scales must be at least 1, not {scales.tolist()}")
    return resize_by_scales(x, scales, ctx=ctx, mode="linear" if mode == "bilinear" else mode, probe=probe)


@operator("Upsample", versions=(7,), allowance=_rule)
def upsample_by_attribute(x: Tensor, *, ctx: Context, scales: Sequence[float], **others: Any) -> Tensor:
    return upsample(x, np.array(scales), ctx=ctx, **others)


@operator("Upsample", versions=(1,), allowance=_rule)
def upsample_image(x: Tensor, *, ctx: Context, height_scale: float, width_scale: float, **others: Any) -> Tensor:
    return upsample(x, np.array([1, 1, height_scale, width_scale]), ctx=ctx, **others)
