"""Values as the .pb files of ONNX's test layout."""

from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, first_bytes, replacing
from refinterp.model.dtypes import from_onnx
from refinterp.model.graph import element_type
from refinterp.model.tensors import to_array
from refinterp.model.values import Data

ValueProto: TypeAlias = onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto | onnx.MapProto

ValueKind: TypeAlias = Literal["tensor", "sequence", "optional", "map"]
_PROTOS: dict[str, type[ValueProto]] = {
    "tensor": onnx.TensorProto,
    "sequence": onnx.SequenceProto,
    "optional": onnx.OptionalProto,
    "map": onnx.MapProto,
}


def read_value(path: Path, type_: onnx.TypeProto) -> tuple[str, Data]:
    """The name that a file gives its value, and the value. A file does not say which kind it holds: `type_` does."""
    first_bytes(path)
    proto = _PROTOS[kind_of(type_)]()
    try:
        proto.ParseFromString(path.read_bytes())
        return proto.name, _decode(proto)
    except (DecodeError, ValueError) as error:
        raise BadInput(f"{path} is not a valid {type(proto).__name__}: {error}") from None


def write_value(path: PathLike, name: str, data: Data, type_proto: onnx.TypeProto | None = None) -> None:
    """Write atomically. Tensors keep their own element type; `type_proto` tells an optional from its content."""
    proto = _encode(data, type_proto or onnx.TypeProto())
    proto.name = name
    with replacing(path) as file:
        file.write(proto.SerializeToString(deterministic=True))


def kind_of(type_: onnx.TypeProto, data: Data = ()) -> ValueKind:
    """The declared kind of value, or else the kind of `data`."""
    declared = [kind for kind in get_args(ValueKind) if type_.HasField(f"{kind}_type")]
    kinds: dict[type, ValueKind] = {list: "sequence", dict: "map", type(None): "optional"}
    return declared[0] if declared else kinds.get(type(data), "tensor")


def _decode(proto: ValueProto) -> Data:
    if isinstance(proto, onnx.TensorProto):
        return to_array(proto)
    if isinstance(proto, onnx.MapProto):
        keys = [key.decode() for key in proto.string_keys] or list(proto.keys)
        return dict(zip(keys, (np.asarray(value).item() for value in _decode(proto.values)), strict=True))
    if isinstance(proto, onnx.SequenceProto):
        return [_decode(item) for kind in _PROTOS for item in getattr(proto, f"{kind}_values")]
    return next((_decode(value) for field, value in proto.ListFields() if field.name.endswith("_value")), None)


def _encode(data: Data, type_: onnx.TypeProto) -> ValueProto:
    kind = kind_of(type_, data)
    if kind == "tensor":
        return numpy_helper.from_array(np.asarray(data))
    if kind == "map":
        return _encode_map(data, type_)
    inner = getattr(type_, f"{kind}_type").elem_type
    items = data if kind == "sequence" else [] if data is None else [data]
    item_kind = kind_of(inner, *items[:1])
    protos = [_encode(item, inner) for item in items]
    content = (
        {f"{item_kind}_values": protos} if kind == "sequence" else {f"{item_kind}_value": next(iter(protos), None)}
    )
    holder: Any = _PROTOS[kind]
    return holder(elem_type=getattr(holder, item_kind.upper()), **content)


def _encode_map(data: dict[int | str, Data], type_: onnx.TypeProto) -> onnx.MapProto:
    values = [np.asarray(value, element_type(type_)) for value in data.values()]
    textual = any(isinstance(key, str) for key in data)
    key_type = type_.map_type.key_type or (onnx.TensorProto.STRING if textual else onnx.TensorProto.INT64)
    proto = onnx.MapProto(key_type=key_type, values=numpy_helper.from_list(values))
    if from_onnx(key_type).hasobject:
        proto.string_keys.extend(str(key).encode() for key in data)
    else:
        proto.keys.extend(map(int, data))
    return proto
