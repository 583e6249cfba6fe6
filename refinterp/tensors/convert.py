"""Data as people have it, brought into the structure and the element type that a model declares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT64, STRING, is_float, is_native, round_to, type_name
from refinterp.model.graph import element_type
from refinterp.model.values import Data, Tensor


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
    return finish(_as_tensor(raw), type_)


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
    tensor = _as_tensor(value)
    if tensor.size != 1:
        raise BadInput("each of its values must be one number or one string")
    return converted(tensor, element_type(type_) or tensor.dtype).item()


def _text(item: Any) -> str:
    if not isinstance(item, str | bytes):
        raise BadInput(f"it holds {item!r:.40}, where only numbers alone or strings alone can make a tensor")
    return item.decode() if isinstance(item, bytes) else str(item)


def _as_tensor(raw: Any) -> Tensor:
    try:
        array = np.asarray(raw)
        if array.dtype.kind in "OUS":
            return np.array([_text(item) for item in array.flat], STRING).reshape(array.shape)
    except ValueError as error:
        raise BadInput(f"it is not a tensor: {error}") from None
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
