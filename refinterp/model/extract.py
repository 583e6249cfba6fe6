"""New models made from a model: with more tensors exposed, or from some of its nodes."""

from collections.abc import Container, Iterable, Mapping, Sequence

import onnx
from onnx import helper

from refinterp.model.graph import Model, Node, element_type, tensor_type
from refinterp.model.values import Data, typed
from refinterp.model.weights import as_arrays


def expose(model: Model, names: Iterable[str]) -> Model:
    """The same model with these tensors as further outputs."""
    proto = model.copy_proto()
    known = set(model.outputs)
    proto.graph.output.extend(_output_info(model, name) for name in dict.fromkeys(names) if name not in known)
    return Model(proto, model.weights, model.name)


def extract(model: Model, nodes: Sequence[Node], feeds: Mapping[str, Data], outputs: Iterable[str]) -> Model:
    """A model of `nodes` alone. What they read from outside is a weight, or else an input shaped like its feed."""
    proto = onnx.ModelProto(
        ir_version=model.proto.ir_version, opset_import=model.proto.opset_import, functions=model.proto.functions
    )
    graph = proto.graph
    graph.name = model.proto.graph.name or "segment"
    graph.node.extend(node.proto for node in nodes)
    outside = boundary(nodes)
    weights = as_arrays({name: model.stored[name] for name in outside if name in model.stored})
    graph.input.extend(
        helper.make_value_info(name, _type_of(model, name, feeds[name])) for name in outside if name not in weights
    )
    # A weight that is also an input can't be folded as a constant, so it has to stay one.
    graph.input.extend(info for info in model.proto.graph.input if info.name in weights)
    graph.output.extend(_output_info(model, name) for name in outputs)
    return Model(proto, weights, model.name)


def admitting_shapes(model: Model, feeds: Iterable[Mapping[str, Data]]) -> Model:
    """The same model, with each fixed size of an input left open where one of `feeds` has another."""
    proto = model.copy_proto()
    for values in feeds:
        for info in proto.graph.input:
            sizes = getattr(values.get(info.name), "shape", ())
            for dim, size in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
                if dim.HasField("dim_value") and dim.dim_value != size:
                    dim.Clear()
    return Model(proto, model.weights, model.name)


def boundary(nodes: Sequence[Node]) -> list[str]:
    """The tensors that `nodes` read and don't write."""
    written = {name for node in nodes for name in node.writes}
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name not in written))


def ancestors(model: Model, outputs: Iterable[str], known: Container[str]) -> list[Node]:
    """The nodes, in graph order, that compute `outputs` from the `known` tensors."""
    pending = [model.producers[name] for name in outputs if name in model.producers]
    found = set(pending)
    while pending:
        for name in pending.pop().reads:
            producer = model.producers.get(name)
            if producer is not None and producer not in found and name not in known:
                found.add(producer)
                pending.append(producer)
    return sorted(found, key=model.position.__getitem__)


def _output_info(model: Model, name: str) -> onnx.ValueInfoProto:
    """Only the element type is stated: a target must not be handed the shape that it is judged on."""
    info = onnx.ValueInfoProto(name=name)
    if name in model.types and element_type(model.types[name]) is not None:
        info.type.CopyFrom(model.types[name])
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    return info


def _type_of(model: Model, name: str, data: Data) -> onnx.TypeProto:
    declared = model.types.get(name)
    if declared is not None and (name in model.inputs or not declared.HasField("tensor_type")):
        return declared
    if isinstance(data, list):
        return helper.make_sequence_type_proto(tensor_type(typed(data).dtype, None))
    return tensor_type(typed(data).dtype, data.shape)
