"""ONNX element types as NumPy dtypes: their precision, and correct rounding into them."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
import onnx

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
STRING = np.dtype(object)

UNKNOWN_TYPE = f"if it is newer than onnx {onnx.__version__}, upgrade onnx"
"""What to do about an element type that the installed onnx lacks."""


@dataclass(frozen=True)
class Precision:
    unit: float
    """The unit roundoff u: half the gap between 1 and the next number."""
    largest: float
    smallest_normal: float
    smallest: float


@cache
def from_onnx(element_type: int) -> np.dtype:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


@cache
def to_onnx(dtype: np.dtype) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def type_name(dtype: np.dtype) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


@cache
def is_float(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


def is_half(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


@cache
def is_integer(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("int", "uint"))


@cache
def is_native(dtype: np.dtype) -> bool:
    """False for the types that NumPy only knows through ml_dtypes: bfloat16, float8, int4 and the like."""
    return dtype.type.__module__ == "numpy"


@cache
def precision(dtype: np.dtype) -> Precision:
    info = ml_dtypes.finfo(dtype)
    return Precision(float(info.eps) / 2, float(info.max), float(info.smallest_normal), float(info.smallest_subnormal))


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def round_to(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round once, to nearest even. Overflow gives what the type's own conversion gives."""
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore", invalid="ignore"):
        if x.dtype == FLOAT64 and is_float(dtype) and not is_native(dtype):
            x = _round_to_odd_float32(x)
        return x.astype(dtype)


def _round_to_odd_float32(x: np.ndarray) -> np.ndarray:
    """ml_dtypes converts through float32. Rounding that step to odd keeps the second rounding correct."""
    nearest = x.astype(FLOAT32)
    inexact_and_even = (nearest != x) & np.isfinite(nearest) & (nearest.view(np.uint32) & 1 == 0)
    other_side = np.nextafter(nearest, np.where(x > nearest, np.inf, -np.inf).astype(FLOAT32))
    return np.where(inexact_and_even, other_side, nearest)


def is_representable(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Where a float64 value is also a value of `dtype`."""
    return round_to(x, dtype).astype(x.dtype) == x
