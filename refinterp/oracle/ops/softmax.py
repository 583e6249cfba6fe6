"""Softmax and its relatives."""

import math

from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowance import by_sensitivity
from refinterp.oracle.registry import operator


@operator("Softmax", versions=(1, 11), allowance=by_sensitivity)
def softmax_over_trailing_axes(x: Tensor, *, axis: int) -> Tensor:
    """Before opset 13, every axis from `axis` on is normalised as one."""
    return k.softmax(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1).reshape(x.shape)


@operator("Softmax", versions=(13,), allowance=by_sensitivity)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return k.softmax(x, axis)
