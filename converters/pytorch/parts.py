"""A part of a program as a graph of its own, in which the fed tensors are placeholders."""

import copy
from typing import Any, Dict, List, NamedTuple, Optional, Set

import torch
from torch.fx import Graph, GraphModule, Node

from ..cutting import CannotCut, Part, unknown_tensor, unlisted_input
from . import layers

_aten = torch.ops.aten
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_LIKE_FIRST = "empty_like full_like new_empty new_full new_ones new_zeros ones_like rand_like randn_like zeros_like"
_READ_FOR_FORM = {
    **dict.fromkeys([f"aten::{name}" for name in (*_LIKE_FIRST.split(), "fill", "sym_size", "sym_numel")], 0),
    **dict.fromkeys([f"aten::{name}" for name in ("expand_as", "reshape_as", "type_as", "view_as")], 1),
}
"""The operand that an operator reads only for its shape and type. In ONNX, it may not read it at all."""


class Cut(NamedTuple):
    module: GraphModule
    """It takes the weights, and then the fed tensors."""
    weights: List[Any]
    fed: List[Node]
    """The program's nodes for the part's inputs."""
    outputs: List[Node]


def cut(program: torch.export.ExportedProgram, part: Part) -> Cut:
    nodes = {node.name: node for node in program.graph.nodes}
    names = [x["native"] or x["name"] for x in part["inputs"]]
    for name in (*names, *part["outputs"]):
        if name not in nodes:
            raise unknown_tensor(name)
    fed, outputs = [nodes[name] for name in names], [nodes[name] for name in part["outputs"]]
    fixed, needed = layers.fixed_inputs(program), _needed(outputs, fed)
    graph, weights = Graph(), [node for node in fixed if node in needed]
    copies = {node: graph.placeholder(node.name) for node in (*weights, *fed)}
    sizes = _Sizes(graph, fed, copies)
    for node in program.graph.nodes:
        if node in needed and node not in copies:
            copies[node] = sizes.of(node.meta["val"]) if _is_size(node, fed) else _copied(node, copies, sizes)
    graph.output(tuple(copies[node] for node in outputs))
    return Cut(GraphModule(program.graph_module, graph), [fixed[node] for node in weights], fed, outputs)


def in_float64(whole: Cut) -> Cut:
    """With wide weights, and no cast to a narrower float."""
    module = copy.deepcopy(whole.module)
    for inner in module.modules():
        for node in inner.graph.nodes if isinstance(inner, GraphModule) else ():
            if node.target is _aten.view.dtype:
                raise CannotCut("it reads a tensor's bits")
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), widened)
        inner.recompile()
    return whole._replace(module=module, weights=list(map(widened, whole.weights)))


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(widened(value.dtype))
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _NARROW else torch.complex128 if value.is_complex else value
    return value


def _needed(outputs: List[Node], fed: List[Node]) -> Set[Node]:
    """The nodes to compute, and the placeholders that they read."""
    found, pending = set(), list(outputs)
    while pending:
        node = pending.pop()
        if node not in found and node not in fed:
            found.add(node)
            if not _is_size(node, fed):
                pending += [x for x in node.all_input_nodes if x is not _read_for_form(node, fed)]
    return found


def _read_for_form(node: Node, fed: List[Node]) -> Optional[Node]:
    """An operand that need not be computed, since the fed tensors tell its shape."""
    position = _READ_FOR_FORM.get(getattr(getattr(node.target, "_schema", None), "name", ""))
    if position is None or node.args.count(node.args[position]) > 1:
        return None
    operand = node.args[position]
    return operand if all(_find(size, fed) or isinstance(size, int) for size in operand.meta["val"].shape) else None


def _is_size(node: Node, fed: List[Node]) -> bool:
    """Whether it is a size of a fed tensor."""
    return _find(node.meta.get("val"), fed) is not None


def _find(size: Any, fed: List[Node]) -> Any:
    """A fed tensor that has this dynamic size, and the axis."""
    for node in fed if isinstance(size, torch.SymInt) else ():
        for axis, other in enumerate(getattr(node.meta["val"], "shape", ())):
            if isinstance(other, torch.SymInt) and other.node.expr == size.node.expr:
                return node, axis
    return None


class _Sizes(NamedTuple):
    graph: Graph
    fed: List[Node]
    copies: Dict[Node, Node]

    def of(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        tensor, axis = _find(size, self.fed)
        return self.graph.call_function(_aten.sym_size.int, (self.copies[tensor], axis))


def _copied(node: Node, copies: Dict[Node, Node], sizes: _Sizes) -> Node:
    if node.op == "placeholder":
        raise unlisted_input(node.name)

    def operand(other: Node) -> Node:
        if other in copies:
            return copies[other]
        value = other.meta["val"]
        return sizes.graph.call_function(
            _aten.zeros.default, (list(map(sizes.of, value.shape)),), {"dtype": value.dtype}
        )

    copied = sizes.graph.node_copy(node, operand)
    copied.meta = {}
    return copied
