"""Runs any part of a model on a target."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

from refinterp.model.analysis import constant_nodes
from refinterp.model.extract import admitting_shapes, boundary, expose, extract
from refinterp.model.graph import Model, Node
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle
from refinterp.targets.agenda import Agenda
from refinterp.targets.interface import Session, Target

Run: TypeAlias = Callable[[Trace], Trace]
"""Runs a loaded part on the tensors that it needs. The trace that it gives holds those too."""


@dataclass(frozen=True, eq=False)
class Runner:
    """A part is given by the nodes whose results the target shows. Constants and hidden nodes go along with them."""

    oracle: Oracle
    target: Target
    refused: frozenset[str] = frozenset()
    """The tensors that the target has turned out unable to expose."""
    withheld: frozenset[Node] = frozenset()
    """Nodes that are left out. Their results are fed like any other tensor, even if they are constant."""
    needs_optimiser: bool = False
    """The target runs the model only with its optimiser on."""
    earlier: Sequence[Trace] = ()
    """Each part that is loaded first runs on these tensors, so that any state from them is still there."""
    precomputed: set[str] = field(default_factory=set)
    """Collects the exposed tensors that came out of a rewrite, and not out of the target."""
    agenda: Agenda = field(default_factory=Agenda)

    @property
    def model(self) -> Model:
        return self.oracle.model

    @cached_property
    def hidden(self) -> frozenset[str]:
        return self.refused | {name for name in self.model.producers if not self.target.can_expose(name)}

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that have a result which the target shows."""
        return [node for node in self.model.nodes if self.results_of([node])]

    @cached_property
    def constants(self) -> set[Node]:
        """Nodes that depend on no input. A target may need their values at load time."""
        return constant_nodes(self.model) - self.withheld

    @cached_property
    def used(self) -> set[str]:
        """The tensors that a node reads, or that the model gives."""
        return self.model.consumers.keys() | set(self.model.outputs)

    def without(self, nodes: Iterable[Node]) -> "Runner":
        return replace(self, withheld=self.withheld.union(nodes))

    def hiding(self, names: Iterable[str]) -> "Runner":
        return replace(self, refused=self.refused.union(names))

    def for_model(self, model: Model) -> "Runner":
        """The same way of running, for a model that was cut out of this one."""
        return replace(self, oracle=self.oracle.of(model), withheld=frozenset(), precomputed=set(), agenda=Agenda())

    def completed(self, nodes: Collection[Node], *, constants: bool = True) -> list[Node]:
        """The nodes, with the hidden and the constant nodes that they read from."""
        found, pending = set(nodes), list(nodes)
        while pending:
            for name in pending.pop().reads:
                producer = self.model.producers.get(name)
                goes_along = name in self.hidden or (constants and producer in self.constants)
                if producer is not None and goes_along and producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return sorted(found, key=self.model.position.__getitem__)

    def segment(self, node: Node) -> list[Node]:
        """The node, with the hidden nodes that it reads from."""
        return [node] if self.hidden.isdisjoint(node.reads) else self.completed([node], constants=False)

    def inputs_of(self, node: Node) -> list[str]:
        """The weights, inputs and shown tensors that the node's segment reads."""
        return boundary(self.segment(node))

    def results_of(self, nodes: Iterable[Node]) -> list[str]:
        """Their shown outputs, less the optional ones that nothing uses, which an importer may rightly lack."""
        return [name for node in nodes for name in self._results[node]]

    @cached_property
    def _results(self) -> dict[Node, list[str]]:
        found, is_importer = {}, self.target.can.runs_any_graph
        for node in self.model.nodes:
            needed = [name for name in node.writes if name in self.used] or node.writes[:1]
            found[node] = [name for name in (needed if is_importer else node.writes) if name not in self.hidden]
        return found

    def part(self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str]) -> Model:
        """The model to load. The whole model is handed over as it is, with its own outputs first."""
        nodes = self.completed(nodes)
        is_whole = set(nodes).issuperset(self.nodes)
        part = expose(self.model, outputs) if is_whole else extract(self.model, nodes, values, outputs)
        return admitting_shapes(part, self.earlier_feeds(part)) if self.earlier else part

    def earlier_feeds(self, part: Model) -> list[Trace]:
        complete = (values for values in self.earlier if all(name in values for name in part.inputs))
        return [{name: values[name] for name in part.inputs} for values in complete]

    def can_feed(self, nodes: Collection[Node], values: Trace) -> bool:
        inputs = boundary(self.completed(nodes, constants=False))
        return all(name in values or name in self.model.weights for name in inputs)

    @contextmanager
    def loaded(self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str], *, optimize: bool) -> Iterator[Run]:
        """Load a part whose inputs are shaped like `values`. Loading and running raise `TargetFailure`."""
        with self._session(nodes, values, outputs, optimize) as (part, session):
            yield partial(_run, part, session)

    @contextmanager
    def loaded_exposed(self, nodes: Sequence[Node], values: Trace) -> Iterator[Run]:
        """Load a part with every tensor exposed that can be, and with the optimiser off."""
        outputs = self.results_of(self.completed(nodes))
        with self._session(nodes, values, outputs, self.needs_optimiser) as (part, session):
            yield partial(_run, part, session)
            self.precomputed.update(session.precomputed)

    def run(self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str], *, optimize: bool) -> Trace:
        """One run of a newly loaded part."""
        return self.agenda.take(*self._errand(nodes, values, tuple(outputs), optimize))

    def plan(self, values: Trace, outputs: Iterable[str]) -> None:
        """Say that `run` will be asked for the whole model on these inputs, with the optimiser on."""
        feeds = {name: values[name] for name in self.model.inputs}
        self.agenda.plan(*self._errand(self.nodes, feeds, tuple(outputs), True))

    def _errand(
        self, nodes: Sequence[Node], values: Trace, outputs: tuple[str, ...], optimize: bool
    ) -> tuple[Hashable, Callable[[], Trace]]:
        def run_once() -> Trace:
            with self.loaded(nodes, values, outputs, optimize=optimize) as run:
                return run(values)

        way = id(self.target), self.withheld, self.refused, len(self.earlier), optimize
        fed = tuple(id(values.get(name)) for name in self.model.inputs)
        return (way, frozenset(node for node in nodes if self._results[node]), outputs, fed), run_once

    def run_exposed(self, nodes: Sequence[Node], values: Trace) -> Trace:
        with self.loaded_exposed(nodes, values) as run:
            return run(values)

    @contextmanager
    def _session(
        self, nodes: Sequence[Node], values: Trace, outputs: Iterable[str], optimize: bool
    ) -> Iterator[tuple[Model, Session]]:
        part = self.part(nodes, values, outputs)
        with self.target.load(part, optimize=optimize) as session:
            for feeds in self.earlier_feeds(part):
                session.run(feeds)
            yield part, session


def returned(name: str) -> str:
    """In a trace, the key of an output that is an input. The input's own name keeps the value that was fed."""
    return f"{name}:returned"


def _run(part: Model, session: Session, values: Trace) -> Trace:
    feeds = {name: values[name] for name in part.inputs}
    return feeds | {returned(name) if name in feeds else name: data for name, data in session.run(feeds).items()}
