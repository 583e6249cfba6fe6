"""Operators that ONNX 1.4 and older had as experiments. Their schemas are gone, but model-zoo files still use them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import approximated, by_rounded_factor
from refinterp.oracle.allowances.rules import by_sensitivity, discrete, exact
from refinterp.oracle.attributes import named_type
from refinterp.oracle.ops.activations import softplus, thresholded_relu
from refinterp.oracle.ops.constants import constant_of_shape
from refinterp.oracle.ops.shapes import integers
from refinterp.oracle.ops.slicing import slice_
from refinterp.oracle.registry import Stored, operator

_saturating = approximated(lambda step: 4 * abs(step.attributes["alpha"]))

operator("DynamicSlice", versions=(1,), allowance=exact)(slice_)
operator("ThresholdedRelu", versions=(1,), allowance=discrete)(partial(thresholded_relu, alpha=1.0))


@operator("Scale", versions=(1,), allowance=by_rounded_factor)
def scale_(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return k.mul(x, scale)


@operator("Affine", versions=(1,), allowance=by_sensitivity)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return k.add(k.mul(x, alpha), beta)


@operator("ImageScaler", versions=(1,), allowance=by_sensitivity)
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Tensor:
    if x.ndim != 4 or len(bias) not in (0, x.shape[1]):
        raise InvalidNode(f"{len(bias)} biases don't fit the channels of {list(x.shape)}")
    return k.add(k.mul(x, scale), np.reshape(bias or 0.0, (-1, 1, 1)))


@operator("ScaledTanh", versions=(1,), allowance=_saturating)
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return k.mul(alpha, k.tanh(k.mul(beta, x)))


@operator("ParametricSoftplus", versions=(1,), allowance=_saturating)
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return k.mul(alpha, softplus(k.mul(beta, x)))


@operator("MeanVarianceNormalization", versions=(1,), allowance=by_sensitivity)
def normalize_each_image(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    z, mean, _ = k.standardize(x, range(1 if across_channels else 2, x.ndim), 0.0)
    return z if normalize_variance else k.sub(x, mean)


@operator("Crop", versions=(1,), allowance=exact)
def crop(x: Stored, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the height and width to keep, in place of the bottom and right borders."""
    (_, _, rows, columns), (left, top, right, bottom) = x.shape, border
    height, width = scale or (rows - top - bottom, columns - left - right)
    if min(left, top, height, width) < 0 or top + height > rows or left + width > columns:
        raise InvalidNode(f"border {list(border)} and scale {list(scale)} don't fit {list(x.shape)}")
    return x[:, :, top : top + height, left : left + width]


@operator("ConstantFill", versions=(1,), allowance=exact)
def constant_fill(
    x: Stored | None = None,
    *,
    value: float = 0.0,
    dtype: int = onnx.TensorProto.FLOAT,
    shape: Sequence[int] = (),
    input_as_shape: int = 0,
    extra_shape: Sequence[int] = (),
) -> Tensor:
    if x is not None:
        shape = [*(integers(x) if input_as_shape else x.shape), *extra_shape]
    return constant_of_shape(np.array(shape, np.int64), value=np.array(value).astype(named_type(dtype)))
