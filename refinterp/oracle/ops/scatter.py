"""Writing elements by index."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import is_float
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import among, open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, exact
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.kernels.interface import Reduction
from refinterp.oracle.ops.gather import element_coordinates, require_within
from refinterp.oracle.ops.slicing import in_one_type
from refinterp.oracle.registry import Stored, operator

_REDUCTIONS: dict[str, Reduction] = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _scatter_bound(step: Step) -> Bounds:
    data, indices, updates = step.inputs
    reduction = step.attributes.get("reduction", "none")
    if reduction != "none" and not is_float(step.output_types[0]):
        return ()
    [hits] = step.again(np.zeros(data.shape, np.int64), indices, np.ones(updates.shape, np.int64), reduction="add")
    if reduction == "none":  # the spec forbids two updates of one element, and so gives them no result
        return open_where(hits > 1, lambda got: np.isin(got, widen(updates)) | (got != got))
    if reduction in ("max", "min"):  # the spec does not say how NaN ranks
        return open_where(np.isnan(step.result) & (hits > 0), among(np.append(data, updates), step.dtype))
    if reduction == "mul":
        limit = 2 * step.unit * hits * np.abs(step.result)
    else:
        [magnitude] = step.again(np.abs(step.input(0)), indices, np.abs(step.input(2)))
        worst_case = (hits + 3) * step.unit * magnitude
        limit = np.minimum(
            sum_bound(magnitude, step.result, int(hits.max(initial=0)) + 1, step.summing()).limit, worst_case
        )
    return Bound(np.where(hits > 0, limit, 0.0))


_scattered = Rule("exact, or sum with a reduction", _scatter_bound)


def _combine(groups: Tensor, reduction: str) -> Tensor:
    """Reduce along axis 1."""
    if reduction != "mean":
        return k.reduce(_REDUCTIONS[reduction], groups, 1, keepdims=False)
    if is_float(groups.dtype):
        return k.div(_combine(groups, "add"), float(groups.shape[1]))
    return groups.astype(object).sum(axis=1) // groups.shape[1]  # Python's integers can't overflow


def _scatter(data: Tensor, coordinates: tuple[Tensor, ...], updates: Tensor, reduction: str, version: int) -> Tensor:
    """`coordinates` address the leading axes of `data`, and broadcast to the leading axes of `updates`."""
    if reduction not in ("none", *_REDUCTIONS) and (reduction != "mean" or version < 29):
        raise InvalidNode(f"reduction {reduction!r} is not defined at this opset")
    data, updates = in_one_type([data, updates] if reduction == "none" else widen([data, updates]))
    leading, trailing = data.shape[: len(coordinates)], data.shape[len(coordinates) :]
    rows = data.copy().reshape(math.prod(leading), *trailing)
    addressed = np.arange(len(rows)).reshape(leading)[coordinates]
    targets = np.broadcast_to(addressed, updates.shape[: updates.ndim - len(trailing)]).ravel()
    updates = updates.reshape(len(targets), *trailing)
    if reduction == "none":
        rows[targets] = updates
        return rows.reshape(data.shape)
    order = np.argsort(targets, kind="stable")
    touched, starts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    for count in np.unique(counts):  # rows with equally many updates are reduced together
        chosen = counts == count
        theirs = updates[order[starts[chosen, None] + np.arange(count)]]
        rows[touched[chosen]] = _combine(np.concatenate([rows[touched[chosen], None], theirs], 1), reduction)
    return rows.reshape(data.shape)


@operator("Scatter", versions=(9, 11), allowance=_scattered)
@operator("ScatterElements", versions=(11, 13, 16, 18, 29), allowance=_scattered)
def scatter_elements(
    data: Stored, indices: Tensor, updates: Stored, *, axis: int, reduction: str = "none", ctx: Context
) -> Tensor:
    if updates.shape != indices.shape:
        raise InvalidNode(f"updates {list(updates.shape)} and indices {list(indices.shape)} differ in shape")
    return _scatter(data, element_coordinates(data, indices, axis), updates, reduction, ctx.version)


@operator("ScatterND", versions=(11, 13, 16, 18, 29), allowance=_scattered)
def scatter_nd(data: Stored, indices: Tensor, updates: Stored, *, reduction: str = "none", ctx: Context) -> Tensor:
    depth = indices.shape[-1] if indices.ndim else data.ndim + 1
    if depth > data.ndim or updates.shape != indices.shape[:-1] + data.shape[depth:]:
        raise InvalidNode(f"updates {list(updates.shape)} don't fit indices {list(indices.shape)} and the data")
    coordinates = tuple(np.moveaxis(indices, -1, 0))
    for along, size in zip(coordinates, data.shape, strict=False):
        require_within(along, size)
    return _scatter(data, coordinates, updates, reduction, ctx.version)


@operator("TensorScatter", versions=(24,), allowance=exact)
def tensor_scatter(
    cache: Stored, update: Stored, write_indices: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = normalize_axis_index(axis, cache.ndim)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidNode(f"mode {mode!r} along axis {axis} is not defined")
    batch, capacity, length = len(cache), cache.shape[axis], update.shape[axis]
    if length > capacity or update.shape != (*cache.shape[:axis], length, *cache.shape[axis + 1 :]):
        raise InvalidNode(f"update {list(update.shape)} doesn't fit cache {list(cache.shape)}")
    positions = (0 if write_indices is None else write_indices.reshape(batch, 1)) + np.arange(length)
    if mode == "circular":
        positions %= capacity
    if np.any((positions < 0) | (positions >= capacity)):
        raise InvalidNode(f"the update does not lie within the cache's {capacity} positions")
    cache, update = in_one_type([cache, update])
    present = cache.copy()
    np.moveaxis(present, axis, 1)[np.arange(batch)[:, None], positions] = np.moveaxis(update, axis, 1)
    return present
