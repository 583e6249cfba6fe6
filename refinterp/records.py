"""Frozen dataclasses as strict JSON data, and back. Their annotations are the schema."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")

_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
"""JSON has no literal for these, so they are written as strings."""


def to_data(value: Any, hint: Any = None) -> Any:
    """`hint` is the annotation of the field that holds the value."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _NON_FINITE[str(float(value))]
    if isinstance(value, str):
        return {"text": value} if _reads_as_float(value, hint) else value
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    if is_dataclass(value):
        return {name: to_data(getattr(value, name), hint) for name, hint in _schema(value.__class__).items()}
    return to_data(value.item(), hint)  # a NumPy scalar


def from_data(record_type: type[Record], data: Any) -> Record:
    """Unknown keys are ignored and missing ones take their defaults. Raises ValueError if the data doesn't fit."""
    if not isinstance(data, dict):
        raise _misfit(data)
    schema = _schema(cast(Any, record_type))
    known = {name: _decode(hint, data[name]) for name, hint in schema.items() if name in data}
    try:
        return record_type(**known)
    except TypeError as error:
        raise ValueError(str(error).replace(".__init__()", " is")) from None


@cache
def _schema(record_type: Any) -> dict[str, Any]:
    hints = get_type_hints(record_type)
    return {field.name: hints[field.name] for field in fields(record_type)}


def _decode(hint: Any, data: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if _reads_as_float(data, hint) or (hint is float and type(data) is int):
        return float(data)
    if type(data) is hint or (origin is Literal and data in arguments):
        return data
    if origin in (Union, UnionType):
        return _decode_union(arguments, data)
    if origin is tuple and isinstance(data, list):
        hints = arguments[:1] * len(data) if arguments[-1] is ... else arguments
        return tuple(_decode(*pair) for pair in zip(hints, data, strict=True))
    if origin is Mapping and isinstance(data, dict):
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    if isinstance(hint, type) and is_dataclass(hint):
        return from_data(hint, data)
    raise _misfit(data)


def _decode_union(hints: tuple[Any, ...], data: Any) -> Any:
    if type(data) in hints:
        return data
    if str in hints and isinstance(data, dict):
        return _decode(str, data.get("text"))
    failure = _misfit(data)
    for hint in hints:
        try:
            return _decode(hint, data)
        except ValueError as error:
            failure = error if is_dataclass(hint) else failure
    raise failure


def _reads_as_float(data: Any, hint: Any) -> bool:
    return data in _NON_FINITE.values() and (hint is float or float in get_args(hint))


def _misfit(data: Any) -> ValueError:
    return ValueError(f"unexpected value {data!r:.60}")
