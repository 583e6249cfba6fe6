"""Model-local functions as graphs."""

from collections.abc import Container, Iterable, Mapping

import onnx

from refinterp.model.graph import subgraphs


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
