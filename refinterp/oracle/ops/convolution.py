"""Convolution and its transposes.

Each takes a keyword `absolute` beyond its attributes, with which its allowance asks for the sums of |terms|.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import is_half
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import working_precision
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import product_bound, sum_bound, sum_of_products, sum_of_terms
from refinterp.oracle.allowances.techniques import HALF_TRANSFORMS, LARGE_TILES, TRANSFORMS
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.kernels.interface import Window
from refinterp.oracle.ops import windows
from refinterp.oracle.registry import Stored, operator

LEGACY_SPLIT = Reading(
    "ConvTranspose-1",
    "Which end loses the odd element when `output_shape` is given? The equations contradict the text of `auto_pad`.",
    default="as its equations say",
    alternative="as `auto_pad` and every later version say",
)
NEGATIVE_PADDING = Reading(
    "ConvTranspose",
    "Where do the extra elements go when `output_shape` or `auto_pad` asks for more than the kernel reaches?",
    default="at the end",
    alternative="at both ends, as negative pads from the equations",
)


def kernel_of(w: Tensor, kernel_shape: Sequence[int] | None) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidNode(f"kernel_shape {list(kernel_shape)} doesn't match weights {list(w.shape)}")
    return windows.spatial_shape(w)


def terms_per_filter(step: Step) -> int:
    return math.prod(step.inputs[1].shape[1:]) + 1


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != y.shape[1:2]:
        raise InvalidNode(f"bias {list(bias.shape)} doesn't fit {y.shape[1]} output channels")
    return k.add(y, bias.reshape(-1, *[1] * (y.ndim - 2)))


_TILE_REACH = 7
"""Winograd's largest usual tile has 8 elements a side, so an output can feel an input this far beyond its window."""
_WINOGRAD, _LARGE_TILES, _HALF_WINOGRAD, _FFT = 60.0, 4000.0, 6.0, 8.0
"""Their noise, in units of u times `_transform_scale`. Half floats are used with small tiles only. With evenly spaced
points, MNN's tile of 6 by 6 outputs has an RMS error of 3 in its first corner and 1,600 in its last."""


def _transform_scale(step: Step, energy: Tensor) -> Tensor:
    """The size that each output would have if its whole window held values whose square is `energy`."""
    weights = np.square(widen(step.inputs[1]))
    return np.sqrt(step.again(energy, weights)[0])


def _nearby(energy: Tensor) -> Tensor:
    """The largest value within a tile's reach of each element."""
    space = energy.shape[2:]
    for axis in range(len(space)):
        kernel = [2 * _TILE_REACH + 1 if other == axis else 1 for other in range(len(space))]
        energy = k.pool("max", energy, windows.sliding_window(space, kernel, auto_pad="SAME_UPPER"))
    return energy


def _conv_bound(step: Step) -> Bounds:
    """Winograd's transform mixes a whole tile, and an FFT the whole image, so their errors reach into black borders."""
    bound = product_bound(step, terms_per_filter(step))
    is_spatial = math.prod(step.inputs[1].shape[2:]) > 1 and step.result.size
    has_large_tiles = is_spatial and step.uses(LARGE_TILES)
    if not is_spatial or not (has_large_tiles or step.uses(TRANSFORMS)):
        return bound
    energy, wide = np.square(step.input(0)), working_precision(step).unit
    whole = np.broadcast_to(energy.mean(tuple(range(2, energy.ndim)), keepdims=True), energy.shape)
    of_halves = step.unit * _HALF_WINOGRAD if is_half(step.dtype) and step.uses(HALF_TRANSFORMS) else 0.0
    of_tiles = _LARGE_TILES if has_large_tiles else _WINOGRAD
    noise = _transform_scale(step, _nearby(energy)) * (wide * of_tiles + of_halves)
    noise += _transform_scale(step, whole) * (wide * _FFT)
    return bound.plus(Bound(8 * noise, noise, 0.0))


@operator("Conv", versions=(1, 11, 22), allowance=Rule("sum", _conv_bound, products=terms_per_filter))
def conv(
    x: Stored,
    w: Stored,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    absolute: bool = False,
    **geometry: Any,
) -> Tensor:
    window = windows.sliding_window(windows.spatial_shape(x), kernel_of(w, kernel_shape), **geometry)
    require_size((len(x), len(w), *window.output))
    return k.conv(x, w, bias, window, group, absolute=absolute)


def _overlap_add(columns: Tensor, window: Window, space: Sequence[int]) -> Tensor:
    """Adds [N, C, *kernel, *windows] into [N, C, *space]."""
    require_size((*columns.shape[:2], *space))
    image = np.zeros((*columns.shape[:2], *space), columns.dtype)
    for tap, blocks, pixels in windows.taps(window, space):
        image[:, :, *pixels] = k.add(image[:, :, *pixels], columns[:, :, *tap, *blocks])
    return image


def _generated_pads(totals: Sequence[int], auto_pad: str, shape_given: bool, ctx: Context) -> tuple[int, ...]:
    """What ConvTranspose crops in front, given what it crops in all."""
    odd_one_last = auto_pad == "SAME_UPPER"
    if ctx.version == 1 and shape_given and any(total % 2 for total in totals) and not ctx.takes(LEGACY_SPLIT):
        odd_one_last = not odd_one_last
    before = windows.leading_share(totals, odd_one_last=odd_one_last)
    if min(before) < 0 and not ctx.takes(NEGATIVE_PADDING):
        return tuple(max(0, pad) for pad in before)
    return before


