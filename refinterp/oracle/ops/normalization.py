"""Operators that normalise by statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.values import Tensor, Typed, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Arithmetic, Bound, Bounds, Rule, Step, either
from refinterp.oracle.allowances.sums import positive_sum_drift, sum_bound
from refinterp.oracle.allowances.techniques import ONE_PASS, still_good
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops import windows
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.cast import float_type
from refinterp.oracle.ops.softmax import lanes
from refinterp.oracle.registry import operator

LONE_OUTPUT = Reading(
    "BatchNormalization-1, BatchNormalization-6",
    "Which mode does a node with one output and `is_test=0` run in? The text ties the mode to both.",
    default="test mode, by its outputs",
    alternative="training mode, by `is_test`",
)
BODY_EPSILON = Reading(
    "MeanVarianceNormalization-9",
    "Is 1e-9 added to the deviation? The formula leaves it out, and has no value for constant input.",
    default="it is added, as in the function body and in later versions",
    alternative="nothing is added",
)

_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Rows:
    """The form that all these operators share: (x - mean) / sqrt(variance + epsilon) * scale + bias."""

    x: Tensor
    axes: tuple[int, ...]
    epsilon: float
    scale: Tensor = field(default_factory=_ONE.copy)
    bias: Tensor = field(default_factory=_ZERO.copy)
    stash: np.dtype | None = None
    """The type that the statistics are computed in, where the spec names one."""

    def __post_init__(self) -> None:
        require_fit(self.scale, self.x.shape)
        require_fit(self.bias, self.x.shape)

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    def normalize(self) -> tuple[Tensor, Tensor, Tensor]:
        """The result, the mean and the variance."""
        z, mean, variance = k.standardize(self.x, self.axes, self.epsilon)
        return k.affine(z, self.scale, self.bias), mean, variance


def _sum_error(magnitude: Tensor, result: Tensor, count: int, arithmetic: Arithmetic) -> Tensor:
    return np.asarray(sum_bound(magnitude, result / lanes(count), count, arithmetic).limit)


def row_bounds(rows: Rows, step: Step, *, one_pass: bool = False) -> tuple[Bound, Tensor, Tensor]:
    """The result's bound, the limit of the mean, and the relative one of the deviation.

    They grow with mean / deviation, as the errors of two passes and of Welford's method do. The error of
    E[x²] - E[x]² grows with its square. That is a technique, unless the spec itself asks for `one_pass`.
    """
    inner, unit = step.summing(rows.stash), step.unit
    z, mean, variance = k.standardize(rows.x, rows.axes, rows.epsilon)
    deviation = np.sqrt(variance + rows.epsilon)
    of_mean = _sum_error(np.abs(mean) + np.sqrt(variance), mean, rows.count, inner)
    shift, offset = of_mean / deviation, np.abs(mean) / deviation
    of_squares, lean = positive_sum_drift(k.mul(z, z), rows.axes, inner)
    of_rest = shift**2 / 2 + 4 * inner.unit * offset
    of_one_pass = offset**2 * (_sum_error(_ONE, _ONE, rows.count, inner) if one_pass else _one_pass_unit(rows, inner))
    if one_pass or (np.any(offset > 1) and step.uses(ONE_PASS)):
        of_rest = of_rest + 1.5 * of_one_pass
    elif offset.size:
        lean = max(lean, float(np.fmin(1.5 * np.mean(np.nan_to_num(of_one_pass)), still_good(step.dtype))))
    relative = np.maximum(_sum_error(_ONE, _ONE, rows.count, inner), of_squares) / 2 + 6 * inner.unit + of_rest
    shared = of_squares / 2 + 6 * inner.wide_unit + of_rest
    size, scale, of_bias = np.abs(z), np.abs(rows.scale), unit * np.abs(rows.bias)
    bound = Bound(
        k.affine(k.affine(size, relative + 4 * unit, shift), scale, 2 * of_bias),
        k.affine(k.affine(size, 1.5 * unit, shift / 8), scale, of_bias),
        k.affine(k.mul(size, shared + 2 * unit), scale, of_bias / 2),
        lean,
    )
    return bound.reshaped(z.shape, step.result.shape), of_mean, relative


def _one_pass_unit(rows: Rows, inner: Arithmetic) -> float:
    """The relative error of E[x²] and of E[x]², before they cancel."""
    accumulator = inner.unit if inner.accumulates_in_half else inner.wide_unit
    return 2 * inner.unit + 2 * math.sqrt(rows.count) * accumulator


def _rule(arrange: Callable[..., Rows]) -> Rule:
    """`arrange` takes the operator's inputs and attributes."""

    def bound(step: Step) -> Bounds:
        of_y, of_mean, relative = row_bounds(arrange(*map(widen, step.inputs), **step.attributes), step)
        return [of_y, Bound(of_mean), *(Bound(relative * inverse) for inverse in step.outputs[2:])]

    return Rule("normalisation", bound)


