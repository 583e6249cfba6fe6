"""Faulty readings of a node: the mistakes that an importer or a kernel is likely to make."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from refinterp.judge.case import Case, copy_of, with_attribute
from refinterp.model.dtypes import is_float, is_integer
from refinterp.model.graph import Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Tensor, outline, tensors_in, widen
from refinterp.oracle.attributes import decode
from refinterp.oracle.registry import OPERATORS, OlderDefinition, schema_of
from refinterp.text import attribute_text

AttrType: TypeAlias = onnx.defs.OpSchema.AttrType
Option: TypeAlias = onnx.defs.OpSchema.FormalParameterOption

_CONSTANTS = (np.ones_like, np.zeros_like)
_COMMON_FLOATS = (0.0, 1.0, 1e-3, 1e-5)


@dataclass(frozen=True)
class Misreading:
    text: str
    """What to say after "behaves as if"."""
    change: Callable[[Case], Case]
    """Makes a case do so. It also works on the same nodes with other tensors, to put the prediction to the test."""
    lowering: Lowering | None = None
    """A precision that the results are held to in place of the declared one."""
    erases: bool = False
    """It puts a constant in place of a tensor. That gives a constant result easily, so such a result is no evidence."""


def near_readings(case: Case, node: Node) -> Iterator[Misreading]:
    """The likeliest come first."""
    schema = schema_of(node.domain, node.op_type, case.model.opsets[node.domain])
    if schema is not None:
        if (found := as_formerly_defined(node)) is not None:
            yield found[1]
        yield from _other_opsets(node, schema)
        yield from _other_attributes(node, schema, (AttrType.INT, AttrType.FLOAT))
        yield from _other_outputs(node, schema)
        yield from _other_inputs(case, node, schema)
        yield from _other_attributes(node, schema, (AttrType.STRING, AttrType.INTS))
        yield from _ignored_attributes(node, schema)


def as_formerly_defined(node: Node) -> tuple[OlderDefinition, Misreading] | None:
    """The older definition of the node's operator, if it has one that would change this node."""
    entries = OPERATORS.get((node.domain, node.op_type), {}).values()
    older = next((entry.older for entry in entries if entry.older is not None), None)
    if older is None or not (replaced := older.restate({a.name: decode(a) for a in node.proto.attribute})):
        return None
    changed = copy_of(node)
    del changed.attribute[:]
    changed.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name not in replaced)
    changed.attribute.extend(helper.make_attribute(name, value) for name, value in replaced.items())
    return older, _replacing(older.meaning, node, changed)


def _replacing(text: str, node: Node, *new: onnx.NodeProto) -> Misreading:
    return Misreading(text, lambda case: case.with_node(node, *new))


def _setting(text: str, node: Node, name: str, value: Any) -> Misreading:
    return Misreading(text, lambda case: with_attribute(case, node, name, value))


def _other_attributes(node: Node, schema: onnx.defs.OpSchema, kinds: Container[AttrType]) -> Iterator[Misreading]:
    given = {attribute.name: decode(attribute) for attribute in node.proto.attribute}
    for name, attribute in sorted(schema.attributes.items()):
        if attribute.type not in kinds or name == "to":  # a type's number says nothing to a reader
            continue
        default = decode(attribute.default_value) if attribute.default_value.type else None
        value = given.get(name, default)
        if name in given and not attribute.required and attribute.type in (AttrType.INT, AttrType.FLOAT):
            if default is None:  # many values act as if it were ignored, and say less
                yield _setting(f"{name} were not set", node, name, None)
            elif attribute_text(default) != attribute_text(value):
                yield _setting(f"{name}={attribute_text(default)}", node, name, default)
        for other in _other_values(value, attribute):
            if attribute_text(other) != attribute_text(value):
                yield _setting(f"{name}={attribute_text(other)}", node, name, other)


def _ignored_attributes(node: Node, schema: onnx.defs.OpSchema) -> Iterator[Misreading]:
    for attribute in node.proto.attribute:
        if attribute.name in schema.attributes and not schema.attributes[attribute.name].required:
            yield _setting(f"{attribute.name} were not set", node, attribute.name, None)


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


def fitted_attributes(
    case: Case, node: Node, got: Tensor, expected: Tensor, evaluate: Callable[[Case], Data]
) -> Iterator[Misreading]:
    """Solve for each float attribute at the worst element, by the secant method. Other elements must bear it out."""
    schema = schema_of(node.domain, node.op_type, case.model.opsets[node.domain])
    if schema is None or np.count_nonzero(got != expected) < 3:
        return
    at = int(np.argmax(np.nan_to_num(np.abs(got - expected), posinf=0)))
    given = {attribute.name: attribute.f for attribute in node.proto.attribute}
    for name, attribute in schema.attributes.items():
        if attribute.type != AttrType.FLOAT:
            continue
        value = start = given.get(name, attribute.default_value.f) or 0.01
        points: list[tuple[float, float]] = []
        while len(points) < 10 and np.isfinite(value):
            result = evaluate(with_attribute(case, node, name, float(value)))
            if outline(result) != outline(got):
                break
            points.append((value, np.float64(result.flat[at] - got.flat[at])))
            (a, at_a), (b, at_b) = points[max(len(points) - 2, 0)], points[-1]
            value = 2 * start if len(points) == 1 else b - at_b * (b - a) / (at_b - at_a)
        for digits in (1, 2, 4, 6) if len(points) > 2 else ():
            fitted = float(f"{points[-1][0]:.{digits}g}")
            yield _setting(f"{name}={fitted:g}", node, name, fitted)


