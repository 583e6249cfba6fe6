"""Model-local functions as graphs."""

from collections.abc import Container, Iterable, Mapping

import onnx

from refinterp.model.graph import canonical_domain, subgraphs


def functions_with_bodies(functions: Iterable[onnx.FunctionProto]) -> set[tuple[str, str]]:
    """The domain and name of each that holds an If, Loop or Scan, or calls one that does."""
    waiting = {(canonical_domain(function.domain), function.name): function for function in functions}
    found: set[tuple[str, str]] = set()

    def has_body(node: onnx.NodeProto) -> bool:
        return any(subgraphs(node)) or (canonical_domain(node.domain), node.op_type) in found

    while more := {key for key in waiting.keys() - found if any(map(has_body, waiting[key].node))}:
        found |= more
    return found


def function_body(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The body for one call: attribute references resolved, and only the inputs that the call supplies."""
    supplied = [formal for formal, actual in zip(function.input, call.input, strict=False) if actual]
    graph = onnx.GraphProto(
        name=function.name,
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in supplied],
        output=[onnx.ValueInfoProto(name=name) for name in function.output[: len(call.output)]],
    )
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    _specialise(graph.node, values, set(function.input) - set(supplied))
    return graph


def _specialise(
    nodes: Iterable[onnx.NodeProto], values: Mapping[str, onnx.AttributeProto], absent: Container[str]
) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for _, graph in subgraphs(node):
            _specialise(graph.node, values, absent)
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in values:
                attribute.CopyFrom(values[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]
