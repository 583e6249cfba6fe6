"""Pooling, and MaxUnpool."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, integer_range, is_float, precision
from refinterp.model.limits import require_size
from refinterp.model.values import Data, Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import among, extreme, one_of, open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step, either
from refinterp.oracle.allowances.sums import reduction_bound, sum_bound
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops import windows
from refinterp.oracle.ops.windows import PaddedWindow
from refinterp.oracle.registry import operator

LATE_WINDOW = Reading(
    "AveragePool, MaxPool before opset 22; LpPool",
    "Under `ceil_mode`, is there a window that starts beyond the input? The formula has one, which opset 22 drops.",
    default="it is dropped",
    alternative="it is kept",
)
NEGATIVE_SAME = Reading(
    "AveragePool, MaxPool, LpPool",
    "With a stride longer than the window, the formula for SAME padding can be negative. Does that crop the input?",
    default="no: there is no padding",
    alternative="yes: half of it, rounded towards zero, is cropped in front",
)
VALID_CEILING = Reading(
    "AveragePool, MaxPool, LpPool",
    "Does `ceil_mode` apply under `auto_pad=VALID`? The formula ignores it, and ONNX's shape inference doesn't.",
    default="it doesn't",
    alternative="it does, as with pads of zero",
)
OVERHANG = Reading(
    "AveragePool",
    "With `count_include_pad`, does the divisor count what `ceil_mode` adds beyond the pads?",
    default="no: only the input and its pads count, as in onnxruntime",
    alternative="yes: the divisor is always the kernel's size, as in ONNX's own test",
)
UNPOOLED_INDICES = Reading(
    "MaxUnpool",
    "When `output_shape` is larger than the inferred shape, into which of them do the indices count?",
    default="the inferred shape, which is then padded at its ends, as in ONNX's own test",
    alternative="`output_shape`, as for the MaxPool that is being undone",
)

_GEOMETRY = ("kernel_shape", "auto_pad", "pads", "strides", "dilations", "ceil_mode")


def _window(x: Tensor, ctx: Context, geometry: dict[str, Any], *, drops_late: bool) -> PaddedWindow:
    if geometry["auto_pad"] == "VALID" and geometry.get("ceil_mode") and ctx.takes(VALID_CEILING):
        geometry = geometry | {"auto_pad": "NOTSET", "pads": None}
    window = windows.sliding_window(windows.spatial_shape(x), **geometry)
    starts = zip(x.shape[2:], window.before, window.strides, window.output, strict=True)
    inside = tuple(min(count, (n + before - 1) // stride + 1) for n, before, stride, count in starts)
    if geometry.get("ceil_mode") and inside != window.output and (drops_late or not ctx.takes(LATE_WINDOW)):
        window = replace(window, output=inside)
    if geometry["auto_pad"] in windows.SAME:
        totals = windows.same_padding(x.shape[2:], window.strides, windows.extents(window.kernel, window.dilations))
        cropping = tuple(int((total + (geometry["auto_pad"] == "SAME_LOWER")) / 2) for total in totals)
        if cropping != window.before and ctx.takes(NEGATIVE_SAME):
            window = replace(window, before=cropping)
    require_size((*x.shape[:2], *window.output))
    return window


def _window_of(step: Step) -> PaddedWindow:
    geometry = {name: value for name, value in step.attributes.items() if name in _GEOMETRY}
    return replace(windows.sliding_window(step.inputs[0].shape[2:], **geometry), output=step.outputs[0].shape[2:])


def _counts(window: PaddedWindow, space: Sequence[int], *, with_pads: bool = False) -> Tensor:
    """How many elements each window holds."""
    along = []
    for axis, size in enumerate(space):
        before, dilation = window.before[axis], window.dilations[axis]
        start, stop = (-before, size + window.after[axis]) if with_pads else (0, size)
        origins = np.arange(window.output[axis]) * window.strides[axis] - before
        first, end = (np.clip(-((origins - edge) // dilation), 0, window.kernel[axis]) for edge in (start, stop))
        along.append(end - first)
    return reduce(np.multiply.outer, along)


def _window_size(step: Step) -> int:
    """A pool without a kernel is global."""
    return math.prod(step.attributes.get("kernel_shape") or step.inputs[0].shape[2:])


def _spatial_axes(x: Tensor) -> range:
    return range(2, x.ndim)


def _average_pool_bound(step: Step) -> Bounds:
    """The average of no elements is left open."""
    bound = sum_bound(step.again(np.abs(step.input(0)))[0], step.result, _window_size(step) + 1, step.summing())
    with_pads = bool(step.attributes.get("count_include_pad"))
    counts = _counts(_window_of(step), step.inputs[0].shape[2:], with_pads=with_pads)
    if counts.all():
        return bound
    return replace(bound, limit=np.where(counts, bound.limit, np.inf), plausible=one_of(np.nan, 0.0))


@operator("AveragePool", versions=(1, 7, 10, 11, 19, 22), allowance=Rule("sum", _average_pool_bound))
def average_pool(x: Tensor, *, ctx: Context, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    window = _window(x, ctx, geometry, drops_late=ctx.version >= 22)
    divisor, size = _counts(window, x.shape[2:], with_pads=bool(count_include_pad)), math.prod(window.kernel)
    whole = count_include_pad and (divisor != size).any() and ctx.takes(OVERHANG)
    return k.div(k.pool("sum", x, window), size if whole else divisor)


def _global_average_bound(step: Step) -> Bounds:
    return reduction_bound(step.input(0), _spatial_axes(step.inputs[0]), step, mean=True)


@operator("GlobalAveragePool", versions=(1, 22), allowance=Rule("sum", _global_average_bound))
def global_average_pool(x: Tensor) -> Tensor:
    return k.div(k.reduce("sum", x, _spatial_axes(x)), math.prod(x.shape[2:]))


def _positions(shape: Sequence[int], storage_order: int) -> Tensor:
    """Each element's index. Column-major order applies within one channel's image."""
    if storage_order not in (0, 1):
        raise InvalidNode(f"storage_order can't be {storage_order}")
    flat = np.arange(math.prod(shape), dtype=np.int64)
    if not storage_order:
        return flat.reshape(shape)
    return flat.reshape(*shape[:2], *shape[:1:-1]).transpose(0, 1, *range(len(shape) - 1, 1, -1))


def _open_maxima(step: Step) -> Tensor:
    """The spec doesn't say how NaN ranks, nor what the maximum of no elements is."""
    return np.isnan(step.result) | (_counts(_window_of(step), step.inputs[0].shape[2:]) == 0)


