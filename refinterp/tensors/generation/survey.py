"""What a model does with its inputs, found without running it."""

import copy
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import onnx
import onnx.inliner

from refinterp.model.graph import Model, Node, subgraphs
from refinterp.model.tensors import DeclaredShape, Shape, declared_shape, to_array
from refinterp.model.values import Tensor
from refinterp.model.wiring import all_nodes

# Operators that hand on their first input: whole, or some of its values in another arrangement.
_COPIES = {"Identity", "Cast", "CastLike", "Optional", "OptionalGetElement"}
_MOVES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split", "Pad"}
_MOVES |= {"Gather", "GatherElements", "GatherND", "Compress", "ArrayFeatureExtractor", "SequenceAt"}

_VOCABULARIES = ["string_vocabulary", "cats_strings", "keys_strings", "pool_strings", "classes_strings"]
_VOCABULARIES += ["int64_vocabulary", "cats_int64s", "keys_int64s", "pool_int64s"]

Place = tuple[str, int]
"""An input, and one of its axes."""


class Use(NamedTuple):
    node: Node
    slot: int
    """Which of the node's inputs holds the values."""
    whole: bool
    """The node sees the input in its own shape."""

    def attribute(self, name: str, default: Any) -> Any:
        return attribute(self.node, name, default)


def attribute(node: Node, name: str, default: Any) -> Any:
    """A value of another type than `default` counts as absent: naming an invalid node is left to the oracle."""
    values = (
        onnx.helper.get_attribute_value(a) for a in node.proto.attribute if a.name == name and not a.ref_attr_name
    )
    return next((value for value in values if isinstance(value, type(default))), default)


def is_called(name: str, pattern: str) -> bool:
    """Whether the pattern matches whole words of the name, be it in snake case or camel case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", name).lower()
    return bool(re.search(rf"\b({pattern})s?\b", words))


def is_nameless(dim: str) -> bool:
    return bool(re.fullmatch(r"\??|unk__\d+", dim))


def innermost(type_: onnx.TypeProto) -> onnx.TypeProto:
    """The type of the tensors inside a sequence, optional or map."""
    match type_.WhichOneof("value"):
        case "sequence_type" | "optional_type" as kind:
            return innermost(getattr(type_, kind).elem_type)
        case "map_type":
            return innermost(type_.map_type.value_type)
    return type_


class Survey:
    def __init__(self, model: Model) -> None:
        self.model = _inlined(model)
        self.shapes: Mapping[str, Shape] = {}
        """The inputs' shapes, once they are chosen."""
        nested = (proto for node in self.model.nodes for _, graph in subgraphs(node.proto) for proto in graph.node)
        self._readers: dict[str, list[tuple[Node, int]]] = {}
        self._returned: dict[str, list[str]] = {}
        """For the result of a branch, the output of its If."""
        self._constants: dict[str, onnx.TensorProto] = {}
        self._types: Mapping[str, onnx.TypeProto] | None = None
        for node in (*self.model.nodes, *map(Node, all_nodes(nested))):
            for slot, name in enumerate(node.inputs):
                self._readers.setdefault(name, []).append((node, slot))
            self._constants |= {t.name: t for _, graph in subgraphs(node.proto) for t in graph.initializer}
            for _, graph in subgraphs(node.proto) if node.op_type == "If" else ():
                for info, outer in zip(graph.output, node.outputs, strict=False):
                    self._returned.setdefault(info.name, []).append(outer)
            if node.op_type == "Constant" and (value := attribute(node, "value", onnx.TensorProto())).data_type:
                self._constants |= dict.fromkeys(node.writes, value)

    def with_shapes(self, shapes: Mapping[str, Shape]) -> "Survey":
        survey = copy.copy(self)
        survey.shapes, survey._types = shapes, None
        return survey

    def _inferred(self) -> Mapping[str, onnx.TypeProto]:
        """The tensors' types, given the chosen shapes. Most models never need them."""
        if self._types is None:
            proto = self.model.copy_proto()
            for info in proto.graph.input:
                if info.name in self.shapes and info.type.HasField("tensor_type"):
                    element = info.type.tensor_type.elem_type
                    info.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, self.shapes[info.name]))
            self._types = Model(proto, self.model.weights).types
        return self._types

    def flow(self, name: str) -> Iterator[tuple[str, bool]]:
        """The tensors that hold this one's values unchanged, nearest first, and whether each has its shape."""
        pending, seen = deque([(name, True)]), {name, ""}
        while pending:
            tensor, whole = pending.popleft()
            yield tensor, whole
            following = [(outer, whole) for outer in self._returned.get(tensor, ())]
            for node, slot in self._readers.get(tensor, ()):
                following += [(onward, whole and node.op_type in _COPIES) for onward in _handed_on(node, slot)]
            for onward, is_whole in following:
                if onward not in seen:
                    seen.add(onward)
                    pending.append((onward, is_whole))

    def uses(self, name: str) -> Iterator[Use]:
        """The nodes that an input's values reach unchanged, nearest first."""
        for tensor, whole in self.flow(name):
            yield from (Use(node, slot, whole) for node, slot in self._readers.get(tensor, ()) if node.outputs)

    def constant(self, name: str) -> Tensor | None:
        return to_array(self._constants[name]) if name in self._constants else self.model.weights.get(name)

    def declared(self, name: str) -> DeclaredShape:
        """An input's declaration. One that leaves its rank open has that of its chosen shape."""
        shape = declared_shape(self.model.inputs[name])
        return ("",) * len(self.shapes.get(name, ())) if shape is None else shape

    def dynamic_sizes(self, name: str, shape: Shape) -> list[int]:
        """The sizes in `shape` that the input's declaration leaves open."""
        declared = declared_shape(innermost(self.model.inputs[name])) or ()
        return [size for dim, size in zip(declared, shape, strict=False) if isinstance(dim, str)]

    def shape(self, name: str) -> DeclaredShape:
        """Empty when it is unknown."""
        if (constant := self.constant(name)) is not None:
            return constant.shape
        if name in self.shapes:
            return self.shapes[name]
        type_ = self.model.inputs.get(name) or self._inferred().get(name)
        return () if type_ is None else declared_shape(type_) or ()

    def size(self, name: str, axis: int) -> int | None:
        shape = self.shape(name)
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else None

    def vocabulary(self, name: str) -> list[Any]:
        """The categories or words that the first encoder of this input knows."""
        for use in self.uses(name):
            for key in _VOCABULARIES:
                if words := use.attribute(key, []):
                    return [word.decode(errors="replace") if isinstance(word, bytes) else word for word in words]
        return []


def _handed_on(node: Node, slot: int) -> list[str]:
    if node.op_type in ("Loop", "Scan"):
        body = attribute(node, "body", onnx.GraphProto()).input
        return [body[slot].name] if slot < len(body) and (node.op_type == "Scan" or slot >= 2) else []
    if node.op_type == "Concat" or (node.op_type == "Where" and slot > 0):
        return list(node.writes)
    return list(node.writes) if slot == 0 and node.op_type in _COPIES | _MOVES else []


def _inlined(model: Model) -> Model:
    if not model.proto.functions:
        return model
    try:
        return Model(onnx.inliner.inline_local_functions(model.proto), model.weights)
    except (RuntimeError, ValueError, onnx.checker.ValidationError):
        return model
