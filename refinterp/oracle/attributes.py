"""A node's attributes as Python values, with the schema's defaults."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import from_onnx
from refinterp.model.tensors import sparse_to_array, to_array

_WITHOUT_MEANING = {"consumed_inputs"}  # a hint for in-place execution in opset 1

_FIELDS = {
    AttributeProto.FLOAT: "f", AttributeProto.INT: "i", AttributeProto.STRING: "s", AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g", AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}  # fmt: skip


def decode(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.UNDEFINED:  # IR version 1 has no type field
        present = {descriptor.name for descriptor, _ in attribute.ListFields()}
        kind = next((kind for kind, name in _FIELDS.items() if name in present), AttributeProto.INTS)
        attribute = AttributeProto.FromString(attribute.SerializeToString())
        attribute.type = kind
    return _convert(onnx.helper.get_attribute_value(attribute))


def _convert(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    if isinstance(value, onnx.SparseTensorProto):
        return sparse_to_array(value)
    return value


def attributes_of(node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
    found = {a.name: decode(a) for a in node.attribute if a.name not in _WITHOUT_MEANING}
    if schema is None:
        return found
    declared = schema.attributes
    for name in found.keys() - declared.keys():
        raise InvalidNode(f"{schema.name}-{schema.since_version} has no attribute {name!r}")
    for name in declared.keys() - found.keys() - _WITHOUT_MEANING:
        if declared[name].required:
            raise InvalidNode(f"the attribute {name!r} is required")
        if declared[name].default_value.type != AttributeProto.UNDEFINED:
            found[name] = decode(declared[name].default_value)
    return found


def named_type(code: int | str) -> np.dtype:
    """The type that an attribute names: by its number, or in Cast-1 by its name."""
    try:
        return from_onnx(onnx.TensorProto.DataType.Value(code.upper()) if isinstance(code, str) else code)
    except (KeyError, ValueError):
        raise InvalidNode(f"{code!r} is not an element type") from None
