"""Data as people have it, brought into the structure and the element type that a model declares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT64, STRING, integer_range, is_float, is_integer, is_native, round_to, type_name
from refinterp.model.graph import element_type
from refinterp.model.values import Data, Tensor

_NOT_FINITE = {"NaN", "Infinity", "-Infinity"}
"""As refinterp's reports, and many other programs, write these in JSON."""


def structured(raw: Any, type_: onnx.TypeProto, finish: Callable[[Tensor, onnx.TypeProto], Tensor]) -> Data:
    """Build the sequences, optionals and maps that `type_` declares, passing each tensor through `finish`."""
    match type_.WhichOneof("value"):
        case "optional_type":
            return None if raw is None else structured(raw, type_.optional_type.elem_type, finish)
        case "sequence_type":
            if not isinstance(raw, list | tuple) and not (isinstance(raw, np.ndarray) and raw.ndim):
                raise BadInput("it must be a sequence: give a list of tensors")
            return [structured(item, type_.sequence_type.elem_type, finish) for item in raw]
        case "map_type":
            if not isinstance(raw, Mapping):
                raise BadInput("it must be a map: give a dict, or an object in JSON")
            return {_map_key(key, type_): _map_value(value, type_) for key, value in raw.items()}
        case None if raw is None or isinstance(raw, Mapping) or _holds_arrays(raw):
            return raw
    return finish(_as_tensor(raw, element_type(type_)), type_)


def _holds_arrays(raw: Any) -> bool:
    return isinstance(raw, list) and all(isinstance(item, np.ndarray) for item in raw)


def _map_key(key: Any, type_: onnx.TypeProto) -> int | str:
    if type_.map_type.key_type == onnx.TensorProto.STRING:
        return _text(key)
    if not str(key).removeprefix("-").isdecimal():
        raise BadInput(f"its keys must be integers, not {key!r}")
    return int(key)


def _map_value(value: Any, type_: onnx.TypeProto) -> Any:
    """A Python scalar with a value of the declared type."""
    tensor = _as_tensor(value, element_type(type_))
    if tensor.size != 1:
        raise BadInput("each of its values must be one number or one string")
    return converted(tensor, element_type(type_) or tensor.dtype).item()


def _text(item: Any) -> str:
    if not isinstance(item, str | bytes):
        raise BadInput(f"it is not a tensor of numbers alone or of strings alone, since it holds {item!r:.40}")
    try:
        return (item if isinstance(item, bytes) else item.encode()).decode()
    except UnicodeError:
        raise BadInput(f"it holds {item!a:.40}, which is not valid UTF-8") from None


def _from_literals(raw: Any, dtype: np.dtype | None) -> Tensor:
    """For Python's own scalars, in lists. NumPy would find a common type for them, and lose digits on the way."""
    items = np.array(raw, object)
    kinds = set(map(type, items.flat))
    words = {item for item in items.flat if type(item) is str} if str in kinds else set()
    if dtype is not None and is_float(dtype) and kinds <= {int, float, str} and words <= _NOT_FINITE:
        return np.asarray(raw) if kinds == {int} and max(map(abs, items.flat)) < 2**63 else items.astype(FLOAT64)
    if dtype is not None and is_integer(dtype) and kinds and kinds <= {int, float}:
        return _exact_integers(items, dtype)
    if dtype is not None and dtype != STRING and words and kinds != {str}:
        raise BadInput(f"it must be {type_name(dtype)}, but holds {min(words - _NOT_FINITE or words)!r:.40}")
    return items if kinds & {str, bytes} and list not in kinds else np.asarray(raw)


def _exact_integers(items: Tensor, dtype: np.dtype) -> Tensor:
    low, high = integer_range(dtype)
    for item in items.flat:
        if type(item) is float and abs(item) >= 2**53 and low <= item <= high:
            raise BadInput(f"it holds {item}, which may have lost digits; write it as an integer")
        if not low <= item <= high or item != int(item):
            raise BadInput(f"it must be {type_name(dtype)} and holds {item}, which that type can't represent")
    return items.astype(dtype if dtype == np.uint64 else np.int64)


def _is_literal(raw: Any) -> bool:
    while isinstance(raw, list | tuple) and raw:
        raw = raw[0]
    return type(raw) in (int, float, str, bytes, bool)


def _as_tensor(raw: Any, dtype: np.dtype | None) -> Tensor:
    try:
        array = _from_literals(raw, dtype) if _is_literal(raw) else np.asarray(raw)
        if array.dtype.kind in "OUS":
            return np.array([_text(item) for item in array.flat], STRING).reshape(array.shape)
    except BadInput:
        raise
    except OverflowError:
        raise BadInput("it holds a number that is too large for any type") from None
    except ValueError:
        raise BadInput("it is not a tensor: its rows differ in length or in depth") from None
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def converted(array: Tensor, dtype: np.dtype) -> Tensor:
    """Numbers are rounded to a floating-point type. Any other conversion must keep every value."""
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    problem = f"it must be {type_name(dtype)}, but is {type_name(array.dtype)}"
    opaque = is_native(array.dtype) and array.dtype.kind not in "biufc"
    if opaque or dtype == STRING or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise BadInput(problem)
    source = array if is_native(array.dtype) else array.astype(FLOAT64)
    result = round_to(source, dtype)
    wide = result if is_native(dtype) else result.astype(FLOAT64)
    lost = np.isfinite(source) & ~np.isfinite(wide) if is_float(dtype) or dtype.kind == "c" else wide != source
    if lost.any():
        raise BadInput(f"{problem} and holds {source[lost][0]}, which {type_name(dtype)} can't represent")
    return result
