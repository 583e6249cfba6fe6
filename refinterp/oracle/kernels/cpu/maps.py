"""Launches the kernels that work element by element, or row by row."""

import math
from functools import lru_cache

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu.layout import Shape, Walk, broadcast_strides, ceil_div, walks
from refinterp.oracle.kernels.cpu.threads import launch

_TASK = 8192
"""The elements in one task: enough to repay handing it to another thread."""


def elementwise(name: str, *operands: Tensor) -> Tensor:
    """Applies a function of `native.functions` to one, two or three operands, broadcasting."""
    shape, routes = _broadcast(*[(x.shape, x.strides) for x in operands])
    result = np.empty(shape)
    x, y, z = (*operands, result, result)[:3]  # the kernel ignores operands that its function doesn't take
    launch(("maps", "elementwise", name), ceil_div(result.size, _TASK), result, result.size, _TASK, x, y, z, *routes)
    return result


@lru_cache(maxsize=1024)
def _broadcast(*layouts: tuple[Shape, Shape]) -> tuple[Shape, list[Walk]]:
    shape = np.broadcast_shapes(*(own for own, _ in layouts))
    routes = walks(shape, *(broadcast_strides(own, strides, len(shape)) for own, strides in layouts))
    return shape, (routes * 3)[:3]


def by_rows(name: str, x: Tensor, length: int, *more: Tensor) -> Tensor:
    """Runs a kernel of `native.rows` on a tensor that is not empty, taken as consecutive rows of `length`."""
    result, rows = np.empty(x.shape), x.size // length
    share = 4 * ceil_div(_TASK, 4 * length)
    launch(("rows", name), ceil_div(rows, share), result, np.ascontiguousarray(x), rows, length, share, *more)
    return result


def accumulate(name: str, x: Tensor, axis: int) -> Tensor:
    result = np.array(x, order="C")
    if result.size:
        launch(("rows", "running", name), 1, result, result.size, x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return result
