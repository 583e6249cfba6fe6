"""Checking that a graph's edges make sense, and putting its nodes in an order in which they can run."""

import graphlib
import heapq
from collections.abc import Iterable, Sequence

import onnx

from refinterp.errors import BadInput
from refinterp.model import work
from refinterp.model.graph import Node, canonical_domain, subgraphs


def check_and_sort(model: onnx.ModelProto, weights: Iterable[str]) -> None:
    """`weights` names the initializers that were taken out of the main graph."""
    _sort_graph(model.graph, weights, nested=False)
    for function in model.functions:
        _sort(function, function.input, function.output, nested=False)
    if model.functions:
        _check_calls(model)


def check_text(model: onnx.ModelProto) -> None:
    """Every name must be UTF-8. Documentation may be anything."""
    nodes = list(all_nodes(node for body in (model.graph, *model.functions) for node in body.node))
    graphs = [model.graph, *(graph for node in nodes for _, graph in subgraphs(node))]
    _require_text(*(item.domain for item in (*model.opset_import, *model.functions)))
    _require_text(*(item.name for item in (*graphs, *model.functions)))
    for node in nodes:
        _require_text(node.name, node.op_type, node.domain, *node.input, *(item.name for item in node.attribute))
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        _require_text(info.name, *(dim.dim_param for dim in info.type.tensor_type.shape.dim))


def _require_text(*names: object) -> None:
    for name in names:
        if not isinstance(name, str):  # protobuf hands over invalid UTF-8 as bytes
            raise BadInput(f"the name {name!r} is not valid UTF-8, so the file is corrupt; export it again")


def _unique(names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for name in names:
        _require_text(name)
        if name in found:
            raise BadInput(f"tensor {name!r} is defined twice")
        found.add(name)
    return found


def initializer_names(graph: onnx.GraphProto) -> list[str]:
    return [tensor.name for tensor in graph.initializer] + [tensor.values.name for tensor in graph.sparse_initializer]


def _sort_graph(graph: onnx.GraphProto, weights: Iterable[str], nested: bool) -> None:
    given = _unique(info.name for info in graph.input) | _unique(weights)
    _sort(graph, given, [info.name for info in graph.output], nested)


def _sort(
    body: onnx.GraphProto | onnx.FunctionProto, given: Iterable[str], outputs: Iterable[str], nested: bool
) -> None:
    """What a nested graph leaves undefined counts among its node's reads, and is looked for in the enclosing graph."""
    for proto in body.node:
        for _, graph in subgraphs(proto):
            _sort_graph(graph, initializer_names(graph), nested=True)
    nodes = [Node(proto) for proto in body.node]
    defined = _unique([*given, *(name for node in nodes for name in node.writes)])
    if not nested:
        _check_defined(nodes, outputs, defined)
    order = _order(nodes)
    if order != list(range(len(nodes))):
        protos = [onnx.NodeProto.FromString(nodes[index].proto.SerializeToString()) for index in order]
        del body.node[:]
        body.node.extend(protos)


def _check_defined(nodes: Sequence[Node], outputs: Iterable[str], defined: set[str]) -> None:
    for node in nodes:
        for name in node.reads:
            if name not in defined:
                raise BadInput(f"node {node.name!r} reads tensor {name!r}, which no input, initializer or node defines")
    for name in outputs:
        if name not in defined:
            raise BadInput(f"output {name!r} is not defined by any input, initializer or node")


def _order(nodes: Sequence[Node]) -> list[int]:
    """The topological order that stays closest to the file's."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.writes}
    needs = {index: [producers[name] for name in node.reads if name in producers] for index, node in enumerate(nodes)}
    if all(earlier < index for index, needed in needs.items() for earlier in needed):
        return list(needs)
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise BadInput(f"the graph has a cycle: {_chain([nodes[index].name for index in error.args[1]])}") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def _check_calls(model: onnx.ModelProto) -> None:
    """A few functions that each call the next one twice stand for billions of nodes."""

    def called(body: onnx.GraphProto | onnx.FunctionProto) -> list[tuple[str, str, str]]:
        return [(node.op_type, canonical_domain(node.domain), node.overload) for node in all_nodes(body.node)]

    calls = {(f.name, canonical_domain(f.domain), f.overload): called(f) for f in model.functions}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = _chain([key[0] for key in reversed(error.args[1])])
        raise BadInput(f"functions call each other in a cycle: {cycle}") from None
    sizes: dict[tuple[str, str, str], int] = {}
    for key in order:
        sizes[key] = min(sum(1 + sizes[inner] for inner in calls.get(key, ())), 1 << 64)
    added = sum(sizes.get(key, 0) for key in called(model.graph))
    work.WORK.require(work.NODE * added, f"the work of the {added:,} nodes that its function calls stand for")


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterable[onnx.NodeProto]:
    """These nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for _, graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _chain(names: list[str]) -> str:
    shown = [repr(name) for name in names]
    return " -> ".join(shown if len(shown) <= 8 else [*shown[:6], "...", shown[-1]])
