"""A `.pt2` program as ONNX, through torch's own exporter, with its optimiser off so that every layer keeps its tensors.

The exporter numbers the nodes anew, so a name there may be another tensor's. Each layer's tensor is therefore passed
through a *tap*, an alias that becomes an Identity and is known by its stack trace.
"""

import collections
import os
from typing import Any, Dict, Iterator, List

import torch

try:
    import onnx_ir as ir
    import onnxscript
except ModuleNotFoundError as error:
    raise ImportError(f"torch needs onnxscript to convert a model; `pip install onnxscript` there ({error})") from None

from ..naming import tensor_name
from . import archive, layers, translation
from .places import Place

_TAP = "refinterp tap "
_STACK_TRACE = "pkg.torch.onnx.stack_trace"


def describe() -> str:
    return f"torch.onnx {torch.__version__.partition('+')[0]} with onnxscript {onnxscript.__version__}"


def inspect(path: str) -> Dict[str, Any]:
    return {"format": "PyTorch", "unlisted": archive.unlisted(path)}


def unshaped(path: str) -> List[str]:
    return []


def export(path: str, destination: str, request: Dict[str, Any]) -> Dict[str, Any]:
    program, places = layers.layered(archive.load(path, request["allow_code"]))
    inputs, outputs = ([node.name for node in each(program)] for each in (layers.inputs_of, layers.outputs_of))
    notes = list(_limits(program))
    _add_taps(program, [node for node in places if layers.is_real_tensor(node)])
    model, unconverted = translation.translated(program)
    tensors = _remove_taps(model.graph)
    tensors.update(zip(inputs, model.graph.inputs, strict=True))
    tensors.update(zip(outputs, model.graph.outputs, strict=True))
    by_place: Dict[Place, Dict[str, str]] = collections.defaultdict(dict)
    for node, place in places.items():
        by_place[place][tensor_name(place.name, len(by_place[place]))] = node.name
    names = {native: name for own in by_place.values() for name, native in own.items()}
    layer_of = {name: place.name for place, own in by_place.items() for name in own}
    _rename(model.graph, {names.get(native, native): tensor for native, tensor in tensors.items()}, layer_of)
    ir.save(model, destination, external_data=os.path.basename(destination) + ".data")
    found = [[p.name, p.operator, own, p.module, p.line] for p, own in by_place.items()]
    return {"layers": found, "notes": notes, "unconverted": unconverted}


def _limits(program: torch.export.ExportedProgram) -> Iterator[str]:
    """ONNX can't declare the range of a dynamic size. A least size of 2 is torch's default, which admits 0 and 1."""
    for node in layers.inputs_of(program):
        for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
            limits = program.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
            if limits is not None and (limits.lower > 2 or limits.upper.is_Integer):
                sizes = f"{limits.lower} to {limits.upper}" if limits.upper.is_Integer else f"{limits.lower} or more"
                yield f"axis {axis} of {node.name} was exported for sizes of {sizes}; other sizes run the same graph"


def _add_taps(program: torch.export.ExportedProgram, nodes: List[torch.fx.Node]) -> None:
    for node in nodes:
        tap = layers.alias_after(node, node, f"{node.name}_tap")
        tap.meta["stack_trace"] = _TAP + node.name
        node.replace_all_uses_with(tap, lambda user, tap=tap: user is not tap)
    layers.update_signature(program)


def _remove_taps(graph: ir.Graph) -> Dict[str, ir.Value]:
    """The tensors, by the names of their nodes in torch. A tap stays where its layer has no other node."""
    tensors: Dict[str, ir.Value] = {}
    taken = set()
    for node in graph:
        marker = node.metadata_props.get(_STACK_TRACE, "")
        if node.op_type != "Identity" or not marker.startswith(_TAP):
            continue
        [source], [tensor] = node.inputs, node.outputs
        if source.producer() is not None and source not in taken and len(source.uses()) == 1:
            source.shape, source.type = tensor.shape, tensor.type
            tensor.replace_all_uses_with(source, replace_graph_outputs=True)
            graph.remove(node, safe=True)
            tensor = source
        tensors[marker[len(_TAP) :]] = tensor
        taken.add(tensor)
    return tensors


def _rename(graph: ir.Graph, tensors: Dict[str, ir.Value], layer_names: Dict[str, str]) -> None:
    """The node that ends a layer is named after it, and the others `LAYER/OPERATOR_NUMBER`, as are their results."""
    names = {tensor: name for name, tensor in tensors.items()}
    layer, ended = "", set()
    for number, node in reversed(list(enumerate(ir.traversal.RecursiveGraphIterator(graph)))):
        node.metadata_props.clear()
        own = [layer_names[names[tensor]] for tensor in node.outputs if tensor in names]
        layer = own[0] if own else layer
        node.name = layer if own and layer not in ended else f"{layer}/{node.op_type}_{number}"
        ended.update(own)
        for position, tensor in enumerate(node.outputs):
            if tensor.name:
                tensor.name = names.get(tensor, f"{layer}/{node.op_type}_{number}:{position}")
    for inner in (graph, *graph.subgraphs()):
        for tensor in (*inner.inputs, *inner.initializers.values()):
            if tensor in names:
                tensor.name = names[tensor]
            elif tensor.name in tensors:
                tensor.name += ":weight"
