"""Operators that give a tensor's elements another shape or order. Most return a view."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.registry import Stored, operator

Integers: TypeAlias = Tensor | Sequence[int]
"""A list that is an attribute in early opsets and an input in later ones."""


def integers(values: Integers) -> list[int]:
    return [int(value) for value in (values.ravel().tolist() if isinstance(values, np.ndarray) else values)]


@operator("Identity", versions=(1, 13, 14, 16, 19, 21, 23, 24, 25), allowance=exact)
def identity(x: Typed) -> Typed:
    if x is None:
        raise InvalidNode("its input is required")
    return x


@operator("Reshape", versions=(1, 5, 13, 14, 19, 21, 23, 24, 25), allowance=exact)
def reshape(x: Stored, shape: Integers = (), *, allowzero: int = 0) -> Tensor:
    dims = integers(shape)
    if min(dims, default=0) < -1 or (not allowzero and 0 in dims[x.ndim :]):
        raise InvalidNode(f"can't reshape {list(x.shape)} to {dims}")
    return x.reshape([x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(dims)])


@operator("Flatten", versions=(1, 9, 11, 13, 21, 23, 24, 25), allowance=exact)
def flatten(x: Stored, *, axis: int) -> Tensor:
    if abs(axis) > x.ndim:
        raise InvalidNode(f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


EMPTY_SQUEEZE = Reading(
    "Squeeze",
    "Does an empty list of axes count as not provided?",
    default="no: nothing is removed",
    alternative="yes: every axis of length 1 is removed",
)


@operator("Squeeze", versions=(1, 11, 13, 21, 23, 24, 25), allowance=exact)
def squeeze(x: Stored, axes: Integers | None = None, *, ctx: Context) -> Tensor:
    if axes is None or (not integers(axes) and 1 in x.shape and ctx.takes(EMPTY_SQUEEZE)):
        return x.squeeze()
    return x.squeeze(tuple({normalize_axis_index(axis, x.ndim) for axis in integers(axes)}))


@operator("Unsqueeze", versions=(1, 11, 13, 21, 23, 24, 25), allowance=exact)
def unsqueeze(x: Stored, axes: Integers) -> Tensor:
    return np.expand_dims(x, integers(axes))


@operator("Transpose", versions=(1, 13, 21, 23, 24, 25), allowance=exact)
def transpose(x: Stored, *, perm: Sequence[int] | None = None) -> Tensor:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise InvalidNode(f"perm {list(perm)} is not a permutation of {x.ndim} axes")
    return x.transpose(perm)


@operator("Expand", versions=(8, 13), allowance=exact)
def expand(x: Stored, shape: Tensor) -> Tensor:
    require_size(dims := integers(shape))
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(dims)))


@operator("Tile", versions=(1,), allowance=exact)
def tile_along_one_axis(x: Stored, tiles: Tensor, axis: Tensor) -> Tensor:
    repeats = np.ones(x.ndim, np.int64)
    repeats[int(axis.item())] = tiles.item()
    return tile(x, repeats)


@operator("Tile", versions=(6, 13), allowance=exact)
def tile(x: Stored, repeats: Tensor) -> Tensor:
    counts = integers(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise InvalidNode(f"repeats {counts} don't fit shape {list(x.shape)}")
    require_size(dim * count for dim, count in zip(x.shape, counts, strict=True))
    return np.tile(x, counts)


def _block_order(mode: str, blocksize: int) -> tuple[int, int, int]:
    """Where a block's row, its column and the channel lie among the three axes that the depth splits into."""
    if mode not in ("DCR", "CRD") or blocksize < 1:
        raise InvalidNode(f"mode {mode!r} with blocksize {blocksize} is not defined")
    return (1, 2, 3) if mode == "DCR" else (2, 3, 1)


@operator("DepthToSpace", versions=(1, 11, 13, 28), allowance=exact)
def depth_to_space(x: Stored, *, blocksize: int, mode: str = "DCR") -> Tensor:
    row, column, channel = _block_order(mode, blocksize)
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    split = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    blocks = x.reshape(batch, *split, height, width).transpose(0, channel, 4, row, 5, column)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@operator("SpaceToDepth", versions=(1, 13, 28), allowance=exact)
def space_to_depth(x: Stored, *, blocksize: int, mode: str = "DCR") -> Tensor:
    row, column, channel = _block_order(mode, blocksize)
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    blocks = np.moveaxis(blocks, (3, 5, 1), (row, column, channel))
    return blocks.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
