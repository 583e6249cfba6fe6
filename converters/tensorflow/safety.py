"""Finds the operations that `harmless.toml` does not list, from the protobuf alone."""

import os
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Set

import tomllib
from google.protobuf.message import Message
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from .files import reach, read_graph_def

_LISTS = tomllib.loads(Path(__file__).with_name("harmless.toml").read_text(encoding="utf-8"))
_HARMLESS = {name for names in _LISTS.values() for name in names.split()}
_CHECKPOINTS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints"}


def unlisted_in(path: str) -> List[str]:
    if os.path.isdir(path):
        with open(os.path.join(path, "saved_model.pb"), "rb") as file:
            operations = {name for meta in SavedModel.FromString(file.read()).meta_graphs for name in _in_saved(meta)}
    else:
        operations = _Graph(read_graph_def(path)).operations()
    return [f"the operation {name}" for name in sorted(operations - _HARMLESS)]


def _in_saved(meta: Any) -> Set[str]:
    """Its operations, less those of its saver: every SavedModel can write and read its checkpoint.

    Loading may read the checkpoint at the path that it feeds. Nothing else may lead to the saver's operations.
    """
    graph, saver = _Graph(meta.graph_def), meta.saver_def
    holders = [*meta.signature_def.values(), *meta.collection_def.values(), meta.object_graph_def]
    mentioned = {text for holder in holders for text in _texts_in(holder)}
    # TensorFlow may run such a function in place of another one.
    mentioned |= {f.signature.name for f in meta.graph_def.library.function if "api_implements" in f.attr}
    run = graph.run_by([*map(_node, mentioned), *map(_function, mentioned)])
    if not meta.HasField("object_graph_def"):  # with one, TensorFlow reads the checkpoint without the graph's help
        fed = _node(saver.filename_tensor_name)
        readers = {x.name for x in meta.graph_def.node if x.op == "RestoreV2" and _node(x.input[0]) == fed}
        run |= graph.run_by([_node(saver.restore_op_name)]) - readers
    return graph.operations() - (_CHECKPOINTS - graph.operations(run))


def _texts_in(value: Any) -> Iterator[str]:
    """Every string in a protobuf, keys included. Any of them may name a node or a function."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Message):
        for _, field in value.ListFields():
            yield from _texts_in(field)
    elif not isinstance(value, (bytes, int, float)):
        for item in value.items() if hasattr(value, "items") else value:
            yield from _texts_in(item)


class _Graph:
    """The main graph's nodes and the library's functions, each of which runs as a whole."""

    def __init__(self, graph: Any) -> None:
        self._parts: Dict[str, List[Any]] = {}
        for node in graph.node:
            self._parts.setdefault(node.name, []).append(node)
        for function in graph.library.function:
            self._parts.setdefault(_function(function.signature.name), []).extend(function.node_def)

    def operations(self, parts: Optional[Iterable[str]] = None) -> Set[str]:
        """Those of these parts or of all, less calls of functions. A function can't take an operation's place."""
        names = {node.op for part in (self._parts if parts is None else parts) for node in self._parts.get(part, ())}
        return {name for name in names if _function(name) not in self._parts or op_def_registry.get(name)}

    def run_by(self, parts: Iterable[str]) -> Set[str]:
        """The nodes and functions that run when these do."""
        return reach(parts, self._needs)

    def _needs(self, name: str) -> Iterator[str]:
        for node in self._parts.get(name, ()):
            yield _function(node.op)
            yield from _functions_in(node)
            yield from map(_node, node.input if node.name == name else ())


def _functions_in(holder: Any) -> Iterator[str]:
    for attribute in holder.attr.values():
        for function in (attribute.func, *attribute.list.func):
            yield _function(function.name)
            yield from _functions_in(function)


def _node(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _function(name: str) -> str:
    """No node can be called this."""
    return name + "()"
