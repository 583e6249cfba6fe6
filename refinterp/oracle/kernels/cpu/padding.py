"""Turns sliding windows into plain strides, by padding the input where a window would leave it."""

import math
from functools import lru_cache

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu.layout import FORMATS, Axes, Shape, ceil_div, walk
from refinterp.oracle.kernels.cpu.memory import aligned_empty
from refinterp.oracle.kernels.cpu.threads import Job
from refinterp.oracle.kernels.interface import Window

_SMALL, _SHORT = 16384, 4
"""NumPy copies so many elements in the time of a launch. With shorter rows, tables of them would outgrow the input."""


def window_axes(strides: Shape, window: Window) -> tuple[Axes, Axes]:
    """The kernel positions and the output positions, in a padded input whose spatial axes have `strides`."""

    def spaced(sizes: Shape, gaps: Shape) -> Axes:
        axes = zip(strides, sizes, gaps, strict=True)
        return sizes, tuple(stride * gap if size > 1 else 0 for stride, size, gap in axes)

    return spaced(window.kernel, window.dilations), spaced(window.output, window.strides)


def padded(x: Tensor, window: Window, fill: float) -> Tensor:
    """The part of the padded input that starts at the first window and holds every window."""
    extents, inside, source, overhangs = _padding(x.shape[2:], window)
    if not overhangs:
        return x[source]
    require_size(shape := x.shape[:2] + extents)
    x = x[source]
    if x.size <= _SMALL or x.shape[-1] < _SHORT:
        result = np.full(shape, fill, x.dtype)
        result[inside] = x
    else:
        result = aligned_empty(shape)
        _plan(x.dtype, (x.shape, x.strides), extents, tuple(part.start for part in inside[2:]), fill)(result, x)
    return result


@lru_cache(maxsize=256)
def _plan(dtype: np.dtype, x: Axes, extents: Shape, starts: Shape, fill: float) -> Job:
    """Tables give for each row of a plane its place in the result, and its offset in the input."""
    (shape, strides), size = x, math.prod(extents)
    places, offsets = np.zeros((2, 1), np.int64)
    for length, stride, extent, start in zip(shape[2:-1], strides[2:], extents, starts, strict=False):
        places = np.add.outer(places * extent, start + np.arange(length)).ravel()
        offsets = np.add.outer(offsets, stride * np.arange(length)).ravel()
    count, share = shape[0] * shape[1], ceil_div(_SMALL, size)
    return Job(
        ("borders", "pad"), ceil_div(count, share), FORMATS[dtype], count, share, size, walk(shape[:2], strides[:2]),
        places * extents[-1] + starts[-1], offsets, len(offsets), strides[-1], shape[-1], np.array(fill),
        work=count * size,
    )  # fmt: skip


@lru_cache(maxsize=1024)
def _padding(space: Shape, window: Window) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...], bool]:
    if min(window.kernel + window.strides + window.dilations, default=1) < 1:
        raise InvalidNode("kernel sizes, strides and dilations must be positive")
    extents, inside, source, overhangs = [], [slice(None)] * 2, [slice(None)] * 2, False
    for size, kernel, stride, dilation, before, output in zip(
        space, window.kernel, window.strides, window.dilations, window.before, window.output, strict=True
    ):
        extent = max(0, (output - 1) * stride + (kernel - 1) * dilation + 1)
        start, skipped = max(before, 0), max(-before, 0)
        length = max(0, min(size - skipped, extent - start))
        extents.append(extent)
        inside.append(slice(start, start + length))
        source.append(slice(skipped, skipped + length))
        overhangs |= length < extent
    return tuple(extents), tuple(inside), tuple(source), overhangs