def _lowest(dtype: np.dtype) -> tuple[int, ...]:
    return () if is_float(dtype) else integer_range(dtype)[:1]


def _maximum_bound(step: Step) -> Bounds:
    return open_where(
        _open_maxima(step), among(step.inputs[0], step.output_types[0], 0, *_lowest(step.output_types[0]))
    )


def _objection_to_indices(step: Step, outputs: Sequence[Data]) -> str | None:
    """Where a window's maximum occurs twice, either index is right."""
    x, y, (values, indices) = step.input(0), step.result, outputs
    settled = ~_open_maxima(step)
    if values is not None:
        subnormal = np.abs(y) < np.finfo(np.float32).smallest_normal
        if wrong := np.count_nonzero(settled & (values != y) & ~(subnormal & (values == 0))):
            return f"{wrong} of {y.size} values are not their window's maximum"
    if indices is not None:
        positions = _positions(x.shape, step.attributes["storage_order"])
        settled &= indices != step.outputs[1]
        for _, blocks, pixels in windows.taps(_window_of(step), x.shape[2:]):
            at, source = (..., *blocks), (..., *pixels)
            settled[at] &= (indices[at] != positions[source]) | (x[source] != y[at])
        if wrong := np.count_nonzero(settled):
            return f"{wrong} of {y.size} indices don't point at their window's maximum"
    return None


_maximum = Rule("exact", _maximum_bound, Edge.KINK)
_maximum_with_indices = Rule("exact", _maximum_bound, Edge.ORDER, _objection_to_indices)
_max_pool_rule = either("exact", lambda step: _maximum_with_indices if len(step.outputs) > 1 else _maximum)


