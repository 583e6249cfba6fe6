"""A loaded model: its graph as ONNX wrote it, with the weights held apart as arrays."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from refinterp.model.dtypes import from_onnx, to_onnx
from refinterp.model.origins import SourceFile, origin_of
from refinterp.model.values import Tensor
from refinterp.model.weights import Stored, as_stored, unpacked

SMALL_WEIGHT = 256
"""Weights up to this many elements may be shapes or axes, so shape inference must see their values."""


class Node:
    """One node. Nodes compare by identity, because ONNX does not make their names unique."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto = proto
        self.op_type: str = proto.op_type
        self.domain = canonical_domain(proto.domain)
        self.inputs: tuple[str, ...] = tuple(proto.input)
        self.outputs: tuple[str, ...] = tuple(proto.output)
        self.writes = tuple(name for name in self.outputs if name)
        self.name: str = proto.name or next(iter(self.writes), proto.op_type)
        captured = [name for _, graph in subgraphs(proto) for name in free_names(graph)]
        self.reads = tuple(name for name in dict.fromkeys([*self.inputs, *captured]) if name)
        """The inputs, and the outer tensors that the node's subgraphs use."""

    def __repr__(self) -> str:
        return f"<{self.op_type} {self.name!r}>"


@dataclass(frozen=True, eq=False)
class Model:
    """Never mutated. Models derived from one another share their weight arrays."""

    proto: onnx.ModelProto
    """Topologically sorted, and without the main graph's dense initializers."""
    weights: Mapping[str, Tensor]
    """Read-only arrays in their stored type. Sparse initializers are here too, made dense."""
    name: str = "model"
    invents_names: ClassVar[bool] = False
    """Its framework makes up the names of inputs, so one array fits one input whatever it is called."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(Node, self.proto.graph.node))

    @cached_property
    def inputs(self) -> dict[str, onnx.TypeProto]:
        """The inputs that must be fed: those with no initializer."""
        return {info.name: info.type for info in self.proto.graph.input if info.name not in self.weights}

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(info.name for info in self.proto.graph.output)

    @cached_property
    def opsets(self) -> dict[str, int]:
        return opsets_of(self.proto.opset_import)

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.writes}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def position(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def stored(self) -> Mapping[str, Stored]:
        """The weights with none unpacked, for whatever needs only their types and sizes."""
        return as_stored(self.weights)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.stored.values())

    @cached_property
    def source_files(self) -> frozenset[SourceFile]:
        """The files that the weights were loaded from."""
        return frozenset(origin.file for origin in map(origin_of, self.stored.values()) if origin)

    @cached_property
    def dense_weights(self) -> dict[str, Stored]:
        """The weights that `proto` does not hold."""
        sparse = {tensor.values.name for tensor in self.proto.graph.sparse_initializer}
        return {name: array for name, array in self.stored.items() if name not in sparse}

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """What is declared or can be inferred without running. Tensors may be missing."""
        proto = self.skeleton()
        try:
            graph = onnx.shape_inference.infer_shapes(proto).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError):
            graph = proto.graph
        found = {name: tensor_type(array.dtype, array.shape) for name, array in self.stored.items()}
        infos = (*graph.value_info, *graph.output, *graph.input)
        return found | {info.name: info.type for info in infos if info.type.WhichOneof("value")}

    def to_proto(self) -> onnx.ModelProto:
        """A standalone copy with every weight inline."""
        proto = self.copy_proto()
        for name, weight in self.dense_weights.items():
            proto.graph.initializer.append(numpy_helper.from_array(unpacked(weight), name))
        return proto

    def copy_proto(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def skeleton(self) -> onnx.ModelProto:
        """A copy in which every weight is an input, and only the small ones have their values."""
        proto = self.copy_proto()
        listed = {info.name for info in proto.graph.input}
        for name, array in self.dense_weights.items():
            if array.size <= SMALL_WEIGHT:
                proto.graph.initializer.append(numpy_helper.from_array(unpacked(array), name))
            if name not in listed:
                proto.graph.input.append(helper.make_value_info(name, tensor_type(array.dtype, array.shape)))
        return proto


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Models older than IR 3 import nothing, and mean opset 1."""
    return {canonical_domain(opset.domain): opset.version for opset in imports} or {"": 1}


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """Each graph among a node's attributes, with the attribute's name."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for graph in attribute.graphs:
            yield attribute.name, graph


def free_names(graph: onnx.GraphProto) -> list[str]:
    """The names that a subgraph takes from its enclosing scopes."""
    nodes = [Node(node) for node in graph.node]
    bound = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    bound |= {tensor.values.name for tensor in graph.sparse_initializer}
    bound |= {name for node in nodes for name in node.writes}
    used = [name for node in nodes for name in node.reads] + [info.name for info in graph.output]
    return [name for name in used if name not in bound]


def tensor_type(dtype: np.dtype, shape: Iterable[int | str | None] | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(to_onnx(dtype), None if shape is None else list(shape))


def element_type(type_: onnx.TypeProto) -> np.dtype | None:
    """The dtype of a tensor, or of the tensors inside a sequence, optional or map. None when undeclared."""
    match type_.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as kind:
            code = getattr(type_, kind).elem_type
            return from_onnx(code) if code else None
        case "sequence_type" | "optional_type" as kind:
            return element_type(getattr(type_, kind).elem_type)
        case "map_type":
            return element_type(type_.map_type.value_type)
    return None
