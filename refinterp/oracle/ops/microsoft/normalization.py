"""Layer normalisations, alone and after the addition of a skip connection."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.values import Tensor, Typed
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context, Convention
from refinterp.oracle.ops.cast import float_type
from refinterp.oracle.ops.microsoft.parts import Part, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.normalization import (
    Rows,
    layer_normalization,
    layers_of,
    rms_normalization,
    row_bounds,
)

UNUSED_MEAN = Convention(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    "what the output `mean` holds, since no mean is subtracted",
    "zeros",
)

_ONE = np.ones(())


@vendor(
    "LayerNormalization",
    domain="",
    allowance=Part("LayerNormalization").operator.allowance,
    outputs=("Y", "Mean", "InvStdDev"),
    like=1,
)
def early_layer_normalization(
    X: Tensor, Scale: Tensor, B: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Typed, Typed]:
    """onnxruntime had it before opset 17 did."""
    return layer_normalization(X, Scale, B, axis=axis, epsilon=epsilon, stash_type=stash_type)


def _mean_of(x: Tensor, rows: Rows) -> Tensor:
    return k.div(k.reduce("sum", x, rows.axes), rows.count)


def _inverse_rms(rows: Rows) -> Tensor:
    return k.div(1.0, k.sqrt(k.add(_mean_of(k.mul(rows.x, rows.x), rows), rows.epsilon)))


def _rms_bounds(step: Step, x: Tensor, scale: Tensor, **attributes: Any) -> list[Bound]:
    """For the result and the inverse RMS."""
    _, (of_y,) = Part("RMSNormalization", attributes).bounded(step, x, scale)
    rows = layers_of(x, scale, **attributes)
    inner = step.summing(rows.stash)
    relative = sum_bound(_ONE, _ONE, rows.count, inner).limit / 2 + 6 * inner.unit
    return [of_y, Bound(relative * _inverse_rms(rows))]


_simplified = Rule("normalisation", lambda step: _rms_bounds(step, step.input(0), step.input(1), **step.attributes))


@vendor("SimplifiedLayerNormalization", domain="", allowance=_simplified, outputs=("Y", "inv_std_var"), like=1)
def simplified_layer_normalization(
    X: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Typed]:
    """It became RMSNormalization in opset 23."""
    attributes: dict[str, Any] = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    inverse = _inverse_rms(layers_of(X, scale, **attributes))
    return rms_normalization(X, scale, **attributes), Typed(inverse, float_type(stash_type))


def total(terms: Sequence[Tensor | None]) -> Tensor:
    """The sum of the terms that are given."""
    return reduce(k.add, (term for term in terms if term is not None))


def rounding_of_total(terms: Sequence[Tensor | None], unit: float) -> Tensor:
    """Two terms are rounded once. Three may be added in any order, so that any two of them are rounded together."""
    given = [term for term in terms if term is not None]
    of_result = unit * np.abs(total(given))
    return of_result if len(given) < 3 else of_result + unit * total([np.abs(term) for term in given])


def last_axis(dtype: np.dtype | None, epsilon: float) -> dict[str, Any]:
    """The attributes of the standard normalisation that a fused one replaces."""
    return {"axis": -1, "epsilon": epsilon, "stash_type": TensorProto.DOUBLE if dtype == FLOAT64 else TensorProto.FLOAT}


def carried_through(rows: Rows, error: Tensor, *, centred: bool = True) -> tuple[Bound, Tensor, Tensor]:
    """What roundings of up to `error` in `rows.x` do to the result, to the mean, and relatively to the deviation.

    To first order, z moves by (e - mean(e) - z·mean(z·e)) / deviation. The errors are independent, so the noise of
    those means falls with the root of the row's length.
    """
    if centred:
        z, _, variance = k.standardize(rows.x, rows.axes, rows.epsilon)
        inverse = 1 / np.sqrt(variance + rows.epsilon)
    else:
        inverse = _inverse_rms(rows)
        z = k.mul(rows.x, inverse)
    size, gain = np.abs(z), np.abs(rows.scale) * inverse
    of_mean, of_deviation = _mean_of(error, rows) * centred, _mean_of(size * error, rows)
    through_row = of_mean + size * of_deviation
    noise = gain * (error + through_row * min(1, 2 / np.sqrt(max(rows.count, 1))))
    return Bound(2 * gain * (error + through_row), noise, 0.0), 2 * of_mean, 2 * of_deviation * inverse


def layer_bounds(step: Step, x: Tensor, error: Tensor, gamma: Tensor, beta: Tensor | None) -> list[Bound]:
    """For the result, the mean and the inverse deviation of rows `x`, whose elements are off by up to `error`."""
    attributes = last_axis(step.output_types[0], step.attributes["epsilon"])
    rows = layers_of(x, gamma, beta, **attributes)
    (of_y, of_mean, relative), (to_y, to_mean, to_deviation) = row_bounds(rows, step), carried_through(rows, error)
    inverse = 1 / np.sqrt(k.standardize(x, rows.axes, rows.epsilon)[2] + rows.epsilon)
    return [of_y.plus(to_y), Bound(of_mean + to_mean), Bound((relative + to_deviation) * inverse)]


def bound_of_total(error: Tensor) -> Bound:
    return Bound(2 * error, error, 0.0)


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None, **parameters: Tensor | None) -> Tensor:
    if x.ndim not in (2, 3):
        raise InvalidNode(f"the input must have 2 or 3 axes, but has the shape {list(x.shape)}")
    require_shape("skip", skip, *dict.fromkeys([x.shape, (1, *x.shape[-2:]), x.shape[-2:]]))
    for name, parameter in (parameters | {"bias": bias}).items():
        require_shape(name, parameter, x.shape[-1:])
    return total([x, skip.reshape(skip.shape[-x.ndim :]), bias])


def _skip_error(step: Step, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    x, skip = step.input(0), step.input(1)
    terms = [x, skip.reshape(skip.shape[-x.ndim :]), bias]
    return total(terms), rounding_of_total(terms, step.unit)


def _skip_bound(step: Step) -> Bounds:
    x, error = _skip_error(step, step.input(4))
    return [*layer_bounds(step, x, error, step.input(2), step.input(3)), bound_of_total(error)]


_SKIP_OUTPUTS = ("output", "mean", "inv_std_var", "input_skip_bias_sum")


@vendor("SkipLayerNormalization", allowance=Rule("normalisation", _skip_bound), outputs=_SKIP_OUTPUTS)
def skip_layer_normalization(
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Typed, Typed, Tensor]:
    x = _with_skip(input, skip, bias, gamma=gamma, beta=beta)
    return *layer_normalization(x, gamma, beta, **last_axis(FLOAT32, epsilon)), x


def _skip_simplified_bound(step: Step) -> Bounds:
    (x, error), gamma = _skip_error(step, step.input(3)), step.input(2)
    attributes = last_axis(step.output_types[0], step.attributes["epsilon"])
    rows = layers_of(x, gamma, **attributes)
    (of_y, of_inverse), (to_y, _, relative) = (
        _rms_bounds(step, x, gamma, **attributes),
        carried_through(rows, error, centred=False),
    )
    return [of_y.plus(to_y), Bound(), of_inverse.plus(Bound(relative * _inverse_rms(rows))), bound_of_total(error)]


@vendor(
    "SkipSimplifiedLayerNormalization", allowance=Rule("normalisation", _skip_simplified_bound), outputs=_SKIP_OUTPUTS
)
def skip_simplified_layer_normalization(
    input: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12, ctx: Context
) -> tuple[Tensor, Typed, Typed, Tensor]:
    x = _with_skip(input, skip, bias, gamma=gamma)
    y, inverse = simplified_layer_normalization(x, gamma, epsilon=epsilon)
    if ctx.node is not None and any(ctx.node.outputs[1:2]):
        ctx.relies_on(UNUSED_MEAN, outputs=(1,))
    return y, Typed(np.zeros(inverse.data.shape), FLOAT32), inverse, x