@operator("MaxPool", versions=(1, 8, 10, 11, 12, 22), allowance=_max_pool_rule)
def max_pool(x: Tensor, *, ctx: Context, storage_order: int = 0, **geometry: Any) -> tuple[Tensor, ...]:
    window = _window(x, ctx, geometry, drops_late=ctx.version >= 22)
    y = k.pool("max", x, window)
    if not is_float(x.dtype):
        y = np.maximum(y, integer_range(x.dtype)[0]).astype(x.dtype)
    elif not (counts := _counts(window, x.shape[2:])).all():
        y = np.where(counts, y, np.nan)
    if ctx.output_count == 1:
        return (y,)
    positions, indices = _positions(x.shape, storage_order), np.full(y.shape, -1, np.int64)
    for _, blocks, pixels in windows.taps(window, x.shape[2:]):
        at, source = (..., *blocks), (..., *pixels)
        first_maximum = (indices[at] < 0) & ((x[source] == y[at]) | np.isnan(x[source]))
        np.copyto(indices[at], positions[source], where=first_maximum)
    return y, indices


@operator("GlobalMaxPool", versions=(1, 22), allowance=extreme)
def global_max_pool(x: Tensor) -> Tensor:
    return k.reduce("max", x, _spatial_axes(x))


def _lp_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise InvalidNode(f"p must be positive, not {p}")
    return k.power(total(k.power(np.abs(x), p)), 1 / p)


def _lp_bound(step: Step) -> Bounds:
    """The root divides the sum's relative error by p. Powers taken through logarithms add u times the logarithm.

    The powers of small elements underflow, though their root would not.
    """
    y, p, count = step.result, step.attributes["p"], _window_size(step)
    underflow = count * min(precision(step.dtype).smallest_normal, precision(FLOAT32).smallest_normal)
    of_sum = sum_bound(y, y, count, step.summing()).limit / p + y * np.minimum(underflow / y**p, 1)
    return Bound(of_sum + step.unit * y * (8 + 2 * np.abs(np.log(np.where(y > 0, y, 1)))))


@operator("LpPool", versions=(1, 2, 11, 18, 22), allowance=Rule("sum", _lp_bound))
def lp_pool(x: Tensor, *, ctx: Context, p: float, **geometry: Any) -> Tensor:
    if "kernel_shape" not in geometry:
        raise InvalidNode("the attribute 'kernel_shape' has no default")
    window = _window(x, ctx, geometry, drops_late=False)
    return _lp_norm(x, p, lambda powers: k.pool("sum", powers, window))


@operator("GlobalLpPool", versions=(1, 2, 22), allowance=Rule("sum", _lp_bound))
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return _lp_norm(x, p, lambda powers: k.reduce("sum", powers, _spatial_axes(x)))


def _unpool_bound(step: Step) -> Bounds:
    """The spec doesn't say which of two different values for one index is kept."""
    x, indices, *rest = step.input(0), *step.inputs[1:]
    backwards = step.again(np.flip(x), np.flip(indices), *rest)[0]
    return open_where(backwards != step.result, among(step.inputs[0], step.dtype))


@operator("MaxUnpool", versions=(9, 11, 22), allowance=Rule("exact", _unpool_bound))
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    ctx: Context,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    space, rank = windows.spatial_shape(x), x.ndim - 2
    before, after = windows.explicit_pads("NOTSET", pads if output_shape is None else None, rank)
    axes = zip(space, windows.per_axis("strides", strides, rank, 1), kernel_shape, before, after, strict=True)
    inferred = (*x.shape[:2], *((n - 1) * stride + size - b - a for n, stride, size, b, a in axes))
    shape = inferred if output_shape is None else tuple(output_shape.tolist())
    require_size(shape)
    if indices.shape != x.shape or len(shape) != x.ndim or (indices < 0).any():
        raise InvalidNode(f"it needs indices of shape {list(x.shape)}, none negative, and an output of rank {x.ndim}")
    fits = np.less_equal(inferred, shape).all() and (indices < math.prod(inferred)).all()
    counted = inferred if shape != inferred and fits and not ctx.takes(UNPOOLED_INDICES) else shape
    y = np.zeros(shape)
    y[np.unravel_index(indices.ravel(), counted)] = x.ravel()
    return y
