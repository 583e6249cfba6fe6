"""Turns sliding windows into plain strides, by padding the input where a window would leave it."""

from functools import lru_cache

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu.layout import Axes, Shape
from refinterp.oracle.kernels.interface import Window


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
    require_size(x.shape[:2] + extents)
    result = np.full(x.shape[:2] + extents, fill, x.dtype)
    result[inside] = x[source]
    return result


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
