"""Launches products, convolutions, pools and reductions.

Each sees its input as a batch of matrices whose rows are the terms of a sum. For a convolution, a row is one channel at
one kernel position, and a column is one output position; walks describe that matrix, so it is never built.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT64
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host, threads
from refinterp.oracle.kernels.cpu.layout import (
    FORMATS,
    Axes,
    Shape,
    broadcast_strides,
    ceil_div,
    readable,
    walk,
)
from refinterp.oracle.kernels.cpu.memory import aligned_empty
from refinterp.oracle.kernels.cpu.padding import padded, window_axes
from refinterp.oracle.kernels.cpu.programs import Launch
from refinterp.oracle.kernels.cpu.threads import Job
from refinterp.oracle.kernels.interface import Window

_NOTHING, _NO_PROGRAM = np.empty(0), np.zeros(1, np.int64)
_SHARED_PRODUCT = 200_000
_SHARED_FOLD = 32_768
"""The numbers of terms below which a second thread costs more than it saves."""


Sequel: TypeAlias = Callable[[Tensor], Launch]
"""Given the room for a product's result, the program to run on that."""


class _Tiled(Job):
    """A packed product. Its result has rows of `width`, of which a task computes parts of `wide`."""

    width: int
    wide: int


class Matrices(NamedTuple):
    dtype: np.dtype
    batch: Axes
    rows: Axes
    columns: Axes

    @classmethod
    def of(cls, dtype: np.dtype, axes: Axes, batch: Shape) -> "Matrices":
        """The last two axes of an array, with the others broadcast to `batch`."""
        shape, strides = axes
        leading = broadcast_strides(shape[:-2], strides[:-2], len(batch))
        return cls(dtype, (batch, leading), (shape[-2:-1], strides[-2:-1]), (shape[-1:], strides[-1:]))

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape, _ in (self.batch, self.rows, self.columns)]

    @property
    def arguments(self) -> list[Tensor | int]:
        return [*self.sizes, walk(*self.batch), walk(*self.rows), walk(*self.columns)]


def matmul(a: Tensor, b: Tensor, absolute: bool, sequel: Sequel | None = None) -> Tensor:
    a, b = _left_operand(a, absolute), readable(b)
    shape, job = _plan_matmul(a.dtype, (a.shape, a.strides), b.dtype, (b.shape, b.strides), absolute, threads.COUNT)
    return _run(job, shape, b, a, _NOTHING, sequel)


@lru_cache(maxsize=1024)
def _plan_matmul(
    a_type: np.dtype, a: Axes, b_type: np.dtype, b: Axes, absolute: bool, workers: int
) -> tuple[Shape, Job]:
    batch = np.broadcast_shapes(a[0][:-2], b[0][:-2])
    shape = (*batch, a[0][-2], b[0][-1])
    rank, height, pitch, *_ = walk(a[0][:-1], a[1][:-1]).tolist()
    if rank == 1 and len(b[0]) == 2:  # one tall product packs `b` only once
        a, batch = ((height, a[0][-1]), (pitch, a[1][-1])), ()
    return shape, _product(Matrices.of(a_type, a, batch), Matrices.of(b_type, b, batch), 0, absolute, workers)


