"""Runs of a model, or of some of its nodes, with the target's optimiser on."""

import itertools
from collections.abc import Collection, Sequence

from refinterp import progress
from refinterp.checking.as_shipped import Shipped, furthest_apart
from refinterp.checking.nodes import Exposed
from refinterp.checking.unsteady import RUNS_TO_CHASE
from refinterp.diagnosis.problem import Problem, describe_failure
from refinterp.diagnosis.shrink import shrink
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.results import Kind
from refinterp.targets.interface import CannotCut, Crashed, TargetFailure
from refinterp.targets.runner import Runner

_MOST_FAILURES = 4


def outputs_of(runner: Runner, nodes: Sequence[Node], cuts: Collection[str]) -> list[str]:
    """What must leave the nodes: the model's outputs, the cuts, and what only other nodes read."""
    inner = {name for node in runner.completed(nodes) for name in node.reads} - set(runner.model.outputs)
    ends = [name for name in runner.results_of(nodes) if name in cuts or name not in inner]
    return [name for name in ends if name in runner.used] or ends


class OptimisedRuns:
    """Each result is a list of traces: the first run, and the repeat that differs most from it, if any does."""

    def __init__(self, exposed: Exposed, shipped: Shipped) -> None:
        self._exposed, self._shipped, self.values = exposed, shipped, exposed.values
        ran = exposed.judgements
        self.nodes = [node for node in exposed.runner.nodes if node in ran and not ran[node].rule.random]
        """Random nodes, and those that the target can't run, are replaced by their tensors."""
        self.runner = exposed.runner.without(set(exposed.runner.nodes) - set(self.nodes))
        self.moved = False
        """Some repeat has differed from its first run."""
        self.failures: list[Problem] = []

    def outputs(self, nodes: Sequence[Node], cuts: Collection[str]) -> list[str]:
        return outputs_of(self.runner, nodes, cuts)

    def live(self, nodes: Sequence[Node]) -> list[Node]:
        """Constants and hidden nodes go along with whatever reads them, so a search need not consider them."""
        shown = [node for node in nodes if self.runner.results_of([node])]
        return [node for node in shown if node not in self.runner.constants] or shown

    def with_quantisers(self, nodes: Collection[Node]) -> list[Node]:
        """Without the Dequantize and Quantize around it, a node may get a kernel that the model never uses."""
        model, found = self.runner.model, set(nodes)
        for node in nodes:
            before = [model.producers[name] for name in node.reads if name in model.producers]
            before = [other for other in before if other.op_type == "DequantizeLinear"]
            if before and node.op_type != "QuantizeLinear":
                after = [other for name in node.writes for other in model.consumers.get(name, ())]
                found.update(before, [other for other in after if other.op_type == "QuantizeLinear"])
        return self.live([node for node in self.nodes if node in found])

    def uncut(self) -> Sequence[Trace]:
        """The runs with nothing exposed. Nodes that make them fail are recorded and taken out, if that helps."""
        if self._shipped.traces and self.nodes == self.runner.nodes:
            self.moved = len(self._shipped.traces) > 1
            return self._shipped.traces
        while self.nodes and len(self.failures) < _MOST_FAILURES:
            progress.working(f"running {self.runner.target.name} as shipped")
            try:
                return self._run(self.nodes, (), 1 + self._shipped.repeats)
            except TargetFailure as failure:
                is_our_doing = isinstance(failure, CannotCut) or bool(self._shipped.traces)
                # A wrong shape or type is enough to stop the whole graph.
                has_reason = not self._exposed.is_whole and any(
                    p.kind == "wrong" for p in self._exposed.problems.values()
                )
                if is_our_doing or has_reason:
                    break
                self._blame(failure)
        return []

    def cut(self, nodes: Sequence[Node], cuts: Collection[str]) -> list[Trace]:
        """Run these nodes on the exposed run's tensors, with the cuts exposed. Empty if the target fails."""
        try:
            return self._run(nodes, cuts, max(1 + self._shipped.repeats, RUNS_TO_CHASE) if self.moved else 1)
        except TargetFailure:
            return []

    def _run(self, nodes: Sequence[Node], cuts: Collection[str], runs: int) -> list[Trace]:
        values, outputs = self._exposed.values, self.outputs(nodes, cuts)
        if runs == 1:
            return [self.runner.run(nodes, values, outputs, optimize=True)]
        with self.runner.loaded(nodes, values, outputs, optimize=True) as run:
            traces, _ = furthest_apart(map(run, itertools.repeat(values, runs)))
        self.moved |= len(traces) > 1
        return traces

    def _blame(self, failure: TargetFailure) -> None:
        def fails(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a failure to {len(nodes)} nodes")
            try:
                self._run(nodes, (), 1 + self._shipped.repeats)
            except TargetFailure as again:
                return not isinstance(again, CannotCut)
            return False

        group = tuple(shrink(self.live(self.nodes), fails))
        refusal: Kind = "optimizer" if self._exposed.is_whole else "unsupported"
        kind: Kind = "crashed" if isinstance(failure, Crashed) else refusal
        message, symptom = (f"as shipped, {describe_failure(failure, briefly=briefly)}" for briefly in (False, True))
        oracle, values = self.runner.oracle, self._exposed.values
        self.failures.append(Problem(kind, oracle, group, values, None, message, True, symptom=symptom))
        self.nodes = [node for node in self.nodes if node not in group]
        self.runner = self.runner.without(group)
