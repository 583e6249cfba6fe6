"""What can be told about a graph without running it."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from refinterp.model.graph import Model, Node


class Wired(Protocol):
    """A node, or anything that stands in a graph as one does."""

    outputs: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]


AnyNode = TypeVar("AnyNode", bound=Wired)

_SHAPE_INPUTS = {
    "Reshape": (1,), "Expand": (1,), "Tile": (1,), "ConstantOfShape": (0,), "Resize": (2, 3), "Upsample": (1,),
    "Slice": (1, 2, 3, 4), "Pad": (1,), "Split": (1,), "Range": (0, 1, 2), "TopK": (1,), "Loop": (0,),
}  # fmt: skip
_ROUNDS_TO_INTEGER = {"Floor", "Ceil", "Round", "Cast"}


def _fixed_and_from_shapes(nodes: Sequence[Node], constants: Iterable[str]) -> tuple[set[str], set[str]]:
    fixed, from_shapes = set(constants), set[str]()
    for node in nodes:
        if node.op_type in ("Shape", "Size"):
            from_shapes.update(node.writes)
        elif all(name in fixed or name in from_shapes for name in node.reads) and "Random" not in node.op_type:
            (from_shapes if from_shapes.intersection(node.reads) else fixed).update(node.writes)
    return fixed, from_shapes


def tensors_from_shapes(model: Model) -> set[str]:
    """The tensors that depend on the shapes of others, and on no input's values."""
    return _fixed_and_from_shapes(model.nodes, model.weights)[1]


def shape_arithmetic(nodes: Sequence[Node], constants: Iterable[str]) -> set[Node]:
    """The nodes that compute sizes from shapes and constants alone. They follow the declared type.

    Exporters write `floor(size * 0.7)` in float32, and float64 can land on the other side of an integer.
    """
    fixed, from_shapes = _fixed_and_from_shapes(nodes, constants)
    needed: set[str] = set()
    found = set()
    for node in reversed(nodes):
        if node.op_type in ("Shape", "Size"):
            continue
        sizes = node.op_type in _ROUNDS_TO_INTEGER and from_shapes.issuperset(node.writes)
        if sizes or needed.intersection(node.writes):
            found.add(node)
            needed.update(name for name in node.reads if name in from_shapes or name in fixed)
        shapes = (node.inputs[i] for i in _SHAPE_INPUTS.get(node.op_type, ()) if i < len(node.inputs))
        needed.update(name for name in shapes if name in from_shapes or name in fixed)
    return found


def last_uses(nodes: Sequence[AnyNode], keep: Iterable[str] = ()) -> dict[AnyNode, list[str]]:
    """For each node, the tensors that nothing needs after it."""
    last = {name: node for node in nodes for name in (*node.reads, *node.writes)}
    found: dict[AnyNode, list[str]] = {node: [] for node in nodes}
    for name in last.keys() - set(keep):
        found[last[name]].append(name)
    return found


def constant_nodes(model: Model) -> set[Node]:
    """The nodes that depend on no input, which an optimiser may fold."""
    fixed, found = set(model.weights), set()
    for node in model.nodes:
        if fixed.issuperset(node.reads) and "Random" not in node.op_type:
            fixed.update(node.writes)
            found.add(node)
    return found
