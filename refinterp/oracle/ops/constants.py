"""Operators that make a tensor from attributes, scalars or another tensor's shape."""

import math
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, STRING, is_float, is_representable, precision, round_to
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, exact
from refinterp.oracle.attributes import named_type
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.registry import Stored, operator

_CONSTANT_TYPES: dict[str, np.dtype | type] = {
    "value_float": FLOAT32, "value_floats": FLOAT32, "value_int": np.int64, "value_ints": np.int64,
    "value_string": STRING, "value_strings": STRING,
}  # fmt: skip


def zero_of(dtype: np.dtype) -> Tensor:
    return np.array("" if dtype == STRING else 0, dtype)


@operator("Constant", versions=(1, 9, 11, 12, 13, 19, 21, 23, 24, 25), allowance=exact)
def constant(**attributes: Any) -> Tensor:
    if len(attributes) != 1:
        raise InvalidNode(f"it needs exactly one value attribute, but has {sorted(attributes)}")
    [(name, value)] = attributes.items()
    return np.asarray(value, _CONSTANT_TYPES.get(name))


@operator("ConstantOfShape", versions=(9, 20, 21, 23, 24, 25), allowance=exact)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    require_size(dims := shape.ravel().tolist())
    return np.broadcast_to(np.zeros((), FLOAT32) if value is None else value.reshape(()), dims)


@operator("EyeLike", versions=(9, 22), allowance=exact)
def eye_like(x: Stored, *, k: int, dtype: int | None = None, ctx: Context) -> Tensor:
    if x.ndim != 2:
        raise InvalidNode(f"its input must have rank 2, not {x.ndim}")
    return np.eye(x.shape[0], x.shape[1], k, ctx.input_types[0] if dtype is None else named_type(dtype))


@operator("Shape", versions=(1, 13, 15, 19, 21, 23, 24, 25), allowance=exact)
def shape_of(x: Stored, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", versions=(1, 13, 19, 21, 23, 24, 25), allowance=exact)
def size_of(x: Stored) -> Tensor:
    return np.array(x.size, np.int64)


RANGE_LENGTH = Reading(
    "Range",
    "In which precision is `ceil((limit - start) / delta)` computed?",
    default="in the declared type, or in `stash_type` for a half type",
    alternative="in a wider type, which can change the length by one",
)


def _working_type(declared: np.dtype, stash_type: int) -> np.dtype:
    return named_type(stash_type) if declared.itemsize == 2 else declared


def _repeated_addition(step: Step) -> Bounds:
    """The spec allows for a running sum, in which every element inherits the roundings of those before it."""
    if not is_float(step.output_types[0]):
        return ()
    values, working = step.result, _working_type(step.dtype, step.attributes.get("stash_type", 1))
    inexact_so_far = np.logical_or.accumulate(~is_representable(values, working))
    drift = k.accumulate("sum", np.abs(values) * inexact_so_far, 0) * precision(working).unit
    product = np.abs(values - step.input(0)) * precision(working).unit
    return Bound(drift + product + np.abs(values) * step.unit, correctly_rounded=True)


@operator("Range", versions=(11, 27), allowance=Rule("sum", _repeated_addition))
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, ctx: Context) -> Tensor:
    start, limit, delta = start.reshape(()), limit.reshape(()), delta.reshape(())
    if delta == 0:
        raise InvalidNode("delta is 0")
    if is_float(start.dtype):
        length = _float_length(limit - start, delta, _working_type(ctx.input_types[0] or FLOAT32, stash_type), ctx)
    else:
        length = max(-((start.item() - limit.item()) // delta.item()), 0)
    require_size([length])
    return k.add(start, k.mul(np.arange(length).astype(start.dtype), delta))


def _float_length(span: Tensor, delta: Tensor, working: np.dtype, ctx: Context) -> int:
    rounded_span = round_to(span, working).astype(float)
    quotients = (round_to(rounded_span / delta, working), rounded_span / delta, span / delta)
    length, *wider = (max(math.ceil(float(quotient)), 0) for quotient in quotients)
    other = next((count for count in wider if count != length), None)
    return other if other is not None and ctx.takes(RANGE_LENGTH) else length
