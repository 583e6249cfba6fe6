"""Runs any part of a model on a target."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from refinterp.model.analysis import constant_nodes
from refinterp.model.extract import expose, extract
from refinterp.model.graph import Model, Node
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle
from refinterp.targets.interface import Target


class Runner:
    def __init__(self, oracle: Oracle, target: Target) -> None:
        self.oracle, self.model, self.target = oracle, oracle.model, target
        self.constants = constant_nodes(self.model)
        """Nodes that go along with any part that reads them, since a target may need their values at load time."""
        self.used = self.model.consumers.keys() | set(self.model.outputs)
        """The tensors that a node reads, or that the model gives."""
        self.precomputed: set[str] = set()
        """Tensors that came out of a rewrite, and not out of the target."""

    def withhold(self, nodes: Iterable[Node]) -> None:
        """From now on, feed these constant nodes' outputs like any other tensor."""
        self.constants.difference_update(nodes)

    def with_constants(self, nodes: Collection[Node]) -> list[Node]:
        found, pending = set(nodes), list(nodes)
        while pending:
            for name in pending.pop().reads:
                producer = self.model.producers.get(name)
                if producer in self.constants and producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return sorted(found, key=self.model.position.__getitem__)

    def results_of(self, nodes: Iterable[Node]) -> list[str]:
        """Their outputs, less the optional ones that nothing uses, which an importer may rightly lack."""
        return [name for node in nodes for name in [n for n in node.writes if n in self.used] or node.writes[:1]]

    def part(self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str]) -> Model:
        """The whole model is handed over as it is, with its own outputs first."""
        nodes = self.with_constants(nodes)
        if len(nodes) == len(self.model.nodes):
            return expose(self.model, outputs)
        return extract(self.model, nodes, values, outputs)

    def runs(self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str], *, optimize: bool) -> Iterator[Trace]:
        """Run after run of one loaded part. Each trace holds the feeds too. Raises `TargetFailure`."""
        part = self.part(nodes, values, outputs)
        feeds = {name: values[name] for name in part.inputs}
        with self.target.load(part, optimize=optimize) as session:
            while True:
                trace = {**feeds, **session.run(feeds)}
                self.precomputed.update(() if optimize else session.precomputed)
                yield trace

    def exposed(self, nodes: Sequence[Node], values: Trace) -> Iterator[Trace]:
        """Runs with every tensor exposed and the optimiser off."""
        return self.runs(nodes, values, self.results_of(self.with_constants(nodes)), optimize=False)
