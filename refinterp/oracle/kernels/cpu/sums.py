"""Launches products, convolutions, pools and reductions.

Each sees its input as a batch of matrices whose rows are the terms of a sum. For a convolution, a row is one channel at
one kernel position, and a column is one output position; walks describe that matrix, so it is never built.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refinterp.model.dtypes import FLOAT64
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host, threads
from refinterp.oracle.kernels.cpu.layout import FORMATS, Shape, Walk, broadcast_strides, ceil_div, readable, walk
from refinterp.oracle.kernels.interface import Window

IDENTITIES = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}

_NOTHING = np.empty(0)
_SHARED_PRODUCT = 200_000
_SHARED_FOLD = 32_768
"""The numbers of terms below which a second thread costs more than it saves."""


class Matrices(NamedTuple):
    """The fields are in the order in which kernels take them."""

    batch_size: int
    depth: int
    width: int
    batches: Walk
    rows: Walk
    columns: Walk


@lru_cache(maxsize=1024)
def _matrices(*axes: tuple[Shape, Shape]) -> Matrices:
    """From the shape and strides of the batch, of the rows, and of the columns."""
    count, depth, width = (math.prod(shape) for shape, _ in axes)
    return Matrices(count, depth, width, *(walk(shape, strides) for shape, strides in axes))


def matmul(a: Tensor, b: Tensor, absolute: bool) -> Tensor:
    a, b = readable(a), readable(b)
    batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = _allocate((*batch, a.shape[-2], b.shape[-1]))
    if result.size and a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous:
        a, batch = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), ()  # one tall product packs `b` only once
    right = _matrices(_batch(b, batch), (b.shape[-2:-1], b.strides[-2:-1]), (b.shape[-1:], b.strides[-1:]))
    return _multiply(result, a, batch, b, right, _NOTHING, absolute)


def conv(x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, absolute: bool) -> Tensor:
    result = _allocate((len(x), len(w), *window.output))
    if not result.size:
        return result
    x, channels, batch = _padded(readable(x), window, 0.0), w.shape[1], (len(x), groups)
    taps, positions = _window_strides(x.strides[2:], window)
    patches = _matrices(
        (batch, (x.strides[0], x.strides[1] * channels)),
        ((channels, *window.kernel), (x.strides[1], *taps)),
        (window.output, positions),
    )
    filters = readable(w).reshape(groups, len(w) // groups, patches.depth)
    bias = _NOTHING if bias is None else np.abs(bias) if absolute else np.ascontiguousarray(bias)
    return _multiply(result, filters, batch, x, patches, bias, absolute)


def pool(name: str, x: Tensor, window: Window) -> Tensor:
    result = _allocate(x.shape[:2] + window.output)
    x = _padded(x, window, IDENTITIES[name])
    taps, positions = _window_strides(x.strides[2:], window)
    windows = _matrices((x.shape[:2], x.strides[:2]), (window.kernel, taps), (window.output, positions))
    return _fold(name, result, x, windows)


def reduce(name: str, x: Tensor, axes: Shape) -> Tensor:
    shape, terms = _reduction(x.shape, x.strides, axes)
    return _fold(name, np.empty(shape), x, terms)


@lru_cache(maxsize=1024)
def _reduction(shape: Shape, strides: Shape, axes: Shape) -> tuple[Shape, Matrices]:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return kept, _matrices(((), ()), (reduced, strides), (kept, strides))


def _allocate(shape: Shape) -> Tensor:
    require_size(shape)
    return np.empty(shape)


def _batch(x: Tensor, batch: Shape) -> tuple[Shape, Shape]:
    return batch, broadcast_strides(x.shape[:-2], x.strides[:-2], len(batch))


def _window_strides(strides: Shape, window: Window) -> tuple[Shape, Shape]:
    """The bytes from one kernel position to the next, and from one output position to the next."""
    axes = list(zip(strides, window.kernel, window.dilations, window.output, window.strides, strict=True))
    taps = tuple(step * dilation if size > 1 else 0 for step, size, dilation, _, _ in axes)
    return taps, tuple(step * stride if size > 1 else 0 for step, _, _, size, stride in axes)


def _padded(x: Tensor, window: Window, fill: float) -> Tensor:
    """The part of the padded input that starts at the first window and holds every window."""
    extents, inside, source, padded = _padding(x.shape[2:], window)
    if not padded:
        return x[source]
    require_size(x.shape[:2] + extents)
    result = np.full(x.shape[:2] + extents, fill, x.dtype)
    result[inside] = x[source]
    return result


@lru_cache(maxsize=1024)
def _padding(space: Shape, window: Window) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...], bool]:
    if min(window.kernel + window.strides + window.dilations, default=1) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    extents, inside, source, padded = [], [slice(None)] * 2, [slice(None)] * 2, False
    for size, kernel, stride, dilation, before, output in zip(
        space, window.kernel, window.strides, window.dilations, window.before, window.output, strict=True
    ):
        extent = max(0, (output - 1) * stride + (kernel - 1) * dilation + 1)
        start, skipped = max(before, 0), max(-before, 0)
        length = max(0, min(size - skipped, extent - start))
        extents.append(extent)
        inside.append(slice(start, start + length))
        source.append(slice(skipped, skipped + length))
        padded |= length < extent
    return tuple(extents), tuple(inside), tuple(source), padded


def _multiply(
    result: Tensor, a: Tensor, batch: Shape, b: Tensor, right: Matrices, bias: Tensor, absolute: bool
) -> Tensor:
    if not result.size:
        return result
    height = a.shape[-2]
    if height == 1:  # no row would share a packed block
        factors = np.ascontiguousarray(np.abs(a) if absolute else a, FLOAT64)
        return _fold("absolute_dot" if absolute else "dot", result, b, right, factors, batch, bias)
    tall, wide, deep = _blocks(right.batch_size, height, right.depth, right.width, threads.COUNT)
    tasks = right.batch_size * ceil_div(height, tall) * ceil_div(right.width, wide)
    left: tuple[Tensor | int, ...] = (a, FORMATS[a.dtype], _batch_walk(*_batch(a, batch)), *a.strides[-2:], height)
    threads.launch(
        ("gemm", "multiply"), tasks, result, *left, b, FORMATS[b.dtype], *right,
        bias, bias.size, absolute, tall, wide, deep,
    )  # fmt: skip
    return result


_batch_walk = lru_cache(maxsize=1024)(walk)


@lru_cache(maxsize=1024)
def _blocks(count: int, height: int, depth: int, width: int, workers: int) -> tuple[int, int, int]:
    """The rows and columns of one task, and the terms that it packs at a time, for the earliest finish."""
    tile = host.tile()
    deep = _share(max(depth, 1), ceil_div(max(depth, 1), host.DEPTH), tile.lanes)
    widest = min(host.BLOCK // deep, host.COLUMNS) // tile.columns * tile.columns
    if count * height * depth * width < _SHARED_PRODUCT:
        workers = 1
    fewest = ceil_div(width, widest)

    def duration(block: tuple[int, int]) -> float:
        tall, wide = block
        rounds = ceil_div(count * ceil_div(height, tall) * ceil_div(width, wide), workers)
        return rounds * (tall * wide + 8 * wide + 4 * tall)  # packing an element costs as much as several products

    blocks = [
        (_share(height, down, 2), _share(width, across, tile.columns))
        for down in range(1, workers + 1)
        for across in range(fewest, fewest + workers)
    ]
    return *min(blocks, key=duration), deep


def _share(size: int, parts: int, unit: int) -> int:
    return ceil_div(size, parts * unit) * unit


def _fold(
    name: str, result: Tensor, x: Tensor, terms: Matrices, factors: Tensor = _NOTHING, batch: Shape = (),
    bias: Tensor = _NOTHING,
) -> Tensor:  # fmt: skip
    if not result.size:
        return result
    parts = min(4 * threads.COUNT, ceil_div(result.size * max(terms.depth, 1), _SHARED_FOLD))
    across = max(ceil_div(terms.width, host.COLUMNS), parts // terms.batch_size)
    wide, share = _share(terms.width, across, 32), ceil_div(terms.batch_size, parts)
    tasks = ceil_div(terms.batch_size, share) * ceil_div(terms.width, wide)
    threads.launch(
        ("folds", "fold", name, FORMATS[x.dtype]), tasks, result, x, *terms,
        factors, _batch_walk(*_batch(factors, batch)), bias, bias.size, share, wide,
    )  # fmt: skip
    return result
