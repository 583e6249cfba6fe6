"""Finds the operations that run Python or touch files and networks, from the protobuf alone."""

import os
import re
from typing import Any, Dict, Iterable, Iterator, List, Set

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from .files import reach, read_graph_def

_HARMLESS_STATE = re.compile(
    r"Assert|If|While|Case|StatefulPartitionedCall|Multinomial|TruncatedNormal|Random(?!Dataset|.*Queue)\w+|"
    r"Variable(V2|Shape)?|VarHandleOp|VarIsInitializedOp|(Read|Assign\w*)VariableOp|Resource(Gather|Scatter)\w*|"
    r"(Destroy|DisableCopyOn)\w+|TensorArray\w*|Stack\w*|(Mutable\w*)?HashTable\w*|LookupTable\w+|"
    r"InitializeTable(V2)?|Resource(Sparse)?Apply\w+"
)
_CHECKPOINTS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints"}
_HARMFUL_WITHOUT_STATE = re.compile(r"\w*(PyFunc|Files?$|Dataset|Debug|Rpc)\w*|ImmutableConst|Abort")


def code_in(path: str) -> List[str]:
    if not os.path.isdir(path):
        return _harmful(_Graph(read_graph_def(path)).operations())
    with open(os.path.join(path, "saved_model.pb"), "rb") as file:
        return [reason for meta in SavedModel.FromString(file.read()).meta_graphs for reason in _code_in_saved(meta)]


def _code_in_saved(meta: Any) -> List[str]:
    """Every SavedModel can write and read its checkpoint. Loading only reads it, and nothing else may do either."""
    graph = _Graph(meta.graph_def)
    used = [info.name for signature in meta.signature_def.values() for info in signature.outputs.values()]
    used += [name for collection in meta.collection_def.values() for name in collection.node_list.value]
    used += [_function(name) for name in meta.object_graph_def.concrete_functions]
    restoring = graph.run_by([meta.saver_def.restore_op_name]) - {"RestoreV2"}
    return _harmful(graph.run_by(used) | restoring | (graph.operations() - _CHECKPOINTS))


def _harmful(operations: Set[str]) -> List[str]:
    def is_harmful(name: str) -> bool:
        has_state = getattr(op_def_registry.get(name), "is_stateful", False)
        return bool(_HARMFUL_WITHOUT_STATE.fullmatch(name)) or (has_state and not _HARMLESS_STATE.fullmatch(name))

    return [f"the operation {name}" for name in sorted(operations) if is_harmful(name)]


class _Graph:
    """The main graph's nodes and the library's functions, each of which runs as a whole."""

    def __init__(self, graph: Any) -> None:
        self._parts: Dict[str, List[Any]] = {}
        for node in graph.node:
            self._parts.setdefault(node.name, []).append(node)
        for function in graph.library.function:
            self._parts.setdefault(_function(function.signature.name), []).extend(function.node_def)

    def operations(self) -> Set[str]:
        return {node.op for nodes in self._parts.values() for node in nodes}

    def run_by(self, names: Iterable[str]) -> Set[str]:
        return {node.op for name in reach(map(_node, names), self._needs) for node in self._parts.get(name, ())}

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
