"""For a target that won't run a graph: finds the nodes responsible, and runs the rest."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from refinterp import progress
from refinterp.diagnosis.shrink import halves
from refinterp.model.analysis import tensors_from_shapes
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Node, element_type
from refinterp.model.values import Data, Trace, narrow, tensors_in
from refinterp.targets.interface import Hung, Refused, TargetFailure
from refinterp.targets.runner import Runner

_MOST_HANGS = 3
"""Each hang costs a timeout, so after this many, an operator's other nodes are left unchecked."""


@dataclass(frozen=True)
class Piece:
    """Nodes that ran together with every tensor exposed."""

    nodes: Sequence[Node]
    trace: Trace


@dataclass(frozen=True)
class Pieces:
    runner: Runner
    """Without the nodes that failed."""
    values: Trace
    """The oracle's tensors, in their declared types, on which the pieces ran."""
    ran: list[Piece]
    failures: Mapping[Node, TargetFailure] = field(default_factory=dict)
    invented: Sequence[Node] = ()
    """Nodes that neither side can run. What follows them was fed stand-in values."""
    is_whole: bool = False

    @property
    def covered(self) -> int:
        return len(self.runner.completed([node for piece in self.ran for node in piece.nodes]))


def run_in_pieces(runner: Runner, nodes: Sequence[Node], feeds: Trace) -> Pieces:
    """Some targets can neither expose sizes nor be fed them. If one refuses there, it gets to work them out itself."""
    found = _Bisection(runner, feeds).run(nodes)
    model, inside = runner.model, set(nodes)
    sizes = {
        name
        for name in tensors_from_shapes(model).difference(model.outputs)
        if model.consumers.get(name) and inside.issuperset([model.producers[name], *model.consumers[name]])
    }
    refused = [node for node, failure in found.failures.items() if isinstance(failure, Refused)]
    if not any(sizes.intersection([*node.reads, *node.writes]) for node in refused):
        return found
    hiding = runner.hiding(sizes)
    again = _Bisection(hiding, feeds).run([node for node in nodes if hiding.results_of([node])])
    return again if again.covered > found.covered else found


class _Bisection:
    def __init__(self, runner: Runner, feeds: Trace) -> None:
        self._runner, self._values = runner, dict(feeds)
        self._failures: dict[Node, TargetFailure] = {}
        self._invented: list[Node] = []

    def run(self, nodes: Sequence[Node]) -> Pieces:
        for node in nodes:
            if self._runner.can_feed([node], self._values):
                self._values.update(self._results_of(node))
        ready = [node for node in nodes if node not in self._failures and self._runner.can_feed([node], self._values)]
        ran = self._bisect(deque([ready] if len(ready) < len(nodes) else halves(ready)), len(ready))
        if self._failures and len(ran) > 1:  # some importers treat a node differently when it is alone
            rest = [node for piece in ran for node in piece.nodes]
            with suppress(TargetFailure):
                ran = [Piece(rest, self._runner.run_exposed(rest, self._values))]
        return Pieces(self._runner, self._values, ran, self._failures, self._invented)

    def _bisect(self, pending: deque[list[Node]], total: int) -> list[Piece]:
        ran, hangs = [], Counter[str]()
        while pending:
            piece = pending.popleft()
            progress.working("running in pieces", total - len(piece) - sum(map(len, pending)), total)
            suspects = {node.op_type for node in self._failures}
            at = next((index for index, node in enumerate(piece) if node.op_type in suspects), None)
            if len(piece) > 1 and at is not None:
                pending.extendleft(part for part in (piece[at + 1 :], [piece[at]], piece[:at]) if part)
            elif piece and hangs[piece[0].op_type] < _MOST_HANGS:
                try:
                    ran.append(Piece(piece, self._runner.run_exposed(piece, self._values)))
                except TargetFailure as failure:
                    if len(piece) > 1:
                        pending.extendleft(reversed(halves(piece)))
                    else:
                        self._record(piece[0], failure)
                        hangs[piece[0].op_type] += isinstance(failure, Hung)
        return ran

    def _record(self, node: Node, failure: TargetFailure) -> None:
        self._failures[node] = failure
        self._runner = self._runner.without([node])

    def _results_of(self, node: Node) -> Trace:
        """From the oracle, else from the target, else made up."""
        runner = self._runner
        [outcome] = runner.oracle.expect(runner.segment(node), self._values, node.writes, allowances=False)
        if outcome.error is None:
            return {name: narrow(x.value) for name, x in outcome.expected.items() if name not in runner.hidden}
        try:
            return runner.run_exposed([node], self._values)
        except TargetFailure as failure:
            self._record(node, failure)
            self._invented.append(node)
            return _stand_ins(runner, node, self._values)


def _stand_ins(runner: Runner, node: Node, values: Trace) -> dict[str, Data]:
    """Any valid inputs will do to judge the nodes that follow. An output with no declared type mimics an input."""
    model = runner.model
    example = next(tensors_in([values.get(name, model.weights.get(name)) for name in runner.inputs_of(node)]), None)
    found = {}
    for name in node.writes:
        dtype, shape = (None, None) if example is None else (example.dtype, example.shape)
        if name in model.types:
            declared = model.types[name].tensor_type
            dtype = element_type(model.types[name]) or dtype
            if declared.HasField("shape") and (shape is None or any(dim.dim_value for dim in declared.shape.dim)):
                shape = tuple(dim.dim_value or 1 for dim in declared.shape.dim)
        if dtype is not None and shape is not None:
            data = np.random.default_rng(0).uniform(0.5, 1.5, shape) if is_float(dtype) else np.zeros(shape)
            found[name] = data.astype(dtype)
    return found
