"""Comparisons, Boolean logic and bit operations."""

from collections.abc import Callable

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor, as_tensor
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bounds, Rule, Step, discrete, exact
from refinterp.oracle.ops.broadcasting import aligned, require_broadcast
from refinterp.oracle.registry import operator

_BINARY: list[tuple[str, tuple[int, ...], np.ufunc, Rule]] = [
    ("Equal", (1, 7, 11, 13, 19), np.equal, discrete),
    ("Less", (1, 7, 9, 13), np.less, discrete),
    ("Greater", (1, 7, 9, 13), np.greater, discrete),
    ("LessOrEqual", (12, 16), np.less_equal, discrete),
    ("GreaterOrEqual", (12, 16), np.greater_equal, discrete),
    ("And", (1, 7), np.logical_and, exact),
    ("Or", (1, 7), np.logical_or, exact),
    ("Xor", (1, 7), np.logical_xor, exact),
    ("BitwiseAnd", (18,), np.bitwise_and, exact),
    ("BitwiseOr", (18,), np.bitwise_or, exact),
    ("BitwiseXor", (18,), np.bitwise_xor, exact),
]


def _broadcasting(function: np.ufunc) -> Callable[..., Tensor]:
    return lambda a, b, **legacy: as_tensor(function(*aligned(a, b, **legacy)))


for _name, _versions, _function, _rule in _BINARY:
    operator(_name, versions=_versions, allowance=_rule)(_broadcasting(_function))


@operator("Not", versions=(1,), allowance=exact)
@operator("BitwiseNot", versions=(18,), allowance=exact)
def invert(x: Tensor) -> Tensor:
    return np.invert(x)


def _shifts_everything_out(amount: Tensor) -> Tensor:
    return np.asarray((amount < 0) | (amount >= 8 * amount.itemsize))


def _long_shifts_are_open(step: Step) -> Bounds:
    return open_where(_shifts_everything_out(step.input(1)))


@operator("BitShift", versions=(11,), allowance=Rule("exact", _long_shifts_are_open))
@operator("BitShift", versions=(28,), allowance=exact)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require_broadcast(x, amount)
    if direction == "LEFT":
        return np.where(_shifts_everything_out(amount), 0, x << amount)
    if direction == "RIGHT":
        return np.where(_shifts_everything_out(amount), -(x < 0).astype(x.dtype), x >> amount)
    raise InvalidNode(f"direction must be 'LEFT' or 'RIGHT', not {direction!r}")


@operator("IsNaN", versions=(9, 13, 20), allowance=discrete)
def is_nan(x: Tensor) -> Tensor:
    return np.isnan(x)


@operator("IsInf", versions=(10, 20), allowance=discrete)
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


@operator("Where", versions=(9, 16), allowance=exact)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require_broadcast(condition, x, y)
    return np.where(condition, x, y)