def _trailing_axes(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


def layers_of(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: int
) -> Rows:
    return Rows(x, _trailing_axes(x, axis), epsilon, scale, _ZERO if bias is None else bias, float_type(stash_type))


@operator("LayerNormalization", versions=(17,), allowance=_rule(layers_of))
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, **attributes: Any
) -> tuple[Tensor, Typed, Typed]:
    rows, stash = layers_of(x, scale, bias, **attributes), float_type(attributes["stash_type"])
    y, mean, variance = rows.normalize()
    return y, Typed(mean, stash), Typed(k.div(1.0, k.sqrt(k.add(variance, rows.epsilon))), stash)


def _channels(x: Tensor) -> int:
    if x.ndim < 2:
        raise InvalidNode(f"the shape {list(x.shape)} has no axis of channels")
    return int(x.shape[1])


def groups_of(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int = 0) -> Rows:
    """Version 18, which has no `stash_type`, scales each group. Version 21 scales each channel."""
    if _channels(x) % max(num_groups, 1) or num_groups < 1:
        raise InvalidNode(f"{x.shape[1]} channels don't divide into {num_groups} groups")
    length = x.shape[1] if stash_type else num_groups
    if not scale.shape == bias.shape == (length,):
        raise InvalidNode(f"scale {list(scale.shape)} and bias {list(bias.shape)} must have the shape [{length}]")
    grouped = x.reshape(len(x), num_groups, x.shape[1] // num_groups, math.prod(x.shape[2:]))
    scale, bias = scale.reshape(num_groups, -1, 1), bias.reshape(num_groups, -1, 1)
    return Rows(grouped, (2, 3), epsilon, scale, bias, float_type(stash_type) if stash_type else None)


@operator("GroupNormalization", versions=(18, 21), allowance=_rule(groups_of))
def group_normalization(x: Tensor, scale: Tensor, bias: Tensor, **attributes: Any) -> Tensor:
    return groups_of(x, scale, bias, **attributes).normalize()[0].reshape(x.shape)


def _instances(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Rows:
    return groups_of(x, scale, bias, epsilon=epsilon, num_groups=_channels(x))


@operator("InstanceNormalization", versions=(1, 6, 22), allowance=_rule(_instances))
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _instances(x, scale, bias, epsilon=epsilon).normalize()[0].reshape(x.shape)


def _per_channel(x: Tensor, parameters: Sequence[Tensor], spatial: int) -> list[Tensor]:
    """Shapes the parameters to broadcast against `x`. Input of rank 1 is one channel."""
    channels = x.shape[1:2] or (1,)
    for parameter in parameters:
        if parameter.shape != channels and (spatial or parameter.shape != x.shape[1:]):
            raise InvalidNode(f"a parameter of shape {list(parameter.shape)} doesn't fit input {list(x.shape)}")
    return [parameter.reshape(parameter.shape + (1,) * (x.ndim - 1 - parameter.ndim)) for parameter in parameters]


def _batch(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, spatial: int) -> Rows:
    return Rows(x, (0, *range(2, x.ndim)) if spatial else (0,), epsilon, scale, bias)


def _batch_inference_bound(step: Step) -> Bounds:
    """Admits the folded form x * a + b, in which x * a and mean * a are rounded before they cancel."""
    x, *parameters = map(widen, step.inputs)
    scale, bias, mean, variance = _per_channel(x, parameters, step.attributes.get("spatial", 1))
    per_magnitude = 10 * step.unit * np.abs(scale) / np.sqrt(variance + step.attributes["epsilon"])
    constant = per_magnitude * np.abs(mean) + 3 * step.unit * np.abs(bias)
    limit = k.affine(np.abs(x), per_magnitude, constant)
    return Bound(limit, drift=k.mul(limit, 0.25))  # a channel shares the errors of its a and b


def _batch_training_bound(step: Step) -> Bounds:
    x, *parameters = map(widen, step.inputs)
    spatial, momentum = step.attributes.get("spatial", 1), step.attributes["momentum"]
    scale, bias, *_ = _per_channel(x, parameters, spatial)
    rows = _batch(x, scale, bias, step.attributes["epsilon"], spatial)
    of_y, of_mean, relative = row_bounds(rows, step)
    _, mean, variance = rows.normalize()
    saved = [of_mean, 2 * relative * (variance + rows.epsilon)]
    running = [
        abs(1 - momentum) * limit.reshape(old.shape) + 4 * step.unit * (np.abs(old) + np.abs(new).reshape(old.shape))
        for limit, old, new in zip(saved, parameters[2:], (mean, variance), strict=True)
    ]
    return [of_y, *map(Bound, running), *(Bound(limit.reshape(parameters[2].shape)) for limit in saved)]


def _batch_rule(step: Step) -> Rule:
    training = step.attributes.get("training_mode", len(step.outputs) > 1)
    return Rule("normalisation", _batch_training_bound if training else _batch_inference_bound)


@operator("BatchNormalization", versions=(1, 6, 7, 9, 14, 15), allowance=either("normalisation", _batch_rule))
def batch_normalization(
    x: Tensor,
    *parameters: Tensor,
    ctx: Context,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    is_test: int | None = None,
    training_mode: int | None = None,
) -> tuple[Tensor, ...]:
    """Before opset 14, a node is in training mode if it has more than one output."""
    scale, bias, mean, variance = _per_channel(x, parameters, spatial)
    if training_mode is None:
        training_mode = not is_test and (ctx.output_count > 1 or (is_test == 0 and ctx.takes(LONE_OUTPUT)))
    if not training_mode:
        factor = k.div(scale, k.sqrt(k.add(variance, epsilon)))
        return (k.affine(x, factor, k.sub(bias, k.mul(mean, factor))),)
    y, *statistics = _batch(x, scale, bias, epsilon, spatial).normalize()
    saved = [statistic.reshape(parameters[2].shape) for statistic in statistics]
    running = (
        k.affine(old, momentum, k.mul(new, 1 - momentum)) for old, new in zip(parameters[2:], saved, strict=True)
    )
    return y, *running, *saved


def _mean_variance_bound(step: Step) -> Bounds:
    """Until opset 29, the spec itself takes the variance in one pass. From then on, half types compute in float32."""
    x, legacy = step.input(0), step.version < 29
    axes = normalize_axis_tuple(step.attributes["axes"] or range(x.ndim), x.ndim)
    rows = Rows(x, axes, step.attributes.get("epsilon", 1e-9) ** 2)
    if not legacy and step.dtype != FLOAT64:
        rows = replace(rows, stash=FLOAT32)
    return row_bounds(rows, step, one_pass=legacy)[0]


@operator("MeanVarianceNormalization", versions=(9, 13, 29), allowance=Rule("normalisation", _mean_variance_bound))
def mean_variance_normalization(x: Tensor, *, ctx: Context, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    if ctx.version == 9 and ctx.takes(BODY_EPSILON):
        epsilon = 0.0
    _, mean, variance = k.standardize(x, axes or range(x.ndim), 0.0)
    return k.div(k.sub(x, mean), k.add(k.sqrt(variance), epsilon))


def _quotient_limit(step: Step, count: int, exponent: float, inner: Arithmetic) -> Tensor:
    """For x divided by a power of a sum of `count` terms that are all positive."""
    relative = abs(exponent) * (_sum_error(_ONE, _ONE, count, inner) + 4 * inner.unit)
    return k.mul(np.abs(step.result), relative + 4 * (inner.unit + step.unit))


def _norm_bound(step: Step, axes: Sequence[int], power: int, inner: Arithmetic) -> Bound:
    """For x divided by a root of Σ|x|^power along `axes`."""
    x, size = step.input(0), np.abs(step.result)
    of_sum, lean = positive_sum_drift(np.abs(x) ** power, axes, inner)
    drift = k.mul(size, of_sum / power + 2 * step.unit + 6 * inner.wide_unit)
    limit = _quotient_limit(step, math.prod(x.shape[axis] for axis in axes), 1 / power, inner)
    return Bound(np.maximum(limit, drift), k.mul(size, 1.5 * step.unit), drift, lean)


def _rms_bound(step: Step) -> Bounds:
    axes = _trailing_axes(step.result, step.attributes["axis"])
    return _norm_bound(step, axes, 2, step.summing(float_type(step.attributes["stash_type"])))


@operator("RMSNormalization", versions=(23,), allowance=Rule("normalisation", _rms_bound))
def rms_normalization(x: Tensor, scale: Tensor, **attributes: Any) -> Tensor:
    rows = layers_of(x, scale, **attributes)
    mean_square = k.div(k.reduce("sum", k.mul(x, x), rows.axes), rows.count)
    return k.mul(k.div(x, k.sqrt(k.add(mean_square, rows.epsilon))), scale)


def _lp_bound(step: Step) -> Bounds:
    return _norm_bound(step, [step.attributes["axis"]], step.attributes["p"], step.summing())


@operator("LpNormalization", versions=(1, 22), allowance=Rule("normalisation", _lp_bound))
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise InvalidNode(f"p must be 1 or 2, not {p}")
    norm = k.reduce("sum", np.abs(x), axis) if p == 1 else k.sqrt(k.reduce("sum", k.mul(x, x), axis))
    return k.div(x, np.where(norm == 0, 1.0, norm))


def _lrn_base(x: Tensor, size: int, alpha: float, bias: float) -> Tensor:
    """Pools the squares over the channels, taken as a spatial axis."""
    channels = _channels(x)
    squares = k.mul(x, x).reshape(len(x), 1, channels, math.prod(x.shape[2:]))
    window = windows.sliding_window(squares.shape[2:], (size, 1), auto_pad="SAME_UPPER")
    return k.affine(k.pool("sum", squares, window), alpha / size, bias).reshape(x.shape)


def _lrn_bound(step: Step) -> Bounds:
    """A running sum, which adds one channel and subtracts another, keeps the rounding of the sums before it."""
    size, alpha, beta, bias = (step.attributes[name] for name in ("size", "alpha", "beta", "bias"))
    base = np.abs(_lrn_base(step.input(0), size, alpha, bias))
    carried = np.sqrt(k.accumulate("sum", base**2, 1)) / base
    of_power = abs(beta) * step.unit * (4 * carried + 2 * np.abs(np.log(base)))
    return Bound(_quotient_limit(step, size, beta, step.summing()) + of_power * np.abs(step.result))


@operator("LRN", versions=(1, 13), allowance=Rule("normalisation", _lrn_bound))
def local_response_normalization(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    return k.div(x, k.power(_lrn_base(x, size, alpha, bias), beta))