def _terms_per_transposed_output(step: Step) -> int:
    """Along an axis, only taps that are a multiple of the stride apart meet in one output."""
    channels, _, *kernel = step.inputs[1].shape
    strides, dilations = (step.attributes.get(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    meeting = (math.ceil(n * math.gcd(s, d) / s) for n, s, d in zip(kernel, strides, dilations, strict=True))
    return channels // step.attributes["group"] * math.prod(meeting) + 1


@operator("ConvTranspose", versions=(1, 11, 22), allowance=sum_of_products(_terms_per_transposed_output))
def conv_transpose(
    x: Tensor,
    w: Stored,
    bias: Tensor | None = None,
    *,
    ctx: Context,
    auto_pad: str,
    group: int,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    absolute: bool = False,
) -> Tensor:
    """Each input element adds a copy of its filters to the output, which the pads then crop."""
    space, kernel, rank = windows.spatial_shape(x), kernel_of(w, kernel_shape), x.ndim - 2
    if x.ndim != w.ndim or x.shape[1] != len(w) or group < 1 or len(w) % group:
        raise InvalidNode(f"input {list(x.shape)} and weights {list(w.shape)} don't fit in {group} group(s)")
    strides = windows.per_axis("strides", strides, rank, 1)
    dilations = windows.per_axis("dilations", dilations, rank, 1)
    spans, extra = windows.extents(kernel, dilations), windows.per_axis("output_padding", output_padding, rank, 0)
    full = [s * (n - 1) + span + more for s, n, span, more in zip(strides, space, spans, extra, strict=True)]
    before, after = windows.explicit_pads(auto_pad, pads, rank)
    if output_shape and len(output_shape) == x.ndim:  # early exporters list the batch and the channels too
        output_shape = output_shape[2:]
    if output_shape or auto_pad in windows.SAME:
        scaled = [n * s for n, s in zip(space, strides, strict=True)]
        output = windows.per_axis("output_shape", output_shape or scaled, rank, 0)
        before = _generated_pads([f - n for f, n in zip(full, output, strict=True)], auto_pad, bool(output_shape), ctx)
    else:
        output = tuple(f - b - a for f, b, a in zip(full, before, after, strict=True))

    shape = (len(x), w.shape[1] * group, *kernel, *space)
    require_size(shape)
    filters = w.reshape(group, len(w) // group, math.prod(w.shape[1:])).swapaxes(1, 2)
    columns = k.matmul(filters, x.reshape(len(x), group, len(w) // group, math.prod(space)), absolute=absolute)
    y = _overlap_add(columns.reshape(shape), Window(kernel, strides, dilations, before, space), output)
    return add_bias(y, np.abs(bias) if absolute and bias is not None else bias)


@operator("Col2Im", versions=(18,), allowance=sum_of_terms(lambda step: int(step.inputs[2].prod())))
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    if columns.dtype == object:
        raise InvalidNode("strings can't be added up")
    window = windows.sliding_window(image_shape.tolist(), block_shape.tolist(), **geometry)
    block, blocks = math.prod(window.kernel), math.prod(window.output)
    if columns.ndim != 3 or columns.shape[1] % block or columns.shape[2] != blocks:
        raise InvalidNode(f"input {list(columns.shape)} doesn't hold {blocks} blocks of {block} elements")
    columns = columns.reshape(len(columns), columns.shape[1] // block, *window.kernel, *window.output)
    return _overlap_add(columns, window, image_shape.tolist())


def _causal_conv_bound(step: Step) -> Bounds:
    z = step.again(*step.inputs, activation="none")[0]
    magnitude = step.again(*step.inputs, activation="none", absolute=True)[0]
    bound = sum_bound(magnitude, z, terms_per_filter(step), step.summing())
    if step.attributes["activation"] == "none":
        return bound
    # SiLU's slope is at most 1.1, and the sigmoid that multiplies z is good to a few u in absolute terms.
    return Bound(1.1 * bound.limit + 8 * step.unit * np.abs(z))


@operator(
    "CausalConvWithState", versions=(27, 29), allowance=Rule("sum", _causal_conv_bound, products=terms_per_filter)
)
def causal_conv_with_state(
    x: Tensor,
    w: Stored,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
    absolute: bool = False,
) -> tuple[Tensor, Tensor]:
    if activation not in ("none", "silu", "swish"):
        raise InvalidNode(f"activation can't be {activation!r}")
    batch, channels, length = x.shape
    state_shape = (batch, channels, (w.shape[2] - 1) * dilation)
    require_size(state_shape)
    if w.shape[:2] != (channels, 1) or (past is not None and past.shape != state_shape):
        raise InvalidNode(f"input {list(x.shape)} needs weights [{channels}, 1, k] and a state {list(state_shape)}")
    history = np.concatenate([np.zeros(state_shape) if past is None else past, x], axis=2)
    z = conv(history, w, bias, group=channels, dilations=[dilation], absolute=absolute)
    return z if activation == "none" else k.mul(z, k.sigmoid(z)), history[:, :, length:]
