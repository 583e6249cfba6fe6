"""Checking that a graph's edges make sense, and putting its nodes in an order in which they can run."""

import graphlib
import heapq
from collections.abc import Iterable, Sequence

import onnx

from refinterp.errors import BadInput
from refinterp.model.graph import Node, subgraphs


def check_and_sort(model: onnx.ModelProto, weights: Iterable[str]) -> None:
    """`weights` names the initializers that were taken out of the main graph."""
    _sort_graph(model.graph, weights, nested=False)
    for function in model.functions:
        _sort(function, function.input, function.output, nested=False)
    _check_calls(model.functions)


def _unique(names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for name in names:
        if not isinstance(name, str):  # protobuf hands over invalid UTF-8 as bytes
            raise BadInput(f"the name {name!r} is not valid UTF-8")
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


def _check_calls(functions: Iterable[onnx.FunctionProto]) -> None:
    callers: graphlib.TopologicalSorter[tuple[str, str, str]] = graphlib.TopologicalSorter()
    for function in functions:
        for node in all_nodes(function.node):
            callers.add((node.op_type, node.domain, node.overload), (function.name, function.domain, function.overload))
    try:
        callers.prepare()
    except graphlib.CycleError as error:
        raise BadInput(f"functions call each other in a cycle: {_chain([key[0] for key in error.args[1]])}") from None


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterable[onnx.NodeProto]:
    """These nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for _, graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _chain(names: list[str]) -> str:
    shown = [repr(name) for name in names]
    return " -> ".join(shown if len(shown) <= 8 else [*shown[:6], "...", shown[-1]])
