"""Simpler variants of a case. Each may be invalid, which `with_sound_outputs` finds out."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx

from refinterp.conform.graphs.tameness import Unfit, tame_results
from refinterp.judge.case import Case, copy_of, cut_out, with_attribute
from refinterp.model.analysis import constant_nodes
from refinterp.model.extract import boundary
from refinterp.model.graph import Model, Node
from refinterp.model.values import Tensor
from refinterp.oracle.plan import Linker
from refinterp.oracle.registry import schema_of
from refinterp.tensors.layout import with_output_types

STAND_IN = "Relu"
"""Takes the place of a node that only has to be there, so that faults which differ in that node look alike."""


def values_of(case: Case) -> dict[str, Tensor]:
    """Every tensor, as the oracle computes it. Raises `Unfit` if a node is invalid or not tame."""
    known, linker = {name: np.asarray(x) for name, x in case.tensors.items()}, Linker.of(case.model)
    for node in case.model.nodes:
        known |= tame_results(node, known, linker)
    return known


def with_sound_outputs(case: Case) -> Case | None:
    """The case with the type and rank of each output declared. None if it could not be a random graph's part."""
    try:
        values = values_of(case)
        model = with_output_types(case.model, [values[name] for name in case.model.outputs])
        onnx.checker.check_model(model.to_proto(), full_check=True)
    except (Unfit, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    return Case(model, case.feeds)


def part_of(case: Case, nodes: Sequence[Node], values: dict[str, Tensor], shown: Collection[str]) -> Case:
    """These nodes alone. What they read from others stays a constant if it was one, and is otherwise fed.

    The outputs are those of `shown` that they compute, and the results of nodes that nothing reads.
    """
    folded = {name: values[name] for node in constant_nodes(case.model) - set(nodes) for name in node.writes}
    model, read = Model(case.model.proto, {**case.model.weights, **folded}, case.model.name), _read_by(nodes)
    ends = {node.writes[0] for node in nodes if read.isdisjoint(node.writes)}
    return cut_out(model, nodes, values, [y for node in nodes for y in node.writes if y in shown or y in ends])


def parts_of(case: Case, nodes: Sequence[Node], values: dict[str, Tensor], shown: Collection[str]) -> Iterator[Case]:
    """The `part_of`, whose new inputs have fixed sizes. Then the same with the sizes open that the graph left open."""
    yield (part := part_of(case, nodes, values, shown))
    proto = part.model.copy_proto()
    for info in proto.graph.input if _is_dynamic(case) else ():
        if info.name in case.model.types and case.model.types[info.name].tensor_type.HasField("shape"):
            info.type.CopyFrom(case.model.types[info.name])
    if proto != part.model.proto:
        yield Case(Model(proto, part.model.weights, part.model.name), part.feeds)


def variants(case: Case, kept: Collection[str]) -> Iterator[Case]:
    """Each is one step simpler than the case, the boldest first. The `kept` tensors stay outputs."""
    model, values = case.model, values_of(case)
    for node in model.nodes:
        if set(kept).isdisjoint(node.writes) and len(model.nodes) > 1:
            yield from parts_of(case, [other for other in model.nodes if other is not node], values, model.outputs)
    for name in model.outputs:
        if name not in kept and name in model.consumers:
            yield part_of(case, model.nodes, values, set(model.outputs) - {name})
    for node in model.nodes:
        yield from _bypassed(case, node, kept)
    if _is_dynamic(case):
        yield case.with_tensors({})
    for node in model.nodes if len(model.nodes) > 1 else ():
        yield from _stood_in_for(case, node, values)
    for node in model.nodes:
        schema = schema_of(node.domain, node.op_type, model.opsets[node.domain])
        for attribute in node.proto.attribute:
            # Many importers can't do without a convolution's `kernel_shape`, which says nothing new in any case.
            if schema and not schema.attributes[attribute.name].required and attribute.name != "kernel_shape":
                yield with_attribute(case, node, attribute.name, None)


def _bypassed(case: Case, node: Node, kept: Collection[str]) -> Iterator[Case]:
    """With one of the node's inputs in the place of its result."""
    model, [result, *further] = case.model, node.writes
    for source in node.reads if not further else ():
        if source in model.producers and source not in kept:
            yield _rebuilt(case, {node: None}, {source: result})
        elif source in case.feeds and result not in model.outputs:
            yield _rebuilt(case, {node: None}, {result: source})


def _stood_in_for(case: Case, node: Node, values: dict[str, Tensor]) -> Iterator[Case]:
    """The stand-in reads one of the node's inputs. If those are all given, it is fed the node's result."""
    [result, *further] = node.writes
    if further or node.op_type == STAND_IN or values[result].dtype.kind != "f":
        return
    sources, fed = [name for name in node.reads if name in case.model.producers], f"{result}_before"
    for source in sources or [fed]:
        stand_in = onnx.helper.make_node(STAND_IN, [source], [result], node.name)
        yield _rebuilt(case.with_feeds({fed: values[result]}), {node: stand_in}, {})


def _rebuilt(case: Case, replaced: dict[Node, onnx.NodeProto | None], renamed: dict[str, str]) -> Case:
    """With some nodes replaced or left out, some tensors renamed, and no node that leads to no output."""
    outputs = list(dict.fromkeys(renamed.get(name, name) for name in case.model.outputs))
    nodes, needed = list[Node](), set(outputs)
    for old in reversed(case.model.nodes):
        if (proto := replaced.get(old, copy_of(old))) is not None:
            for names in (proto.input, proto.output):
                names[:] = [renamed.get(name, name) for name in names]
            if not needed.isdisjoint(proto.output):
                nodes.insert(0, Node(proto))
                needed.update(proto.input)
    return cut_out(case.model, nodes, {x: case.feeds[x] for x in boundary(nodes) if x in case.feeds}, outputs)


def _is_dynamic(case: Case) -> bool:
    return any(side.dim_param for type_ in case.model.inputs.values() for side in type_.tensor_type.shape.dim)


def _read_by(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name in node.reads}
