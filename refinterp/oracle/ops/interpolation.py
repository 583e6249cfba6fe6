"""Reading a tensor between its elements, and the allowance for it.

An interpolating operator takes a keyword `probe` beyond its attributes, through which its allowance asks what
the rounding of its coordinates and weights can do.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, integer_range, is_float, is_integer, precision
from refinterp.model.values import Tensor, distance, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.ops.constants import zero_of

RADIUS = {"linear": 1, "cubic": 2}
_JUMP_MARGIN = 1.05  # where rounding takes a point across an edge, the value on the other side is rounded too
_INSET = 2e-6
"""In elements. A linear filter that stops 1e-6 short of the last element needs no test for reading beyond it. Rounding
that coordinate to float32 may double the gap."""


@dataclass(frozen=True)
class Probe:
    directions: Mapping[int, int] = field(default_factory=dict)
    """By axis, which way to move the coordinates, as far as rounding can."""
    absolute: bool = False
    """Whether to take each weight's absolute value, plus `weight_error`."""
    weight_error: float = 0.0
    inset_axis: int | None = None
    """The axis whose coordinates stop just short of its last element."""

    def held_inside(self, axis: int, coordinates: Tensor, size: int) -> Tensor:
        return np.minimum(coordinates, size - 1 - _INSET) if axis == self.inset_axis else coordinates

    def moved(self, axis: int, coordinates: Tensor, slack: Tensor | float) -> Tensor:
        return coordinates + self.directions[axis] * slack if self.directions.get(axis) else coordinates

    def weights(self, weights: Tensor) -> Tensor:
        return np.abs(weights) + self.weight_error if self.absolute else weights


UNPROBED = Probe()


class Taps(NamedTuple):
    """The elements that each point reads along one axis. Both are [tap, *points]."""

    indices: Tensor
    weights: Tensor


def to_indices(whole: Tensor) -> Tensor:
    """A coordinate that is not finite gets an index, any index, and leaves its NaN in the weights."""
    return np.clip(np.nan_to_num(whole), -(2**53), 2**53).astype(np.int64)


def taps_around(coordinates: Tensor, mode: str, *, a: float = -0.75, stretch: float = 1.0) -> Taps:
    """The triangle filter, or Keys' cubic with the coefficient `a`. The indices may lie outside the tensor."""
    reach = int(np.ceil(RADIUS[mode] * stretch))
    positions = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(coordinates))
    d = np.abs(positions - coordinates) / stretch
    if mode == "linear":
        return Taps(to_indices(positions), np.maximum(1 - d, 0))
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
    return Taps(to_indices(positions), np.where(d >= 2, 0.0, np.where(d < 1, inner, outer)))


def read(image: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """[C, *space] at one index array per spatial axis. Zero outside."""
    if 0 in image.shape[1:]:
        raise InvalidNode(f"there is nothing to sample in an image of shape {list(image.shape)}")
    axes = list(zip(indices, image.shape[1:], strict=True))
    inside = reduce(np.logical_and, ((index >= 0) & (index < size) for index, size in axes))
    values = image[:, *(np.clip(index, 0, size - 1) for index, size in axes)]
    return values if inside.all() else np.where(inside, values, zero_of(image.dtype))


def terms(image: Tensor, taps: Sequence[Taps]) -> Iterable[Tensor]:
    """The weighted elements of [C, *space] that add up to its value at each point."""
    for corner in itertools.product(*(zip(*axis, strict=True) for axis in taps)):
        indices, weights = zip(*corner, strict=True)
        yield k.mul(read(image, indices), reduce(k.mul, weights))


def total(parts: Iterable[Tensor]) -> Tensor:
    return reduce(k.add, parts)


def in_floats(interpolate: Callable[[Tensor], Tensor], x: Tensor, to_whole: Callable[[Tensor], Tensor]) -> Tensor:
    """Interpolates any numeric type. Integers saturate."""
    if is_float(x.dtype):
        return interpolate(x)
    if x.dtype.kind == "c":
        real, imaginary = (interpolate(part.astype(FLOAT64)) for part in (x.real, x.imag))
        return (real + 1j * imaginary).astype(x.dtype)
    if not is_integer(x.dtype):
        raise InvalidNode("booleans and strings can only take their nearest element")
    low, high = integer_range(x.dtype)
    return np.clip(to_whole(interpolate(x.astype(FLOAT64))), low, np.nextafter(high + 1, 0)).astype(x.dtype)


def _moved(step: Step, directions: Mapping[int, int]) -> Tensor:
    return widen(step.again(*step.inputs, probe=Probe(directions))[0])


def interpolation_bound(step: Step, axes: Iterable[int], count: int, *, cubic: bool = False) -> Bound:
    """The sum rule for `count` terms, plus what the result does as the coordinates along `axes` are rounded.

    A cubic weight is a polynomial whose terms cancel, so its error does not shrink with it. The spec doesn't say how an
    integer result is rounded, nor whether an infinity counts where its weight is zero.
    """
    y = step.result
    slopes = sum(np.maximum(*(distance(_moved(step, {axis: way}), y) for way in (-1, 1))) for axis in axes)
    if is_integer(y.dtype):
        overflows = np.isin(y, integer_range(y.dtype)) & cubic
        return Bound(np.where(overflows, np.inf, np.maximum(slopes, 1.0)))
    probe = Probe(absolute=True, weight_error=2 * cubic * min(1, precision(FLOAT32).unit / step.unit))
    magnitude = np.abs(step.again(np.abs(step.input(0)), *step.inputs[1:], probe=probe)[0])
    limit = sum_bound(magnitude, np.abs(y), count, step.summing()).limit + _JUMP_MARGIN * slopes
    return Bound(np.where(np.isnan(limit), np.inf, limit))


def inset_error(step: Step, axes: Iterable[int]) -> Tensor:
    """What holding coordinates just inside the far edge does to a result. Everywhere else it is zero."""
    held = (widen(step.again(*step.inputs, probe=Probe(inset_axis=axis))[0]) for axis in axes)
    gaps = sum((distance(y, step.result) for y in held), np.zeros(step.result.shape))
    return np.nan_to_num(_JUMP_MARGIN * gaps, posinf=0.0)


def selection_bound(step: Step, axes: Iterable[int]) -> Bound:
    """For a result that copies the element its coordinates select, where their rounding could select another.

    An element with several such neighbours is allowed the distance to the furthest.
    """
    y = step.result
    ways = {axis: [way for way in (-1, 1) if distance(_moved(step, {axis: way}), y).any()] for axis in axes}
    if not any(ways.values()):
        return Bound()
    neighbour, furthest, several = y, np.zeros(y.shape), np.zeros(y.shape, bool)
    for combination in itertools.product(*([0, *found] for found in ways.values())):
        other = _moved(step, dict(zip(ways, combination, strict=True)))
        gap = distance(other, y)
        several |= (gap > 0) & (furthest > 0) & (distance(other, neighbour) > 0)
        neighbour, furthest = np.where(gap > 0, other, neighbour), np.maximum(furthest, gap)
    return Bound(np.where(several, furthest, 0.0), neighbour=neighbour)
