"""Conversions between element types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import ml_dtypes
import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import (
    FLOAT32,
    FLOAT64,
    STRING,
    is_float,
    is_integer,
    is_native,
    precision,
    round_to,
)
from refinterp.model.values import Data, Tensor, Typed, as_tensor, narrow, widen
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bounds, Edge, Rule, Step, discrete, exact
from refinterp.oracle.attributes import named_type
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.integers import fits, to_integer
from refinterp.oracle.registry import operator

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)

TRUNCATED_SMALL_INTEGERS = Reading(
    "Cast, CastLike",
    "How does a fraction become a 4-bit or 2-bit integer?",
    "it is rounded to the nearest, ties to even",
    "it is truncated, as for the wider integers",
)

_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.IGNORECASE | re.ASCII)


def float_type(code: int) -> np.dtype:
    if not is_float(dtype := named_type(code)):
        raise InvalidNode(f"it needs a floating-point type, not {dtype}")
    return dtype


def bit_width(dtype: np.dtype) -> int:
    if is_native(dtype):
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _only_widens(source: np.dtype, target: np.dtype) -> bool:
    """Whether `target` is a float type that holds every value of `source`, infinities included."""
    if not (is_float(source) and is_float(target)) or target.itemsize == 1:
        return False
    old, new = precision(source), precision(target)
    return new.unit <= old.unit and new.largest >= old.largest


def to_float(x: Tensor, dtype: np.dtype, *, saturate: bool) -> Tensor:
    """Round once. `saturate` concerns float8; narrower types have no infinity or NaN, and always saturate."""
    if dtype.itemsize == 1 and (saturate or bit_width(dtype) < 8):
        x = np.clip(x, -precision(dtype).largest, precision(dtype).largest)
    if bit_width(dtype) == 4:  # ONNX's page on float4 sends NaN to the largest value
        x = np.where(np.isnan(x), precision(dtype).largest, x)
    return round_to(np.asarray(x), dtype)


def _to_power_of_two(x: Tensor, *, saturate: bool, round_mode: str) -> Tensor:
    low, high, size = 2.0**-127, 2.0**127, np.abs(x)
    mantissa, exponent = np.frexp(np.clip(size, low, high))
    goes_up = {"up": mantissa > 0.5, "down": False, "nearest": mantissa >= 0.75}
    if round_mode not in goes_up:
        raise InvalidNode(f"round_mode must be 'up', 'down' or 'nearest', not {round_mode!r}")
    valid = ~np.isnan(size) if saturate else (size >= low) & (size <= high)
    return np.where(valid, exponent + 126 + goes_up[round_mode], 255).astype(np.uint8).view(E8M0)


def _parse(texts: Tensor, dtype: np.dtype) -> Tensor:
    """Numbers on their way to `dtype`: float64, or for an integer type 64-bit integers, which keep every digit."""
    for text in texts.flat:
        if not _NUMBER.fullmatch(text):
            raise InvalidNode(f"{text!r} is not a number")
    if is_integer(dtype):
        whole = [int(Decimal(text)) % 2**64 if abs(float(text)) <= 2**64 else 0 for text in texts.flat]
        return np.array(whole, np.uint64).reshape(texts.shape)
    return np.array([float(text) for text in texts.flat], FLOAT64).reshape(texts.shape)


def _format(x: Typed) -> Tensor:
    if is_float(x.dtype):
        numbers = narrow(x).astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        texts = [special.get(str(number)) or np.format_float_positional(number, trim="-") for number in numbers.flat]
    else:
        texts = [str(int(number)) for number in x.data.flat]
    return np.array(texts, STRING).reshape(x.data.shape)


def _to_float64_for_rounding(x: Tensor) -> Tensor:
    """An integer beyond 2^53 keeps one sticky bit for all that it loses, so that it can't land on a tie."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return x.astype(FLOAT64)
    low = x & 0xFFF
    return np.where(np.abs(x.astype(FLOAT64)) < 2.0**53, x, (x - low) | (low != 0).astype(x.dtype) << 11).astype(
        FLOAT64
    )


