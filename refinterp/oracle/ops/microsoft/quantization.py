"""The quantisers, which had 16-bit and 4-bit types before the standard ones, and the pool that moves their codes."""

from collections.abc import Sequence
from typing import Any

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.context import Context
from refinterp.oracle.ops.microsoft.fused_products import AutoPad
from refinterp.oracle.ops.microsoft.parts import Part, channels_back, channels_in_front
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.pooling import max_pool
from refinterp.oracle.ops.quantization import dequantize_linear, quantize_linear
from refinterp.oracle.registry import Stored


def _axis(axis: int | None, scale: Tensor) -> int:
    if axis is None and scale.size != 1:
        raise InvalidNode(f"without an axis the scale must be a scalar, but it has the shape {list(scale.shape)}")
    return axis or 0


@vendor("QuantizeLinear", allowance=Part("QuantizeLinear").operator.allowance)
def quantize(
    x: Tensor, y_scale: Tensor, y_zero_point: Typed | None = None, *, axis: int | None = None, ctx: Context
) -> Tensor:
    return quantize_linear(x, y_scale, y_zero_point, axis=_axis(axis, y_scale), ctx=ctx)


@vendor("DequantizeLinear", allowance=Part("DequantizeLinear").operator.allowance, like=1)
def dequantize(x: Stored, x_scale: Typed, x_zero_point: Stored | None = None, *, axis: int | None = None) -> Typed:
    return dequantize_linear(x, x_scale, x_zero_point, axis=_axis(axis, x_scale.data))


@vendor("NhwcMaxPool", allowance=exact)
def nhwc_max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    ctx: Context,
) -> Tensor:
    geometry: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = max_pool(channels_in_front(x, 1), ctx=ctx, ceil_mode=ceil_mode, kernel_shape=kernel_shape, **geometry)[0]
    return channels_back(y, 1)
