"""Linear quantisation, and the rule for results that lie near a tie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, integer_range, is_float, is_representable, precision, round_to
from refinterp.model.values import Data, Tensor, Typed, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import one_of, open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.attributes import named_type
from refinterp.oracle.context import Context
from refinterp.oracle.ops.cast import E8M0, bit_width, to_float
from refinterp.oracle.registry import Stored, operator

UINT8 = np.dtype(np.uint8)
_SINGLE = precision(FLOAT32).unit


@dataclass(frozen=True)
class Grid:
    """The values of a quantised type, counted from its zero point."""

    dtype: np.dtype
    zero: Tensor
    saturate: bool = True

    def nearest(self, steps: Tensor) -> Tensor:
        """Round a value that has been divided by its scale. An integer zero point is added after the rounding."""
        if is_float(self.dtype):
            return to_float(np.where(self.zero == 0, steps, steps + self.zero), self.dtype, saturate=self.saturate)
        low, high = integer_range(self.dtype)
        return np.asarray(np.fmin(np.fmax(np.rint(steps) + self.zero, low), high)).astype(self.dtype)

    def slack(self, steps: Tensor, relative: k.Operand) -> Tensor:
        """How far rounding can move `steps`. A fused kernel adds the zero point first, and rounds that sum too."""
        return np.where(np.isinf(steps), 0.0, (relative + _SINGLE) * np.abs(steps) + _SINGLE * np.abs(self.zero))

    def between(self, low: Tensor, high: Tensor, result: Tensor) -> Bound:
        """Admits whatever a value between `low` and `high` steps rounds to."""
        below, above = widen(self.nearest(low)), widen(self.nearest(high))
        bound = self._open(low)
        neighbour = np.asarray(np.where(below != result, below, above))
        if is_float(self.dtype):
            return replace(bound, neighbour=neighbour)
        limit = bound.limit
        down, up = result.astype(np.int32) - below.astype(np.int32), above.astype(np.int32) - result.astype(np.int32)
        if (down + up > 1).any():  # a division in a half type can be several steps off
            limit = limit + np.where(down + up > 1, np.maximum(down, up), 0)
        return replace(bound, limit=limit, neighbour=neighbour)

    def _open(self, steps: Tensor) -> Bound:
        """NaN in a type that has none, and a saturated infinity in the types for which Cast's tables have changed."""
        if not is_float(self.dtype):
            return open_where(np.isnan(steps), one_of(*map(float, integer_range(self.dtype)), 0.0, self.zero))
        if bit_width(self.dtype) < 8:
            return open_where(np.isnan(steps))
        has_changed = self.saturate and self.dtype.name.endswith("fnuz")
        return open_where(np.isinf(steps) & has_changed, one_of(np.nan, np.sign(steps) * precision(self.dtype).largest))