def _convert(x: Typed, dtype: np.dtype, ctx: Context, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if "c" in (x.dtype.kind, dtype.kind):
        raise InvalidNode("complex numbers can't be cast")
    if _only_widens(x.dtype, dtype):
        return x.data if x.data.dtype == FLOAT64 else x.data.astype(dtype, copy=False)
    if dtype == STRING:
        return x.data if x.dtype == STRING else _format(x)
    data = _parse(x.data, dtype) if x.dtype == STRING else widen(x.data)
    if not is_native(data.dtype):
        data = data.astype(np.int8)
    if dtype == np.bool_:
        return as_tensor(data != 0)
    if is_integer(dtype):
        if not is_float(data.dtype):
            return data.astype(dtype)
        rounds = not is_native(dtype) and (np.rint(data) != np.trunc(data)).any()
        return to_integer(np.rint(data) if rounds and not ctx.takes(TRUNCATED_SMALL_INTEGERS) else data, dtype)
    if is_native(dtype):
        return data.astype(dtype)
    data = _to_float64_for_rounding(data)
    if dtype == E8M0:
        return _to_power_of_two(data, saturate=bool(saturate), round_mode=round_mode)
    if dtype.name.endswith("fnuz") and ctx.version < 24:
        data = np.where(np.isinf(data), np.nan, data)
    return to_float(data, dtype, saturate=bool(saturate))


def _conversion_bound(step: Step) -> Bounds:
    x, dtype = step.input(0), step.output_types[0]
    if x.dtype == STRING:
        x = _parse(x, FLOAT64)
        if not is_float(dtype):  # the spec doesn't define what "2.718" becomes
            return open_where((x != np.trunc(x)) | (is_integer(dtype) and ~fits(x, dtype)))
    if is_integer(dtype) and is_float(x.dtype):
        return open_where(~fits(x, dtype) | (not is_native(dtype) and ~fits(np.rint(x), dtype)))
    if not is_float(dtype) or dtype.itemsize >= 4:
        return ()
    x = x.astype(FLOAT64)
    unspecified = np.signbit(x) & ~np.isnan(x) if dtype == E8M0 else np.isnan(x) & (bit_width(dtype) == 6)
    has_table = bit_width(dtype) == 8 and dtype != E8M0 and is_float(step.inputs[0].dtype)
    bound = replace(open_where(unspecified), signed_zeros=x == 0 if has_table else None)
    if step.input_types[0] == STRING or step.inputs[0].itemsize < 4 or step.input_types[0] == FLOAT32:
        return bound
    # Hardware converts to the small floats from float32 only, and rounding twice can move a near-tie.
    twice = step.again(round_to(x, FLOAT32).astype(FLOAT64), *step.inputs[1:])[0]
    return replace(bound, neighbour=widen(twice))


def _misprinted(step: Step, outputs: Sequence[Data]) -> str | None:
    """The spec fixes no format. Its example has eight digits, so a text must be right to as many."""
    tolerance = max(1e-7, 2 * step.unit)
    for number, text in zip(step.input(0).astype(FLOAT64).flat, outputs[0].flat, strict=True):
        digits = {"true": "1", "false": "0"}.get(text.lower(), text)
        if not _NUMBER.fullmatch(digits) or not np.isclose(float(digits), number, tolerance, 0, equal_nan=True):
            return f"{number} became {text!r}"
    return None


def _rule_of_conversion(step: Step) -> Rule:
    source, target = step.input_types[0] or FLOAT64, step.output_types[0]
    if target == STRING:
        return Rule("exact", exact.bound, objection=_misprinted if is_float(source) or source == np.bool_ else None)
    return exact if _only_widens(source, target) else Rule("exact", _conversion_bound, Edge.JUMP)


_conversion = Rule("exact", edge=Edge.JUMP, select=_rule_of_conversion)


@operator("Cast", versions=(1, 6, 9, 13, 19, 21, 23, 24, 25, 28), allowance=_conversion)
def cast(x: Typed, *, to: int | str, ctx: Context, **rounding: Any) -> Typed:
    dtype = named_type(to)
    return Typed(_convert(x, dtype, ctx, **rounding), dtype)


@operator("CastLike", versions=(15, 19, 21, 23, 24, 25), allowance=_conversion)
def cast_like(x: Typed, model: Typed, *, ctx: Context, **rounding: Any) -> Typed:
    return Typed(_convert(x, model.dtype, ctx, **rounding), model.dtype)


@operator("BitCast", versions=(26,), allowance=discrete)
def bit_cast(x: Typed, *, to: int) -> Typed:
    dtype = named_type(to)
    if STRING in (x.dtype, dtype) or bit_width(x.dtype) != bit_width(dtype):
        raise InvalidNode(f"{x.dtype} can't be read as {dtype}: they must be numbers of the same width")
    return Typed(narrow(x).view(dtype), dtype)
