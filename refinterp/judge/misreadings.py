"""Near readings of a node: the mistakes that an importer or a kernel is likely to make."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from refinterp.judge.case import Case
from refinterp.model.dtypes import is_float, is_integer
from refinterp.model.graph import Node
from refinterp.model.values import Tensor, tensors_in
from refinterp.oracle.attributes import decode
from refinterp.oracle.registry import OPERATORS, schema_of

Variant: TypeAlias = tuple[str, Case]
"""What to say after "behaves as if", and the case that does so."""

AttrType: TypeAlias = onnx.defs.OpSchema.AttrType
Option: TypeAlias = onnx.defs.OpSchema.FormalParameterOption

_COMMON_FLOATS = (0.0, 1.0, 1e-3, 1e-5)


def near_readings(case: Case, node: Node) -> Iterator[Variant]:
    """The likeliest come first."""
    schema = schema_of(node.domain, node.op_type, case.model.opsets[node.domain])
    if schema is not None:
        yield from _other_opsets(case, node, schema)
        yield from _other_attributes(case, node, schema, (AttrType.INT, AttrType.FLOAT))
        yield from _other_outputs(case, node, schema)
        yield from _other_inputs(case, node, schema)
        yield from _other_attributes(case, node, schema, (AttrType.STRING, AttrType.INTS))
        yield from _ignored_attributes(case, node, schema)


def _copy(node: Node) -> onnx.NodeProto:
    return onnx.NodeProto.FromString(node.proto.SerializeToString())


def with_attribute(case: Case, node: Node, name: str, value: Any) -> Case:
    """None leaves the attribute out."""
    changed = _copy(node)
    kept = [attribute for attribute in node.proto.attribute if attribute.name != name]
    del changed.attribute[:]
    changed.attribute.extend(kept if value is None else [*kept, helper.make_attribute(name, value)])
    return case.with_node(node, changed)


def attribute_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(attribute_text, value[:8]))}{',...' * (len(value) > 8)}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if isinstance(value, int | str) else "..."


def _other_attributes(
    case: Case, node: Node, schema: onnx.defs.OpSchema, kinds: Container[AttrType]
) -> Iterator[Variant]:
    given = {attribute.name: decode(attribute) for attribute in node.proto.attribute}
    for name, attribute in sorted(schema.attributes.items()):
        if attribute.type not in kinds or name == "to":  # a type's number says nothing to a reader
            continue
        default = decode(attribute.default_value) if attribute.default_value.type else None
        value = given.get(name, default)
        for other in _other_values(value, attribute):
            if attribute_text(other) != attribute_text(value):
                yield f"{name}={attribute_text(other)}", with_attribute(case, node, name, other)


def _ignored_attributes(case: Case, node: Node, schema: onnx.defs.OpSchema) -> Iterator[Variant]:
    for attribute in node.proto.attribute:
        if attribute.name in schema.attributes and not schema.attributes[attribute.name].required:
            yield f"{attribute.name} were not set", with_attribute(case, node, attribute.name, None)


def _other_values(value: Any, attribute: onnx.defs.OpSchema.Attribute) -> list[Any]:
    match attribute.type:
        case AttrType.INT if attribute.name == "axis":
            return [0, 1, -1, 2, 3]
        case AttrType.INT:
            return [0, 1] + ([value - 1, value + 1] if value and value > 1 else [])
        case AttrType.FLOAT:
            return list(_COMMON_FLOATS)
        case AttrType.STRING:  # the spec lists the permitted words in its description
            return list(dict.fromkeys(re.findall(r"[A-Za-z]+(?:_[A-Za-z0-9]+)*", attribute.description)))[:120]
        case AttrType.INTS if value:
            begin, end = value[: len(value) // 2], value[len(value) // 2 :]
            return [value[::-1], *([end + begin, begin + begin, end + end] if attribute.name == "pads" else [])]
    return []


def _other_opsets(case: Case, node: Node, schema: onnx.defs.OpSchema) -> Iterator[Variant]:
    for version in sorted(OPERATORS.get((node.domain, node.op_type), ()), key=lambda v: abs(v - schema.since_version)):
        if version != schema.since_version:
            yield f"the model had opset {version}", case.with_opset(node.domain, version)


def _formal(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The spec's name for an input or an output."""
    formal = formals[min(index, len(formals) - 1)]
    return f"{formal.name}[{index - len(formals) + 1}]" if formal.option == Option.Variadic else formal.name


def _other_outputs(case: Case, node: Node, schema: onnx.defs.OpSchema) -> Iterator[Variant]:
    count = max(len(schema.outputs), len(node.outputs))
    names = [*node.outputs, *[""] * count][:count]
    for first in range(count):
        for second in range(count):
            if first != second and names[first]:
                changed, swapped = _copy(node), list(names)
                swapped[first], swapped[second] = names[second], names[first]
                changed.output[:] = swapped
                pair = _formal(schema.outputs, second), _formal(schema.outputs, first)
                yield "it gave {} in place of {}".format(*pair), case.with_node(node, changed)


def _other_inputs(case: Case, node: Node, schema: onnx.defs.OpSchema) -> Iterator[Variant]:
    if node.inputs and len(node.writes) == 1:
        skipped = helper.make_node("Identity", node.inputs[:1], node.writes)
        yield f"the {node.op_type} were skipped", case.with_node(node, skipped)
    tensors = case.tensors
    for index, name in reversed(list(enumerate(node.inputs))):  # parameters are mistaken more often than data
        formal = _formal(schema.inputs, index)
        if name and schema.inputs[min(index, len(schema.inputs) - 1)].option == Option.Optional:
            changed = _copy(node)
            changed.input[index] = ""
            yield f"{formal} were not given", case.with_node(node, changed)
        if isinstance(tensors.get(name), np.ndarray):
            for claim, other in _other_tensors(tensors[name]):
                yield f"{formal} {claim}", case.with_tensors({name: np.asarray(other).astype(tensors[name].dtype)})
    following = len(node.inputs)
    if 0 < following < len(schema.inputs) and schema.inputs[following].type_str == schema.inputs[0].type_str:
        data = next(tensors_in(list(case.feeds.values())), None)  # a guess at the type, which the judge will test
        if data is not None and is_float(data.dtype):
            changed, name = _copy(node), f"{node.name}:{following}"
            changed.input.append(name)
            feeds = {**case.feeds, name: np.array(-np.inf, data.dtype)}
            yield f"{schema.inputs[following].name} were -inf", Case(case.with_node(node, changed).model, feeds)
    if len(node.inputs) == 2 and all(node.inputs):
        changed = _copy(node)
        changed.input.reverse()
        yield "its inputs were swapped", case.with_node(node, changed)


def _other_tensors(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    if not (is_float(tensor.dtype) or is_integer(tensor.dtype)):
        return
    yield "were 1", np.ones_like(tensor)
    if np.any(tensor < 0) and (is_integer(tensor.dtype) or np.any(tensor > 0)):
        yield "had its negative values clipped to 0", np.maximum(tensor, 0)
    yield "were 0", np.zeros_like(tensor)
    if is_float(tensor.dtype) and tensor.size == 1:
        yield "were -inf", np.full_like(tensor, -np.inf)
    if tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2] > 1:
        yield "were transposed", tensor.swapaxes(-1, -2)
        yield "were flipped", tensor[..., ::-1, ::-1]
