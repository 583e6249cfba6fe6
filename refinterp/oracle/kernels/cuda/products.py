"""Shapes the launches of matrix products and convolutions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT64
from refinterp.oracle.kernels.cuda import gemm
from refinterp.oracle.kernels.cuda.buffers import Device, Shape, View
from refinterp.oracle.kernels.cuda.indexing import Table, geometry, layout
from refinterp.oracle.kernels.interface import Window

Axes = list[tuple[int, int]]
"""The length and the stride of each."""

_NO_BIAS = np.array(-0.0)  # adding it changes nothing, not even a zero
_MOST_DEPTHWISE_TAPS = 4096


class _Matrices(NamedTuple):
    view: View
    batches: Axes
    lines: Axes
    terms: Axes

    @property
    def arguments(self) -> list[Any]:
        batches, lines, terms = _layout(self.batches, self.view.start), _layout(self.lines), _layout(self.terms)
        along_terms = abs(terms[-1][1]) == 1 and abs(lines[-1][1]) != 1
        return [self.view.data(), batches, lines, terms, along_terms]


def matmul(device: Device, a: View, b: View, absolute: bool) -> View:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = device.empty((*batch, a.shape[-2], b.shape[-1]))
    a, b = (x.stretched(batch + x.shape[-2:]) for x in (a, b))
    (*a_batches, rows, a_terms), (*b_batches, b_terms, columns) = _axes(a), _axes(b)
    if any(stride for length, stride in b_batches if length > 1):
        left, right = _Matrices(a, a_batches, [rows], [a_terms]), _Matrices(b, b_batches, [columns], [b_terms])
    else:  # one tall product fills its tiles better than many short ones
        left, right = _Matrices(a, [], [*a_batches, rows], [a_terms]), _Matrices(b, [], [columns], [b_terms])
    return _multiply(device, result, left, right, None, absolute)


def conv(device: Device, x: View, w: View, bias: View | None, window: Window, groups: int, absolute: bool) -> View:
    if min(window.kernel + window.strides + window.dilations, default=1) < 1:
        raise InvalidNode("kernel sizes, strides and dilations must be positive")
    result = device.empty((x.shape[0], w.shape[0], *window.output))
    if not result.array.size:
        return result
    x = _padded(device, x, window)
    (images, (_, channel_stride), *_), ((_, filter_stride), *filter_terms) = _axes(x), _axes(w)
    taps = _spaced(window.kernel, window.dilations, x.strides[2:])
    positions = _spaced(window.output, window.strides, x.strides[2:])
    channels, filters = w.shape[1], w.shape[0] // groups
    batches = [images, (groups, channels * channel_stride)]
    patches = _Matrices(x, batches, positions, [(channels, channel_stride), *taps])
    weights = _Matrices(
        w, [(images[0], 0), (groups, filters * filter_stride)], [(filters, filter_stride)], filter_terms
    )
    bias = None if bias is None else bias.stretched(result.shape[:2])
    if channels == 1 and filters < gemm.SHARE and _count(taps) <= _MOST_DEPTHWISE_TAPS:
        return _depthwise(device, result, weights, patches, bias, absolute)
    return _multiply(device, result, weights, patches, bias, absolute)


def _multiply(device: Device, result: View, a: _Matrices, b: _Matrices, bias: View | None, absolute: bool) -> View:
    batches, rows, columns = _count(a.batches), _count(a.lines), _count(b.lines)
    if tiles := batches * -(-rows // gemm.TILE) * -(-columns // gemm.TILE):
        sizes = batches, rows, columns, _count(a.terms)
        arguments = result.data(), *a.arguments, *b.arguments, *_bias(device, bias), *sizes, absolute
        device.launch("gemm", tiles * gemm.THREADS, *arguments, block=gemm.THREADS)
    return result


def _depthwise(device: Device, result: View, w: _Matrices, x: _Matrices, bias: View | None, absolute: bool) -> View:
    x_starts = _layout([*x.batches, (_count(w.lines), 0), *x.lines], x.view.start)
    arguments = (
        *(x.view.data(), x_starts, _offsets(tuple(x.terms), tuple(w.terms))),
        *(w.view.data(), _layout(w.batches + w.lines, w.view.start)),
        *(*_bias(device, bias), _count(x.lines), absolute),
    )
    device.launch("depthwise", result.array.size, result.data(), *arguments)
    return result


def _bias(device: Device, bias: View | None) -> tuple[Any, Table]:
    bias = device.view_of(_NO_BIAS) if bias is None else bias
    return bias.data(FLOAT64), bias.layout()


def _padded(device: Device, x: View, window: Window) -> View:
    """The part of the padded input that starts at the first window and holds every window."""
    spans = zip(window.output, window.strides, window.kernel, window.dilations, strict=True)
    extents = tuple((count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in spans)
    parts = [slice(-before, extent - before) for before, extent in zip(window.before, extents, strict=True)]
    if all(part.start >= 0 and part.stop <= size for part, size in zip(parts, x.shape[2:], strict=True)):
        return x.seen_as(x.array[:, :, *parts])
    result, ones = device.empty(x.shape[:2] + extents), (1,) * len(extents)
    shifted = geometry(Window(ones, ones, ones, window.before, extents), x.shape[2:], x.strides[2:])
    device.launch("pad", result.array.size, result.data(), x.data(), x.layout((0, 1)), shifted, math.prod(extents))
    return result


def _axes(x: View) -> Axes:
    return list(zip(x.shape, x.strides, strict=True))


def _spaced(lengths: Shape, gaps: Shape, strides: Shape) -> Axes:
    axes = zip(lengths, gaps, strides, strict=True)
    return [(length, gap * stride if length > 1 else 0) for length, gap, stride in axes]


def _count(axes: Axes) -> int:
    return math.prod(length for length, _ in axes)


def _layout(axes: Axes, start: int = 0) -> Table:
    return layout([length for length, _ in axes], [stride for _, stride in axes], start)


@lru_cache(maxsize=256)
def _offsets(*operands: Sequence[tuple[int, int]]) -> Table:
    """A row for each element in C order, with its offset in each operand."""
    positions = np.ndindex(*(length for length, _ in operands[0]))
    return tuple(
        tuple(sum(i * stride for i, (_, stride) in zip(position, axes, strict=True)) for axes in operands)
        for position in positions
    )