def conv(
    x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, absolute: bool, sequel: Sequel | None = None
) -> Tensor:
    x = padded(readable(x), window, 0.0)
    filters = _left_operand(w.reshape(groups, len(w) // groups, math.prod(w.shape[1:])), absolute)
    bias = _NOTHING if bias is None else np.abs(bias) if absolute else np.ascontiguousarray(bias)
    layouts = x.dtype, (x.shape, x.strides), filters.dtype, (filters.shape, filters.strides)
    job = _plan_conv(*layouts, window, bias.size, absolute, threads.COUNT)
    return _run(job, (len(x), len(w), *window.output), x, filters, bias, sequel)


@lru_cache(maxsize=1024)
def _plan_conv(
    x_type: np.dtype, x: Axes, w_type: np.dtype, w: Axes, window: Window, biases: int, absolute: bool, workers: int
) -> Job:
    (shape, strides), groups = x, w[0][0]
    batch, channels = (shape[0], groups), shape[1] // groups
    (kernel, taps), positions = window_axes(strides[2:], window)
    terms = (channels, *kernel), (strides[1], *taps)
    patches = Matrices(x_type, (batch, (strides[0], strides[1] * channels)), terms, positions)
    return _product(Matrices.of(w_type, w, batch), patches, biases, absolute, workers)


def pool(name: str, x: Tensor, window: Window) -> Tensor:
    x = padded(x, window, 0.0 if name == "sum" else -math.inf)
    windows = Matrices(x.dtype, (x.shape[:2], x.strides[:2]), *window_axes(x.strides[2:], window))
    return _run(_fold(name, windows, threads.COUNT), x.shape[:2] + window.output, x)


def reduce(name: str, x: Tensor, axes: Shape) -> Tensor:
    kept, job = _plan_reduction(name, x.dtype, (x.shape, x.strides), axes, threads.COUNT)
    return _run(job, kept, x)


@lru_cache(maxsize=1024)
def _plan_reduction(name: str, dtype: np.dtype, x: Axes, axes: Shape, workers: int) -> tuple[Shape, Job]:
    shape, strides = x
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    reduced = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return kept, _fold(name, Matrices(dtype, ((), ()), (reduced, strides), (kept, strides)), workers)


def _run(
    job: Job,
    shape: Shape,
    terms: Tensor,
    factors: Tensor = _NOTHING,
    bias: Tensor = _NOTHING,
    sequel: Sequel | None = None,
) -> Tensor:
    if math.prod(shape) > max(terms.size, factors.size):  # else it is no larger than what exists already
        require_size(shape)
    result = aligned_empty(shape)
    launch = sequel(result) if sequel else None
    if not isinstance(job, _Tiled):
        job(result, factors, terms, bias)
    elif launch and launch.plan.can_follow(job.width, job.wide):
        job(result, factors, terms, bias, launch.plan.words, launch.arrays)
        return result
    else:
        job(result, factors, terms, bias, _NO_PROGRAM, _NOTHING)
    if launch:
        launch.run()
    return result


def _left_operand(a: Tensor, absolute: bool) -> Tensor:
    """A single row goes to a fold, which needs it in float64."""
    return np.ascontiguousarray(np.abs(a) if absolute else a, FLOAT64) if a.shape[-2] == 1 else readable(a)


@lru_cache(maxsize=1024)
def _product(left: Matrices, right: Matrices, biases: int, absolute: bool, workers: int) -> Job:
    (count, depth, width), ((height,), (pitch,)), (_, (step,)) = right.sizes, left.rows, left.columns
    if height == 1:  # no row would share a packed block
        return _fold("absolute_dot" if absolute else "dot", right, workers, left.batch, biases)
    tall, wide, deep = _blocks(count, max(height, 1), max(depth, 1), max(width, 1), workers)
    work = count * (height * width + depth * (height + width + height * width // 16))  # storing, packing, multiplying
    job = _Tiled(
        ("gemm", "multiply"), count * ceil_div(height, tall) * ceil_div(width, wide),
        FORMATS[left.dtype], walk(*left.batch), pitch, step, height, FORMATS[right.dtype], *right.arguments,
        biases, absolute, tall, wide, deep, work=work,
    )  # fmt: skip
    job.width, job.wide = width, wide
    return job


def _blocks(count: int, height: int, depth: int, width: int, workers: int) -> tuple[int, int, int]:
    """The rows and columns of one task, and the terms that it packs at a time, for the earliest finish."""
    tile = host.tile()
    deep = _share(depth, ceil_div(depth, host.DEPTH), tile.lanes)
    widest = min(host.BLOCK // deep, host.COLUMNS) // tile.columns * tile.columns
    if count * height * depth * width < _SHARED_PRODUCT:
        workers = 1
    fewest = ceil_div(width, widest)
    layers = ceil_div(height, host.RESTING // widest & -2) if deep < depth else 1

    def duration(block: tuple[int, int]) -> float:
        tall, wide = block
        rounds = ceil_div(count * ceil_div(height, tall) * ceil_div(width, wide), workers)
        return rounds * (tall * wide + 8 * wide + 4 * tall)  # packing an element costs as much as several products

    blocks = [
        (_share(height, down, 2), _share(width, across, tile.columns))
        for down in range(layers, layers + workers)
        for across in range(fewest, fewest + workers)
    ]
    return *min(blocks, key=duration), deep


def _share(size: int, parts: int, unit: int) -> int:
    return ceil_div(size, parts * unit) * unit


@lru_cache(maxsize=1024)
def _fold(name: str, terms: Matrices, workers: int, factors: Axes = ((), ()), biases: int = 0) -> Job:
    count, depth, width = (max(size, 1) for size in terms.sizes)
    parts = min(4 * workers, ceil_div(count * depth * width, _SHARED_FOLD))
    wide, share = _share(width, max(ceil_div(width, host.COLUMNS), parts // count), 32), ceil_div(count, parts)
    tasks = ceil_div(terms.sizes[0], share) * ceil_div(terms.sizes[2], wide)
    return Job(
        ("folds", "fold", name, FORMATS[terms.dtype]), tasks, *terms.arguments, walk(*factors), biases, share, wide,
        work=count * depth * width,
    )  # fmt: skip
