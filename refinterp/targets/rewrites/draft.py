"""A model while it is being rewritten."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx

from refinterp.errors import RefinterpError
from refinterp.model.analysis import constant_nodes
from refinterp.model.extract import ancestors, extract
from refinterp.model.graph import Model, Node, subgraphs
from refinterp.model.names import Names
from refinterp.model.values import Tensor
from refinterp.oracle.interpreter import Interpreter


class Draft:
    """`proto` and `weights` may be changed. `source` stays as it was, and answers questions."""

    def __init__(self, source: Model, *, as_shipped: bool = True) -> None:
        self.source, self.as_shipped = source, as_shipped
        self.proto, self.weights = source.copy_proto(), dict(source.weights)
        self.graph = self.proto.graph
        self.changes: list[str] = []
        """What has been rewritten, in words for the report."""
        self._folded: set[Node] = set()

    def shape(self, name: str) -> tuple[int | None, ...] | None:
        type_ = self.source.types.get(name, onnx.TypeProto()).tensor_type
        if not type_.HasField("shape"):
            return None
        return tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in type_.shape.dim)

    def constant(self, name: str) -> Tensor | None:
        """The tensor's value, if it depends on no input."""
        if name in self.weights:
            return self.weights[name]
        if self.source.producers.get(name) not in self._constant_nodes:
            return None
        nodes = ancestors(self.source, [name], ())
        try:
            value = Interpreter(extract(self.source, nodes, {}, [name]), precision="declared").run_typed({})[name]
        except RefinterpError:
            return None
        if not isinstance(value.data, np.ndarray):
            return None
        self._folded.update(nodes)
        return value.data.astype(value.dtype)

    def add_weight(self, stem: str, value: Tensor) -> str:
        name = self.fresh_name(stem)
        self.weights[name] = value
        return name

    def fresh_name(self, stem: str) -> str:
        return self._names.fresh(stem)

    def fold(self) -> bool:
        """Drop the nodes that `constant` evaluated, if no other node reads them now. Tells whether any were."""
        read: set[str] = set()
        dropped = []
        for index, node in reversed(list(enumerate(self.source.nodes))):
            unread = node in self._folded and not read.intersection(node.writes)
            outputs = [name for name in node.writes if unread and name in self.source.outputs]
            values = {name: value for name in outputs if (value := self.constant(name)) is not None}
            if unread and len(values) == len(outputs):
                self.weights |= values
                dropped.append(node.op_type)
                del self.graph.node[index]
            else:
                read.update(Node(self.graph.node[index]).reads)
        if dropped:
            operators = ", ".join(sorted(set(dropped)))
            self.changes.append(f"constant {operators} nodes computed by refinterp, not by the target")
        return bool(dropped)

    def finish(self) -> Model:
        """Weights that nothing uses any more are left out."""
        used = {name for node in self.graph.node for name in Node(node).reads} | {i.name for i in self.graph.output}
        for index in reversed(range(len(self.graph.input))):
            if (name := self.graph.input[index].name) in self.weights and name not in used:
                del self.graph.input[index]
        return Model(
            self.proto, {name: array for name, array in self.weights.items() if name in used}, self.source.name
        )

    @cached_property
    def _constant_nodes(self) -> set[Node]:
        return constant_nodes(self.source)

    @cached_property
    def _names(self) -> Names:
        return Names([*self.weights, *tensor_names(self.graph)])


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and every graph nested in it."""
    yield graph
    for node in graph.node:
        for _, inner in subgraphs(node):
            yield from graphs_in(inner)


def tensor_names(outer: onnx.GraphProto) -> Iterator[str]:
    for graph in graphs_in(outer):
        yield from (item.name for item in (*graph.input, *graph.initializer))
        yield from (name for node in graph.node for name in node.output if name)
