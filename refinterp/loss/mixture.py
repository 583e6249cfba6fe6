"""A model in which each source of error can be switched on and off, without building the model again."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from refinterp.loss.formats import Format
from refinterp.model.analysis import last_uses, shape_arithmetic
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Model
from refinterp.model.values import Tensor, Trace, Typed, identical, map_tensors, typed
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.interpreter import scope_of
from refinterp.oracle.plan import Linker, rounded, walk

Kept: TypeAlias = frozenset[int]
"""Units, by their position."""
Aspect: TypeAlias = Literal["both", "range"]
"""What a rounding changes: all elements, or only those beyond its range."""

_REMEMBERED = 4


@dataclass(frozen=True)
class Unit:
    """Nodes of the original that are lowered or kept together. Usually it is one."""

    names: tuple[str, ...]
    operator: str
    flops: float
    weights: float
    """Its part of the weights' elements. Readers of one weight share it."""
    only_moves: bool = False


@dataclass(frozen=True, eq=False)
class Source:
    """One tensor that is rounded, or with no format, the lowered form of a computation."""

    tensor: str
    format: Format | None
    is_weights: bool
    blamed: tuple[int, ...]
    """The units in whose share it counts."""


class Edge(NamedTuple):
    """A place where a source acts, unless all of these units are kept."""

    source: Source
    owners: Kept


class Switches:
    """The edges that act in one run. `memory` outlives the run, and spares rounding a weight again."""

    def __init__(
        self,
        is_on: Callable[[Edge], bool],
        aspect: Aspect = "both",
        memory: dict[Source, tuple[Tensor, Tensor]] | None = None,
        *,
        declared: bool = False,
    ) -> None:
        self.is_on, self.aspect = is_on, aspect
        self.declared = declared
        """Every node also rounds to its declared type."""
        self._weights = memory if memory is not None and aspect == "both" else {}
        self._recent: dict[Source, deque[tuple[Tensor, Tensor]]] = {}

    def through(self, edges: Iterable[Edge], value: Typed) -> Typed:
        for edge in edges:
            if self.is_on(edge) and (data := self._rounded(edge.source, value.data)) is not value.data:
                value = Typed(data, value.dtype)
        return value

    def passed_on(self, source: Source, x: Tensor) -> None:
        """Note that these values came from rounded ones unchanged."""
        self._recent.setdefault(source, deque(maxlen=_REMEMBERED)).append((x, x))

    def _rounded(self, source: Source, x: Tensor) -> Tensor:
        recent = self._recent.setdefault(source, deque(maxlen=_REMEMBERED))
        for before, after in (*recent, *filter(None, [self._weights.get(source)])):
            if x is before or x is after:
                return after
        recent.append((x, map_tensors(partial(self.change, source), x)))
        if source.is_weights:
            self._weights.setdefault(source, recent[-1])
        return recent[-1][1]

    def change(self, source: Source, x: Tensor) -> Tensor:
        assert source.format is not None
        if self.aspect == "both":
            return source.format.rounded(x)
        acts = source.format.outside(x)
        return np.where(acts, source.format.rounded(x), x) if acts.any() else x


def all_off(*, declared: bool = False) -> Switches:
    return Switches(lambda _: False, declared=declared)


class Step(ABC):
    reads: tuple[str, ...]
    outputs: tuple[str, ...]
    writes: tuple[str, ...]
    edges: Sequence[Edge] = ()

    @abstractmethod
    def run(self, scope: Scope, switches: Switches) -> Sequence[Typed]: ...


class NodeStep(Step):
    """A node as it is. Each has an evaluation of its own, so that a random one draws alike in every run."""

    def __init__(self, call: Call, *, follows_type: bool = False) -> None:
        self.call, self.node, self.follows_type = call, call.node, follows_type
        self.reads, self.outputs, self.writes = self.node.reads, self.node.outputs, self.node.writes

    def run(self, scope: Scope, switches: Switches) -> Sequence[Typed]:
        evaluation = Evaluation("declared" if switches.declared else "float64")
        results = self.perform(
            [scope[name] if name else None for name in self.node.inputs], scope, evaluation, switches
        )
        return rounded(results) if switches.declared or self.follows_type else results

    def perform(
        self, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation, switches: Switches
    ) -> list[Typed]:
        return self.call.run(inputs, scope, evaluation)


@dataclass(frozen=True, eq=False)
class Mixture:
    model: Model
    """Its inputs are those of the mixture."""
    steps: Sequence[Step]
    constants: Scope
    outputs: Mapping[str, str]
    """For each output of the model, the tensor that holds it."""
    units: Sequence[Unit] = ()
    flops: float = 0.0
    """Of the whole model."""
    weights: float = 0.0
    _memory: dict[Source, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @classmethod
    def plain(cls, model: Model) -> "Mixture":
        """With nothing to switch."""
        linker, sizes = Linker.of(model), shape_arithmetic(model.nodes, model.weights)
        steps = [NodeStep(linker.bind(node), follows_type=node in sizes) for node in model.nodes if node.writes]
        weights = {name: typed(array) for name, array in model.weights.items()}
        return cls(model, steps, weights, {name: name for name in model.outputs})

    @cached_property
    def sources(self) -> dict[Source, Kept]:
        """Each with the units that must be kept for it to act nowhere, in the order of the graph."""
        found: dict[Source, Kept] = {}
        for source, owners in (edge for step in self.steps for edge in step.edges):
            found[source] = found.get(source, frozenset()) | owners
        return found

    def keeping(self, kept: Kept, *, declared: bool = False) -> Switches:
        return Switches(lambda edge: not edge.owners <= kept, memory=self._memory, declared=declared)

    def only(self, sources: Collection[Source], aspect: Aspect = "both") -> Switches:
        chosen = set(sources)
        return Switches(lambda edge: edge.source in chosen, aspect, self._memory)

    def run(self, feeds: Trace, switches: Switches) -> Scope:
        scope = self.constants | scope_of(self.model, feeds)
        return self._outputs(scope, lambda step: step.run(scope, switches))

    def baseline(self, feeds: Trace) -> Scope:
        """Every tensor of the original."""
        scope, switches = self.constants | scope_of(self.model, feeds), all_off()
        for _ in walk(dict.fromkeys(self.steps, ()), scope, lambda step: step.run(scope, switches)):
            pass
        return scope

    def rerun(self, baseline: Scope, switches: Switches) -> Scope:
        """Evaluates only the steps that the switches reach."""
        scope = dict(baseline)

        def evaluate(step: Step) -> Sequence[Typed]:
            if all(scope[name] is baseline[name] for name in step.reads) and not any(map(switches.is_on, step.edges)):
                return ()
            results = zip(step.outputs, step.run(scope, switches), strict=False)
            return [baseline[name] if name and _is_unchanged(x, baseline[name]) else x for name, x in results]

        return self._outputs(scope, evaluate)

    @cached_property
    def _last_uses(self) -> dict[Step, list[str]]:
        return last_uses(self.steps, keep=self.outputs.values())

    def _outputs(self, scope: Scope, evaluate: Callable[[Step], Sequence[Typed]]) -> Scope:
        for _ in walk(self._last_uses, scope, evaluate):
            pass
        return {name: scope[tensor] for name, tensor in self.outputs.items()}


def _is_unchanged(value: Typed, before: Typed) -> bool:
    """Large floats are not worth comparing."""
    if isinstance(value.data, np.ndarray) and is_float(value.dtype) and value.data.size > 64:
        return value.data is before.data
    return value.dtype == before.dtype and identical(value.data, before.data)
