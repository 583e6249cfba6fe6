"""The length of each axis that Resize gives, and where its elements lie in the input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, precision
from refinterp.model.values import Tensor
from refinterp.oracle.context import Context, Reading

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

_HALF = Fraction(1, 2)


def _fits_float32(value: Fraction) -> bool:
    return Fraction(float(np.float32(value))) == value


@dataclass(frozen=True)
class Axis:
    size: int
    length: int
    """Of the output."""
    scale: Fraction
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)


@dataclass(frozen=True)
class Line:
    """Output index i has the input coordinate (i + lead) * ratio + shift. Fractions keep an exact tie exact."""

    ratio: Fraction
    lead: Fraction = Fraction(0)
    shift: Fraction = Fraction(0)
    centre: Fraction = Fraction(0)
    """The size of the terms that cancel in `shift`, if they are rounded."""

    def coordinates(self, length: int) -> Tensor:
        origin = self.lead * self.ratio + self.shift
        common = math.lcm(origin.denominator, self.ratio.denominator)
        first, step = int(origin * common), int(self.ratio * common)
        dtype = np.float64 if max(abs(first) + abs(step) * length, common) < 2**53 else object
        return ((first + step * np.arange(length).astype(dtype)) / common).astype(np.float64)

    def slack(self, coordinates: Tensor) -> Tensor:
        """Scales are float32 whatever the data's type, and so is the arithmetic on them."""
        return 4 * precision(FLOAT32).unit * (np.abs(coordinates) + float(abs(self.shift) + self.centre) + 1)

    def survives_rounding(self, coordinates: Tensor) -> Tensor:
        """Where dividing by the scale and multiplying by its reciprocal, fused or not, all give the exact value."""
        exact = np.full(len(coordinates), not self.centre and _fits_float32(self.shift))
        for real in (np.float32, np.float64):
            index: Tensor = np.arange(len(coordinates), dtype=real)
            led, ratio, shift = index + real(self.lead), real(self.ratio), real(self.shift)
            scale = real(1 / self.ratio) if self.ratio else real(np.inf)
            fused = (led.astype(np.float64) * ratio + shift).astype(real)
            from_origin = index * ratio + real(self.lead * self.ratio + self.shift)
            for way in (led / scale + shift, led * ratio + shift, led * (1 / scale) + shift, fused, from_origin):
                exact &= way == coordinates
        return exact


def line_of(axis: Axis, mode: str, ctx: Context) -> Line:
    width, last = axis.size * axis.scale, axis.size - 1
    if mode in ("align_corners", "tf_crop_and_resize"):
        span = axis.end - axis.start
        if axis.length == 1:
            return Line(Fraction(0), shift=(axis.start + span / 2) * last if mode != "align_corners" else Fraction(0))
        fractional = width.denominator != 1 and span == 1 and ctx.takes(FRACTIONAL_CORNER)
        return Line(span * last / ((width if fractional else axis.length) - 1), shift=axis.start * last)
    if mode == "half_pixel_symmetric":
        centre, is_exact = axis.size * _HALF, width == axis.length and _fits_float32(axis.scale)
        return Line(1 / axis.scale, _HALF, centre * (1 - axis.length / width) - _HALF, centre * (not is_exact))
    ratio = Fraction(axis.size, axis.length) if width != axis.length and ctx.takes(WHOLE_SCALE) else 1 / axis.scale
    if mode == "pytorch_half_pixel" and axis.length == 1:
        return Line(Fraction(0))
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return Line(ratio, _HALF, -_HALF)
    if mode == "tf_half_pixel_for_nn":
        return Line(ratio, _HALF)
    if mode == "asymmetric":
        return Line(ratio)
    raise InvalidNode(f"there is no coordinate_transformation_mode {mode!r}")


def _scaled_axis(size: int, start: Fraction, end: Fraction, scale: float, ctx: Context) -> Axis:
    if not 0 < scale < math.inf:
        raise InvalidNode(f"a scale must be positive and finite, not {scale}")
    span = 1 if end - start == 1 or ctx.takes(ROI_IN_LENGTH) else end - start
    width = size * span * Fraction(scale)
    length = math.floor(width)
    if np.float32(width) == length + 1:
        length += not ctx.takes(EXACT_LENGTH)
    return Axis(size, length, Fraction(scale), start, end)


def _sized_axes(shape: Sequence[int], sizes: Sequence[int], policy: str) -> list[tuple[int, Fraction]]:
    """Each axis's output length and scale."""
    scales = [Fraction(length, size) if size else Fraction(1) for length, size in zip(sizes, shape, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    if policy not in ("not_larger", "not_smaller"):
        raise InvalidNode(f"keep_aspect_ratio_policy can't be {policy!r}")
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(math.floor(scale * size + _HALF), scale) for size in shape]


def output_axes(
    shape: Sequence[int], roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None, policy: str, ctx: Context
) -> list[Axis]:
    """An empty `roi`, `scales` or `sizes` counts as absent."""
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1 or given[0].shape != (len(shape),):
        raise InvalidNode(f"it needs either scales or sizes, with {len(shape)} elements")
    whole = [0] * len(shape) + [1] * len(shape)
    ends = [Fraction(end) for end in (whole if roi is None or not roi.size else roi.ravel().tolist())]
    if len(ends) != 2 * len(shape):
        raise InvalidNode(f"roi needs {2 * len(shape)} elements, not {len(ends)}")
    crops = list(zip(shape, ends, ends[len(shape) :], strict=False))
    if given[0] is scales:
        return [_scaled_axis(*crop, scale, ctx) for crop, scale in zip(crops, given[0].tolist(), strict=True)]
    sized = _sized_axes(shape, given[0].tolist(), policy)
    return [Axis(n, length, scale, start, end) for (n, start, end), (length, scale) in zip(crops, sized, strict=True)]
