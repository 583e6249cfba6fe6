"""A model taken apart into its initializers and the rest, without copying the initializers' data.

Protobuf would copy a file's weights twice before NumPy sees them, and it frees a message only as a whole. So the
fields that hold them are cut out of the encoded bytes, and protobuf parses what is left.
"""

from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Initializer(NamedTuple):
    tensor: onnx.TensorProto
    raw_data: memoryview | None = None
    """Set if it was cut out of `tensor`."""
    offset: int = 0
    """Where the raw data starts in the encoded model."""


class Parts(NamedTuple):
    proto: onnx.ModelProto
    """A new message, without the main graph's dense initializers."""
    initializers: list[Initializer]


def parts_of_proto(model: onnx.ModelProto) -> Parts:
    graph = onnx.GraphProto(**_fields(model.graph, but="initializer")) if model.HasField("graph") else None
    proto = onnx.ModelProto(graph=graph, **_fields(model, but="graph"))
    return Parts(proto, [Initializer(tensor) for tensor in model.graph.initializer])


def parts_of_bytes(data: memoryview) -> Parts:
    rest, graphs = _cut(data, onnx.ModelProto.GRAPH_FIELD_NUMBER)
    parts = Parts(onnx.ModelProto.FromString(rest), [])
    for graph, graph_start in graphs:
        rest, tensors = _cut(graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
        parts.proto.graph.MergeFromString(rest)
        for tensor, tensor_start in tensors:
            rest, raw_data = _cut(tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER)
            raw, start = raw_data[-1] if raw_data else (None, 0)
            offset = graph_start + tensor_start + start
            parts.initializers.append(Initializer(onnx.TensorProto.FromString(rest), raw, offset))
    return parts


def _fields(message: Message, but: str) -> dict[str, Any]:
    """Protobuf hands over text that is not UTF-8 as bytes, and would not take those back."""
    fields = ((field.name, value) for field, value in message.ListFields() if field.name != but)
    return {name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in fields}


def _cut(message: memoryview, number: int) -> tuple[bytes, list[tuple[memoryview, int]]]:
    """An encoded message without one length-delimited field, and that field's values with where each starts."""
    kept, values, kept_from, at = [], [], 0, 0
    while at < len(message):
        key, start = _varint(message, at)
        if key & 7 == _DELIMITED:
            size, start = _varint(message, start)
            end = start + size
        elif key & 7 == _VARINT:
            end = _varint(message, start)[1]
        else:
            end = start + _FIXED_SIZES.get(key & 7, len(message))
        if end > len(message) or not key >> 3:
            raise DecodeError("a field is malformed or incomplete")
        if key == number << 3 | _DELIMITED:
            kept.append(message[kept_from:at])
            values.append((message[start:end], start))
            kept_from = end
        at = end
    return b"".join([*kept, message[kept_from:]]), values


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The integer that starts at `at`, and where it ends."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError("an integer is incomplete")
