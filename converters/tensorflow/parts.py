"""A part of a frozen graph as a GraphDef of its own, in which the fed tensors are placeholders."""

import functools
from typing import Any, Dict, Iterable, List, Tuple

import tensorflow as tf

from ..cutting import CannotCut, Part, unknown_tensor, unlisted_input
from . import files

_ONLY_ORDERING = ("NoOp", "Assert")
"""Waiting for these changes no value, and would run layers outside the part."""


def cut(frozen: files.Frozen, part: Part) -> Tuple[Any, Dict[int, str]]:
    """The GraphDef, and by their positions in the part the names of the tensors that it must be fed."""
    graph_def = tf.compat.v1.GraphDef(versions=frozen.graph.graph_def_versions)
    given = [frozen.inputs[x["name"]] if x["native"] is None else _find(frozen, x["native"]) for x in part["inputs"]]
    fed = {x.name: f"part_input_{n}" for n, x in enumerate(given) if part["inputs"][n]["native"] is not None}
    outputs = [_find(frozen, name).op for name in part["outputs"]]
    needed = files.reach(outputs, lambda op: [x.op for x in op.inputs if x.name not in fed] + _awaited(op))
    for name, x in frozen.inputs.items():
        if x.op in needed and not any(x is listed for listed in given):
            raise unlisted_input(name)
    read = {x.name for op in needed for x in op.inputs} | set(part["outputs"])
    inputs = {n: fed[x.name] + ":0" if x.name in fed else x.name for n, x in enumerate(given) if x.name in read}
    for position in inputs:
        if given[position].name in fed:
            graph_def.node.append(_placeholder(fed[given[position].name], given[position], part["inputs"][position]))
    for op in frozen.graph.get_operations():
        if op in needed:
            graph_def.node.append(_rewired(op, fed))
    graph_def.library.function.extend(_called(frozen.graph, graph_def.node))
    return graph_def, inputs


def _find(frozen: files.Frozen, name: str) -> Any:
    try:
        tensor = frozen.graph.get_tensor_by_name(name)
    except (KeyError, ValueError):
        raise unknown_tensor(name) from None
    if tensor.dtype in (tf.resource, tf.variant):
        raise CannotCut(f"{name!r} is a {tensor.dtype.name}, which can't be fed or fetched")
    return tensor


def _awaited(op: Any) -> List[Any]:
    return [other for other in op.control_inputs if other.type not in _ONLY_ORDERING]


def _placeholder(name: str, tensor: Any, listed: Dict[str, Any]) -> Any:
    """It has the static shape that the tensor has in the model, so that Grappler knows as much as it does there."""
    shape = tf.TensorShape(listed["shape"])
    if not tensor.shape.is_compatible_with(shape):
        raise CannotCut(f"{tensor.name!r} has the shape {tensor.shape} in TensorFlow, not {shape}")
    node = tf.compat.v1.NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom((shape if tensor.shape.rank is None else tensor.shape).as_proto())
    return node


def _rewired(op: Any, fed: Dict[str, str]) -> Any:
    node = op.node_def
    node.input[:] = [fed.get(x.name, x.name) for x in op.inputs] + ["^" + other.name for other in _awaited(op)]
    node.attr.pop("_class", None)  # it places the node with another, which may be gone
    return node


def _called(graph: Any, nodes: Iterable[Any]) -> List[Any]:
    """The functions that these nodes call, directly or through others."""

    def names_in(nodes: Iterable[Any]) -> List[str]:
        attributes = [attribute for node in nodes for attribute in node.attr.values()]
        names = [node.op for node in nodes] + [f.name for x in attributes for f in (x.func, *x.list.func)]
        return [name for name in names if name in library]

    library = {function.signature.name: function for function in _library(graph).function}
    return [
        library[name] for name in sorted(files.reach(names_in(nodes), lambda name: names_in(library[name].node_def)))
    ]


@functools.lru_cache(maxsize=1)
def _library(graph: Any) -> Any:
    return graph.as_graph_def().library
