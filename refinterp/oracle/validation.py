"""Holds a node against its schema, and says what is wrong with it.

Frameworks run many nodes that bend their schema, so only what leaves a node without a meaning is refused beforehand.
The rest of the schema is consulted once an operator has failed, to tell an invalid node from an error of our own.
"""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper
from onnx.defs import OpSchema

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import to_onnx, type_name
from refinterp.model.graph import SMALL_WEIGHT, Node, tensor_type
from refinterp.model.values import Typed, narrow
from refinterp.oracle.registry import Operator
from refinterp.text import attribute_text, count

_FLAGS = {
    "align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box", "count_include_pad", "detect_negative",
    "detect_positive", "exclude_outside", "exclusive", "fmod", "input_forget", "interleaved", "inverse", "is_causal",
    "keepdims", "largest", "layout", "new_axis", "noop_with_empty_axes", "onesided", "periodic", "reverse", "saturate",
    "select_last_index", "sorted", "training_mode", "upper",
}  # fmt: skip
"""The attributes that the spec defines only for 0 and 1. Runtimes disagree on any other value."""
_STANDS_FOR = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}


def require_known(node: Node, schema: OpSchema) -> None:
    """A vendor extends an operator without a new version, so what its schema here lacks may well be valid."""
    unknown = [f"attribute {a.name!r}" for a in node.proto.attribute if a.name not in schema.attributes]
    for kind, names, most in (("input", node.inputs, schema.max_input), ("output", node.outputs, schema.max_output)):
        unknown += [f"{kind} {position}" for position, name in enumerate(names) if name and position >= most]
    if unknown:
        raise UnsupportedOperator(f"the oracle does not know the {unknown[0]} of {schema.name}")


def require_meaning(node: Node, schema: OpSchema) -> None:
    label = f"{schema.name}-{schema.since_version}"
    if len(node.inputs) > schema.max_input:
        raise InvalidNode(f"it has {len(node.inputs)} inputs, but {label} takes {schema.max_input}")
    if not node.outputs:
        raise InvalidNode("it has no output")
    declared = schema.attributes
    for attribute in (attribute for attribute in node.proto.attribute if attribute.name in declared):
        name, given, wanted = attribute.name, attribute.type, int(declared[attribute.name].type)  # type: ignore[call-overload]
        if given and wanted not in (given, _STANDS_FOR.get(given)):
            given_name, wanted_name = (AttributeProto.AttributeType.Name(kind) for kind in (given, wanted))
            raise InvalidNode(f"its attribute {name!r} must be of type {wanted_name}, not {given_name}")
        if name in _FLAGS and attribute.i not in (0, 1):
            raise InvalidNode(f"its attribute {name!r} must be 0 or 1, not {attribute.i}")


def objection_to(node: Node, schema: OpSchema, inputs: Sequence[Typed | None]) -> str | None:
    """How the node breaks its schema on these inputs, if it does."""
    if fault := next(_faults_of_inputs(node, schema, inputs), None):
        return fault
    inferred = _by_inference(node, schema, inputs)
    return inferred and f"{inferred.rstrip('. ')}, with {_shapes(inputs)}"


def objection_to_call(operator: Operator, inputs: Sequence[Typed | None], attributes: Mapping[str, Any]) -> str | None:
    """For an experimental operator of early ONNX, which has no schema but its function's signature."""
    try:
        inspect.signature(operator.function).bind(
            *inputs, **attributes, **{"ctx": None} if operator.wants_context else {}
        )
    except TypeError:
        return f"it is not defined for {count(len(inputs), 'input')} with the attributes {sorted(attributes)}"
    is_odd = not all(x is not None and isinstance(x.data, np.ndarray) and x.dtype.kind in "fiu" for x in inputs)
    return "each of its inputs must be a tensor of numbers" if is_odd else None


def misfit(inputs: Sequence[Typed | None], attributes: Mapping[str, Any]) -> str:
    """For a node whose sizes turn out not to fit, where no rule says more."""
    settings = " ".join(f"{name}={attribute_text(value)}" for name, value in attributes.items())
    return f"it is not defined for {_shapes(inputs)}" + f" and {settings}" * bool(settings)


def _shapes(inputs: Sequence[Typed | None]) -> str:
    """A few integers are shown themselves, since they are sizes or axes."""
    tensors = [x.data for x in inputs if x is not None and isinstance(x.data, np.ndarray)][:8]
    texts = (f"{list(x.shape)}{f' = {x.tolist()}' if x.dtype.kind == 'i' and 0 < x.size <= 8 else ''}" for x in tensors)
    return f"inputs of shape {', '.join(texts)}"


def _faults_of_inputs(node: Node, schema: OpSchema, inputs: Sequence[Typed | None]) -> Iterator[str]:
    if len(inputs) < schema.min_input:
        yield f"it has {count(len(inputs), 'input')}, but needs {schema.min_input}"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        yield f"it can't have {count(len(node.outputs), 'output')}"
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    first: dict[str, tuple[str, np.dtype]] = {}
    for position, value in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        choices = allowed.get(formal.type_str, [formal.type_str])
        if value is None and formal.option != OpSchema.FormalParameterOption.Optional:
            yield f"its input {formal.name} is required"
        elif value is not None and not any(re.fullmatch(_type_pattern(value), choice) for choice in choices):
            yield f"its input {formal.name} can't be {_kind(value)}"
        elif value is not None and formal.is_homogeneous:
            name, dtype = first.setdefault(formal.type_str, (formal.name, value.dtype))
            if dtype != value.dtype:
                yield f"its input {name} is {type_name(dtype)}, and {formal.name} is {type_name(value.dtype)}"


def _type_pattern(value: Typed) -> str:
    """Matches the schema's names for the types that the value may have."""
    tensor = rf"tensor\({onnx.TensorProto.DataType.Name(to_onnx(value.dtype)).lower()}\)"
    if value.data is None:
        return r"optional\(.*"
    if isinstance(value.data, dict):
        return r"map\(.*"
    content = rf"seq\(({tensor}|map.*)\)" if isinstance(value.data, list) else tensor
    return rf"(optional\()?{content}\)?"


def _kind(value: Typed) -> str:
    if isinstance(value.data, np.ndarray):
        return f"of type {type_name(value.dtype)}"
    if isinstance(value.data, list):
        return f"a sequence of {type_name(value.dtype)}"
    return "an empty optional" if value.data is None else "a map"


def _by_inference(node: Node, schema: OpSchema, inputs: Sequence[Typed | None]) -> str | None:
    """ONNX's shape inference knows most rules on ranks and sizes."""
    given = {name: value for name, value in zip(node.inputs, inputs, strict=True) if value is not None}
    if not all(isinstance(value.data, np.ndarray) for value in given.values()) or node.reads != tuple(given):
        return None
    types = {name: tensor_type(value.dtype, value.data.shape) for name, value in given.items()}
    small = {name: numpy_helper.from_array(narrow(x)) for name, x in given.items() if 0 < x.data.size <= SMALL_WEIGHT}
    opsets = [onnx.helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        onnx.shape_inference.infer_node_outputs(schema, node.proto, types, small, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return re.sub(r"\[\w+Error\] |\(op_type:.*?\): |\s*==> Context.*", "", str(error), flags=re.DOTALL).strip()
    except (RuntimeError, ValueError, IndexError):  # its own code trips over some such nodes
        return None
    return None
