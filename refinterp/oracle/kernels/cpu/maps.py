"""Launches the kernels that work element by element, or row by row."""

import math
from functools import lru_cache

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu.layout import Axes, Shape, broadcast_strides, ceil_div, walks
from refinterp.oracle.kernels.cpu.memory import aligned_empty
from refinterp.oracle.kernels.cpu.threads import Job

_TASK = 8192
"""The elements in one task: enough to repay handing it to another thread."""
_WORK = 8
"""The work of one element, counted in terms of a sum."""


def elementwise(name: str, *operands: Tensor) -> Tensor:
    """Applies a function of `native.functions` to one, two or three operands, broadcasting."""
    shape, job = _plan_elementwise(name, *[(x.shape, x.strides) for x in operands])
    result = aligned_empty(shape)
    job(result, *(operands * 3)[:3])  # the kernel ignores operands that its function doesn't take
    return result


@lru_cache(maxsize=1024)
def _plan_elementwise(name: str, *operands: Axes) -> tuple[Shape, Job]:
    shape = np.broadcast_shapes(*(own for own, _ in operands))
    routes = walks(shape, *(broadcast_strides(*axes, len(shape)) for axes in (operands * 3)[:3]))
    size = math.prod(shape)
    return shape, Job(("maps", "elementwise", name), ceil_div(size, _TASK), size, _TASK, *routes, work=_WORK * size)


def by_rows(name: str, x: Tensor, length: int, *more: Tensor) -> Tensor:
    """Runs a kernel of `native.rows` on a tensor that is not empty, taken as consecutive rows of `length`."""
    result, rows = aligned_empty(x.shape), x.size // length
    share = 4 * ceil_div(_TASK, 4 * length)
    job = Job(("rows", name), ceil_div(rows, share), rows, length, share, work=_WORK * x.size)
    job(result, np.ascontiguousarray(x), *more)
    return result


def accumulate(name: str, x: Tensor, axis: int) -> Tensor:
    result = np.array(x, order="C")
    Job(("rows", "running", name), 1, x.size, x.shape[axis], math.prod(x.shape[axis + 1 :]), work=x.size)(result)
    return result