def _other_opsets(node: Node, schema: onnx.defs.OpSchema) -> Iterator[Misreading]:
    for version in sorted(OPERATORS.get((node.domain, node.op_type), ()), key=lambda v: abs(v - schema.since_version)):
        if version != schema.since_version:
            change = partial(Case.with_opset, domain=node.domain, version=version)
            yield Misreading(f"the model had opset {version}", change)


def _formal(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The spec's name for an input or an output."""
    formal = formals[min(index, len(formals) - 1)]
    return f"{formal.name}[{index - len(formals) + 1}]" if formal.option == Option.Variadic else formal.name


def _other_outputs(node: Node, schema: onnx.defs.OpSchema) -> Iterator[Misreading]:
    count = max(len(schema.outputs), len(node.outputs))
    names = [*node.outputs, *[""] * count][:count]
    for first in range(count):
        for second in range(count):
            if first != second and names[first]:
                changed, swapped = copy_of(node), list(names)
                swapped[first], swapped[second] = names[second], names[first]
                changed.output[:] = swapped
                pair = _formal(schema.outputs, second), _formal(schema.outputs, first)
                yield _replacing("it gave {} in place of {}".format(*pair), node, changed)


def _other_inputs(case: Case, node: Node, schema: onnx.defs.OpSchema) -> Iterator[Misreading]:
    if node.inputs and len(node.writes) == 1:
        skipped = helper.make_node("Identity", node.inputs[:1], node.writes)
        yield _replacing(f"the {node.op_type} were skipped", node, skipped)
    tensors = case.tensors
    for index, name in reversed(list(enumerate(node.inputs))):  # parameters are mistaken more often than data
        formal = _formal(schema.inputs, index)
        if name and schema.inputs[min(index, len(schema.inputs) - 1)].option == Option.Optional:
            changed = copy_of(node)
            changed.input[index] = ""
            yield _replacing(f"{formal} were not given", node, changed)
        if isinstance(tensors.get(name), np.ndarray):
            for claim, change in _other_tensors(tensors[name]):
                yield Misreading(f"{formal} {claim}", partial(_with_tensor, name, change), erases=change in _CONSTANTS)
    following = len(node.inputs)
    if 0 < following < len(schema.inputs) and schema.inputs[following].type_str == schema.inputs[0].type_str:
        data = next(tensors_in(list(case.feeds.values())), None)  # a guess at the type, which the judge will test
        if data is not None and is_float(data.dtype):
            yield Misreading(
                f"{schema.inputs[following].name} were -inf", partial(_with_lowest_input, node, data.dtype)
            )
    if len(node.inputs) == 2 and all(node.inputs):
        changed = copy_of(node)
        changed.input.reverse()
        yield _replacing("its inputs were swapped", node, changed)


def _with_tensor(name: str, change: Callable[[Tensor], Tensor], case: Case) -> Case:
    tensor = case.tensors[name]
    return case.with_tensors({name: np.asarray(change(tensor)).astype(tensor.dtype)})


def _with_lowest_input(node: Node, dtype: np.dtype, case: Case) -> Case:
    changed, name = copy_of(node), f"{node.name}:{len(node.inputs)}"
    changed.input.append(name)
    return case.with_node(node, changed).with_feeds({name: np.array(-np.inf, dtype)})


def _other_tensors(tensor: Tensor) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    if not (is_float(tensor.dtype) or is_integer(tensor.dtype)):
        return
    yield "were 1", np.ones_like
    if np.any(tensor < 0) and (is_integer(tensor.dtype) or np.any(tensor > 0)):
        yield "had its negative values clipped to 0", lambda x: np.maximum(x, 0)
    yield "were 0", np.zeros_like
    if is_float(tensor.dtype) and tensor.size == 1:
        yield "were -inf", lambda x: np.full_like(x, -np.inf)
    if tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2] > 1:
        yield "were transposed", lambda x: x.swapaxes(-1, -2)
        yield "were flipped", lambda x: x[..., ::-1, ::-1]
    if tensor.ndim > 1 and is_float(tensor.dtype) and tensor.size:
        for end, index in ("last", -1), ("first", 0):
            yield f"lacked the {end} element of each row", partial(_without_term, index, 1)
            if tensor.ndim > 2:
                yield f"lacked the {end} element of each filter", partial(_without_term, index, tensor.ndim - 1)
        for each, axis in (
            ("column", -2),
            ("filter" if tensor.ndim > 2 else "row", range(1, tensor.ndim)),
            ("tensor", None),
        ):
            yield f"were quantised to int8, with a scale for each {each}", partial(_through_int8, axis)


def _without_term(index: int, axes: int, x: Tensor) -> Tensor:
    """With one element set to zero in each block of the last `axes` axes."""
    blocks = x.reshape(*x.shape[:-axes], -1).copy()
    blocks[..., index] = 0
    return blocks.reshape(x.shape)


def _through_int8(axes: int | range | None, x: Tensor) -> Tensor:
    step = np.abs(widen(x)).max(tuple(axes) if isinstance(axes, range) else axes, keepdims=True) / 127
    return np.where(step == 0, 0, np.rint(widen(x) / step) * step)
