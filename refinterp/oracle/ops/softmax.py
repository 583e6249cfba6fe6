"""Softmax and its relatives."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.model.dtypes import FLOAT32, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import Plausible, one_of, open_where
from refinterp.oracle.allowances.rules import Arithmetic, Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.allowances.sums import positive_sum_drift
from refinterp.oracle.context import Context
from refinterp.oracle.registry import operator

_UNDERFLOW = 750.0
"""A distance below the maximum at which exp gives 0 in every type. Masks lie far beyond it."""


def softmax_rows(x: Tensor, axis: int, version: int) -> tuple[Tensor, int]:
    """Before opset 13, every axis from `axis` on is normalised as one."""
    if version >= 13:
        return x, normalize_axis_index(axis, x.ndim)
    if version == 11 or axis != x.ndim:
        axis = normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1


def _rule(kind: str, bound_rows: Callable[[Tensor, Tensor, int, Step], Bound], edge: Edge = Edge.SMOOTH) -> Rule:
    """`bound_rows` takes the input and the result as rows, and their axis."""

    def bound(step: Step) -> Bounds:
        x, axis = softmax_rows(step.input(0), step.attributes["axis"], step.version)
        return bound_rows(x, step.result.reshape(x.shape), axis, step).reshaped(x.shape, step.result.shape)

    return Rule(kind, bound, edge)


def lanes(count: int) -> float:
    """A row of over 4,096 elements is summed in lanes or blocks, eight at the least, which divides its drift."""
    return min(max(count / 4096, 1), 8)


def _denominator_bound(p: Tensor, axis: int, arithmetic: Arithmetic) -> Bound:
    """The relative error of the denominator, given the probabilities `p`. A whole row shares it.

    The exponents' rounding adds u times their mean, which is below the logarithm of the count. A term too small to
    move the sum is lost whole, which for a masked element is no loss.
    """
    count, unit, wide = max(p.shape[axis], 1), arithmetic.unit, arithmetic.wide_unit
    lost = k.reduce("sum", np.where(p < wide / 2, p, wide / 2 / lanes(count)), axis)
    drift, lean = positive_sum_drift(p, (axis,), arithmetic)
    limit = np.maximum(lost + wide * (2 + 2 * math.sqrt(count)), drift) + unit * (6 + math.log(count))
    return Bound(limit, 0.0, drift + 2 * unit + 8 * wide, lean)


def _open_if_infinite(bound: Bound, top: Tensor, plausible: Plausible) -> Bound:
    """Beside +inf, the formula gives 0 and the usual shift by the maximum gives NaN."""
    if not (top == np.inf).any():
        return bound
    return replace(bound, limit=np.where(top == np.inf, np.inf, bound.limit), plausible=plausible)


def softmax_bound(x: Tensor, y: Tensor, axis: int, arithmetic: Arithmetic) -> Bound:
    """Subtracting the maximum and reducing exp's argument each cost u times the distance from that maximum.

    A rounded log2(e) is worth a part of that, which all elements share.
    """
    own, top = precision(arithmetic.dtype), k.reduce("max", x, axis)
    distance, row = k.minimum(k.sub(top, x), _UNDERFLOW), _denominator_bound(y, axis, arithmetic)
    # A vectorised exp clamps its argument where its result would stop being normal.
    floor = own.smallest + 2 * min(own.smallest_normal, precision(FLOAT32).smallest_normal)

    def times_result(per_distance: float, relative: k.Operand, least: float) -> Tensor:
        return k.affine(k.affine(distance, per_distance * own.unit, relative), y, least)

    limit, noise = times_result(3, row.limit + 8 * own.unit, floor), times_result(0.5, 1.5 * own.unit, floor / 2)
    bound = Bound(limit, noise, times_result(0.25, row.shared_error, 0.0), row.lean)
    return _open_if_infinite(bound, top, lambda got: ~(got < 0) & ~(got > (x == np.inf).reshape(got.shape)))


def log_softmax_bound(x: Tensor, y: Tensor, axis: int, step: Step) -> Bound:
    """The form x - (max + log Σ) rounds at the size of the maximum. That is honest until it costs half the digits.

    The logarithm may be a short polynomial: oneDNN's was measured 62 u off, in absolute terms.
    """
    unit, top = step.unit, k.reduce("max", x, axis)
    row, size = _denominator_bound(k.exp(y), axis, step.summing()), np.where(np.isinf(y), 0, np.abs(y))
    of_row = unit * np.minimum(np.abs(top), unit**-0.5) + 96 * min(unit, precision(FLOAT32).unit)
    limit = k.affine(size, 6 * unit, row.limit + of_row)
    bound = Bound(limit, k.mul(size, 1.5 * unit), k.affine(size, unit, row.shared_error + of_row), row.lean)
    return _open_if_infinite(bound, top, lambda got: ~(got > 0))


def _hardmax_bound(x: Tensor, y: Tensor, axis: int, step: Step) -> Bound:
    """The spec doesn't say how NaN ranks."""
    return open_where(np.isnan(x).any(axis, keepdims=True), one_of(0.0, 1.0, np.nan))


def log_softmax_along(x: Tensor, axis: int) -> Tensor:
    """The maximum's own term is 1. Keeping it out of the sum saves the digits of a result near zero."""
    shifted = k.sub(x, k.reduce("max", x, axis))
    is_top = shifted == 0
    others = k.reduce("sum", np.where(is_top, 0.0, k.exp(shifted)), axis)
    return k.sub(shifted, k.log1p(k.add(others, is_top.sum(axis, keepdims=True) - 1)))


_softmax = _rule("softmax", lambda x, y, axis, step: softmax_bound(x, y, axis, step.summing()))


@operator("Softmax", versions=(1, 11, 13), allowance=_softmax)
def softmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    return k.softmax(*softmax_rows(x, axis, ctx.version)).reshape(x.shape)


@operator("LogSoftmax", versions=(1, 11, 13), allowance=_rule("softmax", log_softmax_bound))
def log_softmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    return log_softmax_along(*softmax_rows(x, axis, ctx.version)).reshape(x.shape)


@operator("Hardmax", versions=(1, 11, 13), allowance=_rule("exact", _hardmax_bound, Edge.ORDER))
def hardmax(x: Tensor, *, ctx: Context, axis: int) -> Tensor:
    rows, axis = softmax_rows(x, axis, ctx.version)
    y = np.zeros(rows.shape)
    if y.size:
        np.put_along_axis(y, rows.argmax(axis, keepdims=True), 1.0, axis)
    return y.reshape(x.shape)