def real(x: Tensor | None) -> Tensor:
    """Any quantised type in float64. An absent zero point is 0."""
    return np.zeros(()) if x is None else x.astype(FLOAT64, copy=False)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point that is per tensor, per axis or per block, made to broadcast against `x`."""
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if block_size == 0 and parameter.shape == (length,):
        return parameter.reshape(length, *[1] * (x.ndim - axis - 1))
    if block_size > 0 and parameter.shape == (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :]):
        return parameter.take(np.arange(length) // block_size, axis)
    raise InvalidNode(
        f"a scale or zero point of shape {list(parameter.shape)} doesn't fit {list(x.shape)} "
        f"with axis {axis} and block_size {block_size}"
    )


def _quotient_bound(grid: Grid, x: Tensor, scale: Tensor, division: np.dtype, result: Tensor) -> Bound:
    """A quotient that needs no rounding has no error, unless multiplying by the reciprocal gives it one."""
    steps = k.div(x, scale)
    operands_fit = is_representable(x, division) & is_representable(scale, division)
    exact = operands_fit & is_representable(steps, division)
    by_reciprocal = widen(round_to(k.mul(x, widen(round_to(k.div(1.0, scale), division))), division))
    slack = grid.slack(steps, np.where(operands_fit, 2, 4) * precision(division).unit)
    low = np.where(exact, np.fmin(steps, by_reciprocal), steps - slack)
    high = np.where(exact, np.fmax(steps, by_reciprocal), steps + slack)
    return grid.between(low, high, result)


def _division_type(named: int, scale_type: np.dtype | None) -> np.dtype:
    """That of the attribute `precision`, else of the scale."""
    dtype = named_type(named) if named else scale_type
    return FLOAT32 if dtype is None or dtype == E8M0 or not is_float(dtype) else dtype


def _divide_in(dtype: np.dtype, x: Tensor, scale: Tensor) -> Tensor:
    return widen(round_to(k.div(widen(round_to(x, dtype)), widen(round_to(scale, dtype))), dtype))


def _quantize_bound(step: Step) -> Bounds:
    x, attributes = real(step.inputs[0]), step.attributes
    layout = attributes.get("axis", 1), attributes.get("block_size", 0)
    scale, zero = (spread(real(step.input(index)), x, *layout) for index in (1, 2))
    division = _division_type(attributes.get("precision", 0), step.input_types[1])
    grid = Grid(step.output_types[0], zero, bool(attributes.get("saturate", 1)))
    return _quotient_bound(grid, x, scale, division, step.result)


def to_grid(bound: Callable[[Step], Bounds], products: Callable[[Step], int] | None = None) -> Rule:
    """For an operator that ends by quantising its result with a scale that it is given."""
    return Rule("tie", bound, Edge.JUMP, products=products, requantises=True)


@operator("QuantizeLinear", versions=(10, 13, 19, 21, 23, 24, 25, 28), allowance=to_grid(_quantize_bound))
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Typed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
    ctx: Context,
) -> Tensor:
    """The `precision` of the division sizes the allowance. The oracle rounds to it only with declared types."""
    dtype = named_type(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise InvalidNode(f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    grid = Grid(dtype, spread(real(None if zero is None else zero.data), x, axis, block_size), bool(saturate))
    scale = spread(scale, x, axis, block_size)
    if ctx.evaluation.precision == "declared":
        return grid.nearest(_divide_in(_division_type(precision, ctx.input_types[1]), real(x), real(scale)))
    return grid.nearest(k.div(x, scale))


def _dequantize_bound(step: Step) -> Bounds:
    """Two ulps, and the rounding of zero·scale where it is subtracted after the product."""
    layout = step.attributes.get("axis", 1), step.attributes.get("block_size", 0)
    scale, zero = (spread(real(step.input(index)), step.result, *layout) for index in (1, 2))
    limit = k.affine(np.abs(step.result), 4 * step.unit, 2 * _SINGLE * np.abs(zero * scale))
    # x·scale - zero·scale rounds its two terms even where float32 holds their difference, such as 0 or one step.
    terms = (step.result + zero * scale, zero * scale) if np.any(zero) else ()
    is_exact = all(is_representable(np.asarray(term), FLOAT32).all() for term in terms)
    return Bound(limit, limit / 4, limit / 2, correctly_rounded=is_exact)


@operator(
    "DequantizeLinear", versions=(10, 13, 19, 21, 23, 24, 25, 28), allowance=Rule("elementwise", _dequantize_bound)
)
def dequantize_linear(
    x: Stored, scale: Typed, zero: Stored | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Typed:
    dtype = named_type(output_dtype) if output_dtype else scale.dtype
    if not is_float(dtype) or dtype == E8M0:
        raise InvalidNode(f"the output can't be {dtype}; set output_dtype")
    centred = real(x) if zero is None else k.sub(real(x), spread(real(zero), x, axis, block_size))
    return Typed(k.mul(centred, spread(real(scale.data), x, axis, block_size)), dtype)


def _dynamic_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest value and the scale, with 0 always in range."""
    low, high = k.minimum(k.reduce("min", x, keepdims=False), 0.0), k.maximum(k.reduce("max", x, keepdims=False), 0.0)
    return low, np.where(low == high, 1.0, k.div(k.sub(high, low), 255.0))


