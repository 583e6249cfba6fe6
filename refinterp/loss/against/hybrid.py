"""The stages as a mixture: each runs as the original's nodes or as the lowered ones, with roundings between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refinterp.diagnosis.survey import flops_of
from refinterp.loss.against.links import Link
from refinterp.loss.against.pairing import Alias, Pairing, Stage
from refinterp.loss.against.side import evaluate
from refinterp.loss.formats import Quantiser
from refinterp.loss.mixture import Edge, Kept, Mixture, Source, Step, Switches, Unit
from refinterp.model.dtypes import is_float, is_half
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.names import Names
from refinterp.model.values import Typed, widen
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.plan import rounded


@dataclass(frozen=True)
class Hybrid:
    mixture: Mixture
    stages: Mapping[Source, Stage]
    """The stage of each source that is a lowered computation."""


def hybrid(pairing: Pairing, outputs: Mapping[str, Alias]) -> Hybrid:
    original, owners = pairing.original, _Owners(pairing, outputs)
    cores = {stage: owners.core_of(stage) for stage in pairing.stages if stage.differs}
    steps: list[Step] = [
        _StageStep(pairing, stage, {n: owners.edges(a, stage) for n, a in stage.inputs.items()}, cores.get(stage))
        for stage in pairing.stages
    ]
    names = Names.of(original.model)
    results = {tensor: names.fresh(f"{tensor}_output") for tensor in outputs}
    steps += [_OutputStep(alias.tensor, results[t], owners.edges(alias, None)) for t, alias in outputs.items()]
    flops = {node: _flops(pairing, node) for stage in pairing.stages for node in stage.wide}
    sizes = {stage: _weights(pairing, stage.wide) for stage in pairing.stages}
    readers = Counter(name for weights in sizes.values() for name in weights)
    weights = {stage: sum(size / readers[name] for name, size in own.items()) for stage, own in sizes.items()}
    units = [_unit(pairing, stage, flops, weights[stage]) for stage in owners.units]
    mixture = Mixture(
        original.model, steps, original.constants, results, units, sum(flops.values()), sum(weights.values())
    )
    return Hybrid(mixture, {edge.source: stage for stage, edge in cores.items()})


class _Owners:
    """Works out whose lowering each rounding comes with, and so who must be kept for a tool to leave it out."""

    def __init__(self, pairing: Pairing, outputs: Mapping[str, Alias]) -> None:
        self._pairing = pairing
        self._readers: dict[Link, list[Stage]] = {}
        self._aliases: dict[Link, Alias] = {}
        for stage, alias in [
            *((s, a) for s in pairing.stages for a in s.inputs.values()),
            *((None, a) for a in outputs.values()),
        ]:
            for link in alias.links:
                self._aliases.setdefault(link, alias)
                self._readers.setdefault(link, []).extend([stage] if stage and self._sees_values(stage) else [])
        quantised = {
            a.writer for link, a in self._aliases.items() if link is a.links[0] and link.belongs_to == "writer"
        }
        self._lowered = {stage for stage in pairing.stages if self._is_lowered(stage, stage in quantised)}
        owning = {stage for stage in pairing.stages if stage.differs}
        owning.update(stage for link in self._aliases for stage in self._owning(link, self._readers[link]))
        last = {stage.wide[-1]: stage for stage in reversed(pairing.stages) if stage in owning}
        self.units = sorted(last.values(), key=lambda stage: pairing.original.model.position[stage.wide[-1]])
        self._numbers = {stage.wide[-1]: number for number, stage in enumerate(self.units)}
        self._sources: dict[Link, Source] = {}

    @staticmethod
    def _sees_values(stage: Stage) -> bool:
        return not stage.low or stage.low[-1].op_type not in ("Shape", "Size")

    def _is_lowered(self, stage: Stage, has_rounded_result: bool) -> bool:
        floats = [alias for alias in stage.inputs.values() if is_float(alias.dtype)]
        if not stage.low or stage.differs:
            return stage.differs
        last, other = stage.low[-1], self._pairing.other
        if last.writes[0] in other.added or any(is_half(alias.dtype) for alias in floats):
            return self._sees_values(stage)
        reads_codes = all(any(isinstance(link.format, Quantiser) for link in alias.links) for alias in floats)
        return reads_codes and (has_rounded_result or other.steps[last].call.operator.allowance.products is not None)

    def _owning(self, link: Link, readers: Sequence[Stage]) -> list[Stage]:
        """The writer comes first. A rounding beside no lowered stage is that of its readers."""
        alias = self._aliases[link]
        writer = (
            [alias.writer] if alias.writer in self._lowered and link.belongs_to == "writer" and alias.writer else []
        )
        lowered = [each for each in (self._readers[link] if link.is_shared else readers) if each in self._lowered]
        return writer + lowered or list(readers) or [each for each in [alias.writer] if each]

    def _kept(self, stages: Sequence[Stage]) -> Kept:
        return frozenset(self._numbers[stage.wide[-1]] for stage in stages if stage.wide[-1] in self._numbers)

    def core_of(self, stage: Stage) -> Edge:
        return Edge(Source(stage.tensor, None, True, tuple(self._kept([stage]))), self._kept([stage]))

    def edges(self, alias: Alias, reader: Stage | None) -> list[Edge]:
        if reader and not self._sees_values(reader):
            return []
        found = []
        for link in alias.links:
            everyone = self._owning(link, self._readers[link])
            if link not in self._sources and everyone:
                blamed = everyone[:1] if everyone[0] is self._aliases[link].writer else everyone
                self._sources[link] = Source(alias.tensor, link.format, False, tuple(sorted(self._kept(blamed))))
            own = [stage for stage in self._owning(link, [reader] if reader else []) if stage in everyone]
            found += [Edge(self._sources[link], self._kept(own or everyone))] if everyone else []
        return found


class _StageStep(Step):
    def __init__(self, pairing: Pairing, stage: Stage, ways: Mapping[str, Sequence[Edge]], core: Edge | None) -> None:
        original, other = pairing.original, pairing.other
        self._stage, self._ways, self._core = stage, ways, core
        self._wide, self._low = [original.steps[n] for n in stage.wide], [other.steps[n] for n in stage.low]
        self._constants = {n: other.constants[n] for n in (*boundary(stage.low), stage.result) if n in other.constants}
        self._dtype = pairing.right[stage.tensor].dtype
        self.reads = tuple(dict.fromkeys([*boundary(stage.wide), *(alias.tensor for alias in stage.inputs.values())]))
        self.outputs = self.writes = (stage.tensor,)
        self.edges = [*(edge for edges in ways.values() for edge in edges), *filter(None, [core])]

    def run(self, scope: Scope, switches: Switches) -> Sequence[Typed]:
        stage = self._stage
        read = {name: switches.through(self._ways[name], scope[alias.tensor]) for name, alias in stage.inputs.items()}
        if self._core is None or not switches.is_on(self._core):
            own = {name: scope[name] for name in self.reads} | {stage.inputs[n].tensor: x for n, x in read.items()}
            evaluate(self._wide, own, declared=switches.declared, given=frozenset(own))
            return [own[stage.tensor]]
        own = self._constants | {name: stage.inputs[name].as_read(x) for name, x in read.items()}
        evaluate(self._low[:-1], own, declared=True, given=stage.inputs)
        evaluate(self._low[-1:], own, given=stage.inputs)
        data, dtype = own[stage.result]
        result = Typed(widen(data), self._dtype if is_float(dtype) else dtype)
        return rounded([result]) if switches.declared else [result]


class _OutputStep(Step):
    def __init__(self, tensor: str, output: str, edges: Sequence[Edge]) -> None:
        self.reads, self.outputs, self.writes, self.edges = (tensor,), (output,), (output,), edges

    def run(self, scope: Scope, switches: Switches) -> Sequence[Typed]:
        return [switches.through(self.edges, scope[self.reads[0]])]


def _flops(pairing: Pairing, node: Node) -> float:
    call, right = pairing.original.steps[node].call, pairing.right
    inputs, results = [right.get(name) for name in node.inputs], [right[name] for name in node.writes]
    return (
        0.0
        if call.graphs or len(results) < len(node.outputs)
        else flops_of(call, call.step(inputs, results, Evaluation()))
    )


def _weights(pairing: Pairing, nodes: Sequence[Node]) -> dict[str, int]:
    stored = pairing.original.stored_for(nodes)
    return {name: x.data.size for name, x in stored.items() if is_float(x.dtype) and isinstance(x.data, np.ndarray)}


def _unit(pairing: Pairing, stage: Stage, flops: Mapping[Node, float], weights: float) -> Unit:
    """Nodes that only work out sizes are not named, and the costliest comes first."""
    nodes = [n for n in stage.wide if any(is_float(pairing.right[name].dtype) for name in (*n.writes, *n.reads[:1]))]
    nodes = sorted([n for n in nodes if n.op_type not in ("Shape", "Size")] or stage.wide[-1:], key=lambda n: -flops[n])
    only_moves = not stage.differs and all(pairing.original.steps[n].call.operator.allowance is exact for n in nodes)
    return Unit(tuple(n.name for n in nodes), nodes[0].op_type, sum(flops[n] for n in stage.wide), weights, only_moves)
