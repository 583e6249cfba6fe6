"""Pooling over regions of interest."""

import math
from functools import reduce

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT32, is_representable, precision, round_to
from refinterp.model.limits import require_size, require_table
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bounds, Edge, Rule, Step
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops import interpolation
from refinterp.oracle.ops.interpolation import UNPROBED, Probe, Taps
from refinterp.oracle.registry import operator

MAXIMUM_OF_SAMPLES = Reading(
    "RoiAlign",
    "What does `max` take the maximum of? The text and ONNX's own test differ.",
    default="the weighted corners of every sample, as in the test",
    alternative="the interpolated samples, as in the text",
)


def _image(x: Tensor, index: float) -> Tensor:
    if x.ndim != 4 or not 0 <= index < len(x):
        raise InvalidNode(f"input {list(x.shape)} has no image {index:g}")
    return x[int(index)]


def _sample_taps(ends: Tensor, size: int, bins: int, ratio: int, axis: int, dtype: np.dtype, probe: Probe) -> Taps:
    """Taps for the [bin, sample] points between two ends. Samples over a pixel away from the image are zero."""
    start, length = ends[0], ends[1] - ends[0]
    slack = 4 * precision(dtype).unit * (np.abs(ends).max() + 1)
    is_exact = is_representable(np.array([*ends, length]), dtype).all()
    count = ratio or max(math.ceil(probe.moved(axis + 2, length, 0 if is_exact else slack) / bins), 0)
    require_table((bins, count))
    at = start + (np.arange(bins * count).reshape(bins, count) + 0.5) * length / (bins * max(count, 1))
    at = probe.moved(axis, at, slack)
    indices, weights = interpolation.taps_around(np.clip(at, 0, size - 1), "linear")
    return Taps(np.where((at < -1) | (at > size), -1, np.minimum(indices, size - 1)), weights)


def _roi_align_bound(step: Step) -> Bounds:
    rois, (height, width) = step.input(1), step.result.shape[2:]
    bins = np.abs(rois[:, 2:] - rois[:, :2]) * abs(step.attributes["spatial_scale"]) / (width, height)
    samples = step.attributes["sampling_ratio"] ** 2 or int(np.ceil(bins).prod(axis=1).max(initial=1))
    axes = range(2 if step.attributes["sampling_ratio"] else 4)  # 2 and 3 stand for the adaptive counts of samples
    return interpolation.interpolation_bound(step, axes, 4 * samples + 3)


@operator("RoiAlign", versions=(10, 16, 22), allowance=Rule("interpolation", _roi_align_bound))
@work.metered()
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    ctx: Context,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
    probe: Probe = UNPROBED,
) -> Tensor:
    """What the spec leaves to the Mask R-CNN paper follows that paper's code."""
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise InvalidNode(f"there is no mode {mode!r} with the transformation {coordinate_transformation_mode!r}")
    if rois.shape != (*batch_indices.shape, 4) or rois.ndim != 2 or sampling_ratio < 0:
        raise InvalidNode("it needs rois of shape [n, 4], n batch indices, and a sampling_ratio that is not negative")
    shape = (len(rois), x.shape[1], output_height, output_width)
    require_size(shape)
    work.require_work(4 * (work.PYTHON_STEP * len(rois) + work.NUMPY_ELEMENT * math.prod(shape) * sampling_ratio**2))
    y, corners = np.zeros(shape), rois.reshape(-1, 2, 2)[:, :, ::-1] * spatial_scale  # [roi, start or end, y or x]
    if coordinate_transformation_mode == "half_pixel":
        corners -= 0.5
    else:
        corners[:, 1] = np.maximum(corners[:, 1], corners[:, 0] + 1)
    for roi, index in enumerate(batch_indices.tolist()):
        image = _image(x, index)
        rows, columns = (
            _sample_taps(corners[roi, :, axis], size, bins, sampling_ratio, axis, ctx.input_types[0] or FLOAT32, probe)
            for axis, (size, bins) in enumerate(zip(x.shape[2:], shape[2:], strict=True))
        )
        require_table(grid := (len(image), rows.weights[0].size, columns.weights[0].size))
        work.spend(4 * (work.PYTHON_STEP + work.NUMPY_ELEMENT * math.prod(grid)))
        if count := rows.weights.shape[-1] * columns.weights.shape[-1]:
            terms = interpolation.terms(image, [Taps(*(part[..., None, None] for part in rows)), columns])
            by_corner = mode == "max" and not ctx.takes(MAXIMUM_OF_SAMPLES)
            samples = reduce(k.maximum if by_corner else k.add, terms)
            pooled = k.reduce("sum" if mode == "avg" else "max", samples, (2, 4), keepdims=False)
            y[roi] = k.div(pooled, count) if mode == "avg" else pooled
    return y


def _bins(first: int, last: int, size: int, count: int, axis: int, dtype: np.dtype, probe: Probe) -> list[slice]:
    """Both ends belong to the region. Bins are widened to whole pixels, so they may overlap."""
    length = max(last - first + 1, 1)
    edges = np.arange(count + 1) * float(length) / count
    if not is_representable(np.asarray(length / count), dtype):
        edges = probe.moved(axis, edges, 3 * precision(dtype).unit * edges)
    starts, stops = (np.clip(first + ends, 0, size).astype(int) for ends in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True)]


_max_roi_pool_rule = Rule("exact", lambda step: interpolation.selection_bound(step, (0, 1)), Edge.JUMP)


@operator("MaxRoiPool", versions=(1, 22), allowance=_max_roi_pool_rule)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, ctx: Context, pooled_shape: list[int], spatial_scale: float, probe: Probe = UNPROBED
) -> Tensor:
    """The spec gives no formula. This is Fast R-CNN's: corners round half away from zero, and an empty bin is zero."""
    if rois.ndim != 2 or rois.shape[1] != 5 or len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise InvalidNode("it needs rois of shape [n, 5], and a pooled_shape of two positive numbers")
    shape, dtype = (len(rois), x.shape[1], *pooled_shape), ctx.input_types[0] or FLOAT32
    require_size(shape)
    work.spend(len(rois) * (work.PYTHON_STEP // 4 * math.prod(pooled_shape) + work.VISIT * math.prod(x.shape[1:])))
    y, scaled = np.zeros(shape), widen(round_to(rois[:, 1:] * spatial_scale, dtype))
    for roi, corners in enumerate(np.trunc(scaled + np.copysign(0.5, scaled))):
        image, (left, top, right, bottom) = _image(x, rois[roi, 0]), map(int, corners)
        columns = _bins(left, right, x.shape[3], pooled_shape[1], 1, dtype, probe)
        for row, vertical in enumerate(_bins(top, bottom, x.shape[2], pooled_shape[0], 0, dtype, probe)):
            for column, horizontal in enumerate(columns):
                if (cell := image[:, vertical, horizontal]).size:
                    y[roi, :, row, column] = cell.max(axis=(1, 2))
    return y
