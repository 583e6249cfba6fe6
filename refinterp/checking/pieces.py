"""Step 4: when the target won't run a graph, find the nodes responsible, and run the rest."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from refinterp import progress
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Node, element_type
from refinterp.model.values import Data, Trace, narrow, tensors_in
from refinterp.targets.interface import Hung, TargetFailure
from refinterp.targets.runner import Runner

_MOST_HANGS = 3
"""Each hang costs a timeout, so after this many, an operator's other nodes are left unchecked."""


@dataclass(frozen=True)
class Piece:
    """Nodes that ran together with every tensor exposed."""

    nodes: Sequence[Node]
    trace: Trace


@dataclass
class Pieces:
    values: dict[str, Data]
    """The oracle's tensors, in their declared types, on which the pieces ran."""
    ran: list[Piece] = field(default_factory=list)
    failures: dict[Node, TargetFailure] = field(default_factory=dict)
    invented: list[Node] = field(default_factory=list)
    """Nodes that neither side can run. What follows them was fed stand-in values."""


def run_in_pieces(runner: Runner, nodes: Sequence[Node], feeds: Trace) -> Pieces:
    found = Pieces(dict(feeds))
    for node in nodes:
        if _can_feed(runner, node, found.values):
            found.values.update(_outputs_of(runner, node, found))
    ready = [node for node in nodes if node not in found.failures and _can_feed(runner, node, found.values)]
    pending = deque([ready] if len(ready) < len(nodes) else _halves(ready))
    hangs = Counter[str]()
    while pending:
        piece = pending.popleft()
        progress.working("running in pieces", len(ready) - len(piece) - sum(map(len, pending)), len(ready))
        suspects = {node.op_type for node in found.failures}
        at = next((index for index, node in enumerate(piece) if node.op_type in suspects), None)
        if len(piece) > 1 and at is not None:
            pending.extendleft(part for part in (piece[at + 1 :], [piece[at]], piece[:at]) if part)
        elif piece and hangs[piece[0].op_type] < _MOST_HANGS:
            try:
                found.ran.append(Piece(piece, next(runner.exposed(piece, found.values))))
            except TargetFailure as failure:
                if len(piece) > 1:
                    pending.extendleft(reversed(_halves(piece)))
                else:
                    _record(runner, piece[0], failure, found)
                    hangs[piece[0].op_type] += isinstance(failure, Hung)
    _rejoin(runner, found)
    return found


def _halves(nodes: list[Node]) -> list[list[Node]]:
    return [half for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) if half]


def _record(runner: Runner, node: Node, failure: TargetFailure, found: Pieces) -> None:
    found.failures[node] = failure
    runner.withhold([node])


def _rejoin(runner: Runner, found: Pieces) -> None:
    """Prefer one run of all that can run, since some importers treat a node differently when it is alone."""
    if found.failures and len(found.ran) > 1:
        nodes = [node for piece in found.ran for node in piece.nodes]
        try:
            found.ran = [Piece(nodes, next(runner.exposed(nodes, found.values)))]
        except TargetFailure:
            return


def _can_feed(runner: Runner, node: Node, values: Trace) -> bool:
    return all(name in values or name in runner.model.weights for name in node.reads)


def _outputs_of(runner: Runner, node: Node, found: Pieces) -> Iterator[tuple[str, Data]]:
    """From the oracle, else from the target, else made up."""
    for outcome in runner.oracle.expect([node], found.values, node.writes, allowances=False):
        if outcome.error is None:
            yield from ((name, narrow(expected.value)) for name, expected in outcome.expected.items())
            return
    try:
        yield from next(runner.exposed([node], found.values)).items()
    except TargetFailure as failure:
        _record(runner, node, failure, found)
        found.invented.append(node)
        yield from _stand_ins(runner, node, found.values)


def _stand_ins(runner: Runner, node: Node, values: Trace) -> list[tuple[str, Data]]:
    """Any valid inputs will do to judge the nodes that follow. An output with no declared type mimics an input."""
    model = runner.model
    example = next(tensors_in([values.get(name, model.weights.get(name)) for name in node.reads]), None)
    found = []
    for name in node.writes:
        dtype, shape = (None, None) if example is None else (example.dtype, example.shape)
        if name in model.types:
            declared = model.types[name].tensor_type
            dtype = element_type(model.types[name]) or dtype
            if declared.HasField("shape") and (shape is None or any(dim.dim_value for dim in declared.shape.dim)):
                shape = tuple(dim.dim_value or 1 for dim in declared.shape.dim)
        if dtype is not None and shape is not None:
            data = np.random.default_rng(0).uniform(0.5, 1.5, shape) if is_float(dtype) else np.zeros(shape)
            found.append((name, data.astype(dtype)))
    return found
