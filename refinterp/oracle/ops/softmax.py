"""Softmax and its relatives."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.model.dtypes import FLOAT32, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.registry import operator

_UNDERFLOW = 750.0
"""A distance below the maximum at which exp gives 0 in every type. Masks lie far beyond it."""


def _rows(x: Tensor, axis: int, version: int) -> tuple[Tensor, int]:
    """Before opset 13, every axis from `axis` on is normalised as one."""
    if version >= 13:
        return x, normalize_axis_index(axis, x.ndim)
    if version == 11 or axis != x.ndim:
        axis = normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1


def _rule(kind: str, limit: Callable[[Tensor, Tensor, int, np.dtype], Tensor], edge: Edge = Edge.SMOOTH) -> Rule:
    """`limit` takes the input and the result as rows, their axis, and the declared type."""

    def bound(step: Step) -> Bounds:
        x, axis = _rows(step.input(0), step.attributes["axis"], step.version)
        return Bound(limit(x, step.result.reshape(x.shape), axis, step.dtype).reshape(step.result.shape), share=0.125)

    return Rule(kind, bound, edge)


def lanes(count: int) -> float:
    """A row of over 4,096 elements is summed in lanes or blocks, eight at the least, which divides its drift."""
    return min(max(count / 4096, 1), 8)


def _sum_error(p: Tensor, axis: int, dtype: np.dtype) -> Tensor:
    """The relative error of the denominator, given the probabilities `p`.

    The exponents' rounding adds u times their mean, which is below the logarithm of the count. A term too small to
    move the sum is lost whole, which for a masked element is no loss.
    """
    count, unit = max(p.shape[axis], 1), precision(dtype).unit
    drift = min(unit, precision(FLOAT32).unit) / 2
    drifting = k.reduce("sum", np.where(p < drift, p, drift / lanes(count)), axis) / (drift * count)
    return k.add(sum_bound(np.ones(()), drifting, count, dtype).limit, unit * (4 + math.log(count)))


def _open_if_infinite(limit: Tensor, top: Tensor) -> Tensor:
    """Beside +inf, the formula gives 0 and the usual shift by the maximum gives NaN."""
    return np.where(top == np.inf, np.inf, limit) if (top == np.inf).any() else limit


def softmax_limit(x: Tensor, y: Tensor, axis: int, dtype: np.dtype) -> Tensor:
    """Subtracting the maximum and reducing exp's argument each cost u times the distance from that maximum."""
    own, top = precision(dtype), k.reduce("max", x, axis)
    distance = k.minimum(k.sub(top, x), _UNDERFLOW)
    relative = k.affine(distance, 3 * own.unit, _sum_error(y, axis, dtype) + 8 * own.unit)
    # A vectorised exp clamps its argument where its result would stop being normal.
    floor = own.smallest + 2 * min(own.smallest_normal, precision(FLOAT32).smallest_normal)
    return _open_if_infinite(k.affine(relative, y, floor), top)


def log_softmax_limit(x: Tensor, y: Tensor, axis: int, dtype: np.dtype) -> Tensor:
    """The form x - (max + log Σ) rounds at the size of the maximum. That is honest until it costs half the digits.

    The logarithm may be a short polynomial: oneDNN's was measured 62 u off, in absolute terms.
    """
    unit, top = precision(dtype).unit, k.reduce("max", x, axis)
    per_row = _sum_error(k.exp(y), axis, dtype) + unit * np.minimum(np.abs(top), unit**-0.5)
    per_row += 96 * min(unit, precision(FLOAT32).unit)
    return _open_if_infinite(k.affine(np.where(np.isinf(y), 0, np.abs(y)), 6 * unit, per_row), top)


def _hardmax_limit(x: Tensor, y: Tensor, axis: int, dtype: np.dtype) -> Tensor:
    """The spec doesn't say how NaN ranks."""
    return np.broadcast_to(np.where(np.isnan(x).any(axis, keepdims=True), np.inf, 0.0), x.shape)


def log_softmax_along(x: Tensor, axis: int) -> Tensor:
    """The maximum's own term is 1. Keeping it out of the sum saves the digits of a result near zero."""
    shifted = k.sub(x, k.reduce("max", x, axis))
    is_top = shifted == 0
    others = k.reduce("sum", np.where(is_top, 0.0, k.exp(shifted)), axis)
    return k.sub(shifted, k.log1p(k.add(others, is_top.sum(axis, keepdims=True) - 1)))


@operator("Softmax", versions=(1, 11, 13), allowance=_rule("softmax", softmax_limit))
def softmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    return k.softmax(*_rows(x, axis, ctx.version)).reshape(x.shape)


@operator("LogSoftmax", versions=(1, 11, 13), allowance=_rule("softmax", log_softmax_limit))
def log_softmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    return log_softmax_along(*_rows(x, axis, ctx.version)).reshape(x.shape)


@operator("Hardmax", versions=(1, 11, 13), allowance=_rule("exact", _hardmax_limit, Edge.ORDER))
def hardmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    rows, axis = _rows(x, axis, ctx.version)
    y = np.zeros(rows.shape)
    if y.size:
        np.put_along_axis(y, rows.argmax(axis, keepdims=True), 1.0, axis)
    return y.reshape(x.shape)
