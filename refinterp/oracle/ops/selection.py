"""Operators that keep, mark or reorder elements by their position or value."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import is_float
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import discrete, exact, ranked
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.constants import zero_of
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.registry import Stored, operator


@operator("Trilu", versions=(14,), allowance=exact)
def trilu(x: Stored, k: Tensor | None = None, *, upper: int) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonal, edge = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else k.item()
    return np.where(diagonal >= edge if upper else diagonal <= edge, x, zero_of(x.dtype))


@operator("ReverseSequence", versions=(10, 28), allowance=exact)
def reverse_sequence(x: Stored, sequence_lens: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidNode("one of batch_axis and time_axis must be 0, and the other 1")
    steps, batch = x.shape[time_axis], x.shape[batch_axis]
    if sequence_lens.shape != (batch,) or np.any((sequence_lens < 0) | (sequence_lens > steps)):
        raise InvalidNode(f"sequence_lens must be {batch} lengths from 0 to {steps}")
    time = np.arange(steps)[:, None]
    source = np.where(time < sequence_lens, sequence_lens - 1 - time, time)
    return x.swapaxes(0, time_axis)[source, np.arange(batch)].swapaxes(0, time_axis)


@operator("OneHot", versions=(9, 11, 28), allowance=discrete)
def one_hot(indices: Tensor, depth: Tensor, values: Stored, *, axis: int, ctx: Context) -> Tensor:
    classes, indices = int(depth.item()), np.trunc(indices) if is_float(indices.dtype) else indices
    if classes < 0 or values.shape != (2,):
        raise InvalidNode("depth must not be negative, and values must be [off_value, on_value]")
    require_size((*indices.shape, classes))
    hot = indices[..., None] == np.arange(classes)
    if ctx.version >= 11:
        hot |= indices[..., None] == np.arange(-classes, 0)
    return values[np.moveaxis(hot, -1, axis).astype(np.uint8)]


@operator("Compress", versions=(9, 11, 28), allowance=exact)
def compress(x: Stored, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require_within(np.flatnonzero(condition), x.size if axis is None else x.shape[normalize_axis_index(axis, x.ndim)])
    return np.compress(condition, x, axis)


@operator("NonZero", versions=(9, 13), allowance=discrete)
def non_zero(x: Tensor) -> Tensor:
    return np.argwhere(x != zero_of(x.dtype)).T.astype(np.int64)


DISTINCT_NAN = Reading(
    "Unique", "Are two NaNs the same value?", default="yes, as in NumPy", alternative="no: each one is kept"
)


@operator("Unique", versions=(11, 28), allowance=ranked)
def unique(x: Tensor, *, sorted: int, axis: int | None = None, ctx: Context) -> tuple[Tensor, ...]:
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    several_nans = is_float(x.dtype) and np.count_nonzero(np.isnan(x)) > 1
    ranks = np.unique(x.ravel(), return_inverse=True, equal_nan=not (several_nans and ctx.takes(DISTINCT_NAN)))[1]
    # Slices are compared by their elements' ranks, which works for strings too.
    slices, along = ranks.reshape(x.shape), None if x.ndim == 1 else axis
    _, first, inverse, counts = np.unique(slices, True, True, True, along)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), *(part.ravel().astype(np.int64) for part in (first, inverse, counts))
