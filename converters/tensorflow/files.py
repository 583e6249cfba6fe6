"""Reading a SavedModel or a frozen GraphDef."""

import functools
import os
from typing import Any, Callable, Dict, Iterable, NamedTuple, Set, Tuple

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from . import tables

_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class Frozen(NamedTuple):
    graph: Any
    inputs: Dict[str, Any]
    """From the names that users know to the graph's tensors."""
    outputs: Dict[str, Any]


def read_graph_def(path: str) -> Any:
    with open(path, "rb") as file:
        return tf.compat.v1.GraphDef.FromString(file.read())


def serving(path: str) -> Tuple[Any, Any]:
    """A SavedModel, which owns the variables and so must be kept, and its signature."""
    model = tf.saved_model.load(path)
    if "serving_default" not in model.signatures and len(model.signatures) != 1:
        raise ValueError(f"it has no signature serving_default, only {list(model.signatures)}; save it with one")
    return model, model.signatures.get("serving_default") or next(iter(model.signatures.values()))


@functools.lru_cache(maxsize=1)
def freeze(path: str) -> Frozen:
    if not os.path.isdir(path):
        return _with_inferred_ends(imported(read_graph_def(path)))
    _owner, signature = serving(path)
    function = convert_variables_to_constants_v2(signature, lower_control_flow=False, aggressive_inlining=True)
    graph_def = function.graph.as_graph_def()
    captured = {placeholder.name: handle for handle, placeholder in signature.graph.captures}
    for placeholder in function.inputs[len(signature._arg_keywords) :]:
        tables.build_in(graph_def, placeholder, captured[placeholder.name])
    graph = imported(graph_def)
    inputs = zip(signature._arg_keywords, function.inputs)
    outputs = zip(sorted(signature.structured_outputs), function.outputs)
    return Frozen(graph, *({name: graph.get_tensor_by_name(x.name) for name, x in ends} for ends in (inputs, outputs)))


def imported(graph_def: Any) -> Any:
    for node in graph_def.node:
        node.ClearField("device")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def _with_inferred_ends(graph: Any) -> Frozen:
    """A GraphDef names neither. The inputs are its placeholders, and the outputs are what nothing reads."""
    ops = graph.get_operations()
    if any(op.type in ("VariableV2", "VarHandleOp") for op in ops):
        raise ValueError("it has variables but not their values; freeze it, or give the SavedModel")
    inputs = {op.name: op.outputs[0] for op in ops if op.type == "Placeholder" and op.outputs[0].consumers()}
    fed = after(x.op for x in inputs.values())
    last = [op for op in ops if op in fed and op.outputs and not any(x.consumers() for x in op.outputs)]
    if not last:
        raise ValueError("it computes nothing from a placeholder")
    return Frozen(graph, inputs, {op.name: op.outputs[0] for op in last})


def after(ops: Iterable[Any], *, by_value: bool = False) -> Set[Any]:
    """These operations and all that depend on them. With `by_value`, not those that need only a shape."""
    stops = _SHAPE_ONLY if by_value else ()
    return reach(ops, lambda op: [user for x in op.outputs for user in x.consumers() if user.type not in stops])


def before(ops: Iterable[Any]) -> Set[Any]:
    return reach(ops, lambda op: [x.op for x in op.inputs])


def reach(start: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> Set[Any]:
    found = set(start)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending.extend(new)
    return found
