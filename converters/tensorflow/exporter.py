"""A SavedModel or a frozen GraphDef as ONNX. Each operation on the data counts as a layer."""

import os
from typing import Any, Dict, List

import tf2onnx

from ..naming import tensor_name
from . import conversion, files, safety

_NOT_LAYERS = ("Placeholder", "Identity", "IdentityN", "While", "StatelessWhile", "TensorListStack")
"""tf2onnx turns a loop into one recurrent operator only if nothing else reads the loop's counters and lists.
That operator gives every step, also where TensorFlow stacks only the last."""


def describe() -> str:
    return "tf2onnx " + tf2onnx.__version__


def inspect(path: str) -> Dict[str, Any]:
    return {"format": "SavedModel" if os.path.isdir(path) else "GraphDef", "unlisted": safety.unlisted_in(path)}


def unshaped(path: str) -> List[str]:
    return [name for name, tensor in files.freeze(path).inputs.items() if tensor.shape.rank is None]


def export(path: str, destination: str, request: Dict[str, Any]) -> Dict[str, Any]:
    frozen = files.freeze(path)
    found = _layers(frozen)
    tapped = {name: tensor for _, _, tensors in found for name, tensor in tensors.items()}
    graph_def = _with_taps(frozen.graph, tapped)
    for node in graph_def.node:
        for name, shape in request["shapes"].items():
            if node.name == frozen.inputs[name].op.name:
                node.attr["shape"].shape.CopyFrom(type(frozen.inputs[name].shape)(shape).as_proto())
    inputs = [tensor.name for tensor in frozen.inputs.values()]
    model = conversion.from_graph_def(graph_def, inputs, [_tap_node(number) + ":0" for number in range(len(tapped))])
    names = {tensor.name: name for name, tensor in frozen.inputs.items()}
    ordered = [names[info.name] for info in model.graph.input]
    outputs = [_output_name(frozen, name) for name in frozen.outputs]
    return dict(conversion.save(model, destination, ordered, list(tapped), outputs), layers=found)


def _output_name(frozen: files.Frozen, name: str) -> str:
    return tensor_name(name, 1) if name in frozen.inputs else name


def _layers(frozen: files.Frozen) -> List[Any]:
    """A tensor inside a loop or a branch of TensorFlow 1 can't be fetched, so it belongs to the layer that follows."""
    ops, outputs = frozen.graph.get_operations(), {name: x.name for name, x in frozen.outputs.items()}
    entries, exits = ([op for op in ops if op.type in types] for types in (("Enter", "Switch"), ("Exit", "Merge")))
    visible = files.after((x.op for x in frozen.inputs.values()), by_value=True)
    visible &= files.before(x.op for x in frozen.outputs.values())
    visible -= files.after(entries) & files.before(exits)
    found: List[Any] = []
    for op in ops:
        tensors = [x.name for x in op.outputs if x.consumers() and _is_plain(x) and x.name not in outputs.values()]
        if op in visible and op.type not in _NOT_LAYERS and tensors:
            first = int(op.name in outputs or op.name in frozen.inputs)
            found.append([op.name, op.type, {tensor_name(op.name, n): x for n, x in enumerate(tensors, 2 * first)}])
    for name, x in frozen.outputs.items():
        found.append([x.op.name, x.op.type, {_output_name(frozen, name): x.name}])
    return found


def _is_plain(tensor: Any) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool


def _with_taps(graph: Any, tapped: Dict[str, str]) -> Any:
    graph_def = graph.as_graph_def()
    taps = {tensor: _tap_node(number) for number, tensor in enumerate(tapped.values())}
    for node in graph_def.node:
        node.input[:] = [taps.get(name if ":" in name else name + ":0", name) for name in node.input]
    for number, (name, tensor) in enumerate(tapped.items()):
        node = graph_def.node.add(name=_tap_node(number), op=conversion.TAP, input=[tensor])
        node.attr["T"].type = graph.get_tensor_by_name(tensor).dtype.as_datatype_enum
        node.attr["message"].s = name.encode()
    return graph_def


def _tap_node(number: int) -> str:
    return f"refinterp_tap_{number}"