def _dynamic_steps(x: Tensor, scale: Tensor, zero: Tensor, result: Tensor) -> Bound:
    """Unless float32 holds the scale, it brings the roundings of a subtraction and a division with it."""
    grid = Grid(UINT8, real(zero))
    if is_representable(scale, FLOAT32):
        return _quotient_bound(grid, x, scale, FLOAT32, result)
    steps = k.div(x, scale)
    slack = grid.slack(steps, 5 * _SINGLE)
    return grid.between(steps - slack, steps + slack, result)


def _zero_point_bound(x: Tensor) -> tuple[Tensor, Bound]:
    low, scale = _dynamic_range(x)
    zero = _quantize_in_float32(-low, scale, np.zeros(()))
    return zero, _dynamic_steps(-low, scale, np.zeros(()), zero)


def honest_steps(x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """What DynamicQuantizeLinear may give, counted from its zero point.

    Each zero point that rounding could give has a pair, the spec's first: the steps, and their neighbours at near-ties.
    """
    scale, (zero, of_zero), pairs = _dynamic_range(x)[1], _zero_point_bound(x), []
    for candidate in dict.fromkeys([float(zero), float(np.asarray(of_zero.neighbour))]):
        codes = _quantize_in_float32(x, scale, np.asarray(candidate))
        others = _dynamic_steps(x, scale, np.asarray(candidate), codes).neighbour
        pairs.append((real(codes) - candidate, real(others) - candidate))
    return pairs


def _dynamic_bound(step: Step) -> Bounds:
    x = step.input(0)
    scale, (zero, of_zero) = _dynamic_range(x)[1], _zero_point_bound(x)
    if not np.isfinite(scale):
        return [Bound(np.inf)] * 3
    of_y = _dynamic_steps(x, scale, zero, step.result)
    if of_zero.neighbour != zero:  # the other zero point moves every element
        of_y = replace(of_y, limit=1.0 + (of_y.neighbour != step.result))
    return [of_y, Bound(6 * _SINGLE * scale, correctly_rounded=True), of_zero]


def _fits_no_zero_point(step: Step, outputs: Sequence[Data]) -> str | None:
    """Either zero point of a near-tie is right, but the elements must be counted from the same one."""
    x, (y, got_scale, got_zero) = step.input(0), [*outputs, None, None][:3]
    scale, (zero, of_zero) = _dynamic_range(x)[1], _zero_point_bound(x)
    if got_scale is not None and not abs(got_scale - scale) <= 6 * _SINGLE * scale:
        return f"the scale is {got_scale}, not {scale}"
    for candidate in (zero, np.asarray(of_zero.neighbour)):
        expected = _quantize_in_float32(x, scale, real(candidate))
        neighbour = _dynamic_steps(x, scale, candidate, expected).neighbour
        if (got_zero is None or got_zero == candidate) and (y is None or ((y == expected) | (y == neighbour)).all()):
            return None
    return f"the output fits neither the zero point {zero} nor {of_zero.neighbour}"


def _dynamic_rule(step: Step) -> Rule:
    zero, of_zero = _zero_point_bound(step.input(0))
    return Rule("tie", _dynamic_bound, Edge.JUMP, None if of_zero.neighbour == zero else _fits_no_zero_point)


def _quantize_in_float32(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """The spec divides by the scale that it outputs, which is a float32, and so is the quotient."""
    return Grid(UINT8, zero).nearest(widen(round_to(k.div(x, round_to(scale, FLOAT32)), FLOAT32)))


@operator("DynamicQuantizeLinear", versions=(11,), allowance=Rule("tie", edge=Edge.JUMP, select=_dynamic_rule))
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, scale = _dynamic_range(x)
    zero = _quantize_in_float32(-low, scale, np.zeros(()))
    return _quantize_in_float32(x, scale, real(zero)), scale, zero
