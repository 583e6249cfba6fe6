"""Reading elements by index. As in ONNX, NumPy counts a negative one back from the end."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.registry import Stored, operator


def require_within(indices: Tensor, size: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise InvalidNode(f"index {index} is out of bounds for an axis of length {size}")


@operator("Gather", versions=(1, 11, 13), allowance=exact)
def gather(data: Stored, indices: Tensor, *, axis: int) -> Tensor:
    axis = normalize_axis_index(axis, data.ndim)
    require_size((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))
    require_within(indices, data.shape[axis])
    index: tuple[Any, ...] = (*[slice(None)] * axis, indices, ...)
    return data[index]


def element_coordinates(data: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Each index's own position, with the index itself in place of the coordinate along `axis`."""
    if indices.ndim != data.ndim:
        raise InvalidNode(f"indices {list(indices.shape)} and data {list(data.shape)} differ in rank")
    axis = normalize_axis_index(axis, data.ndim)
    coordinates: list[Tensor] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    for along, size in zip(coordinates, data.shape, strict=True):
        require_within(along, size)
    return tuple(coordinates)


@operator("GatherElements", versions=(11, 13), allowance=exact)
def gather_elements(data: Stored, indices: Tensor, *, axis: int) -> Tensor:
    return data[element_coordinates(data, indices, axis)]


@operator("GatherND", versions=(11, 12, 13, 29), allowance=exact)
def gather_nd(data: Stored, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = indices.shape[-1] if indices.ndim else 0
    fits = 0 <= batch_dims < indices.ndim and 1 <= depth <= data.ndim - batch_dims
    if not fits or data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise InvalidNode(f"indices {list(indices.shape)} don't fit data {list(data.shape)} with {batch_dims=}")
    require_size(indices.shape[:-1] + data.shape[batch_dims + depth :])
    for along, size in zip(np.moveaxis(indices, -1, 0), data.shape[batch_dims:], strict=False):
        require_within(along, size)
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[*batches, *np.moveaxis(indices, -1, 0), ...]
