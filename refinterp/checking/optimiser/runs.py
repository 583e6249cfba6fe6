"""Runs of a model, or of some of its nodes, with the target's optimiser on."""

import itertools
from collections.abc import Collection, Sequence

from refinterp import progress
from refinterp.checking.nodes import Exposed
from refinterp.checking.repeats import Repeats
from refinterp.checking.unsteady import largest_gap, same
from refinterp.diagnosis.problem import Problem, describe_failure
from refinterp.diagnosis.shrink import shrink
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.results import Kind
from refinterp.targets.interface import Crashed, TargetFailure
from refinterp.targets.runner import Runner

_MOST_FAILURES = 4
_RUNS_TO_CHASE = 10
"""Once results have been seen to move, a search runs each candidate this often, so as not to miss it."""


class OptimizedRuns:
    """Each result is a list of traces: the first run, and the repeat that differs most from it, if any does."""

    def __init__(self, runner: Runner, exposed: Exposed, repeat: int | None) -> None:
        self._runner, self._exposed = runner, exposed
        self.repeats = Repeats.plan(repeat, exposed.values, runner.model.weights)
        ran = exposed.judgements
        self.nodes = [node for node in runner.model.nodes if node in ran and not ran[node].rule.random]
        """Random nodes, and those that the target can't run, are replaced by their tensors."""
        runner.withhold(set(runner.model.nodes) - set(self.nodes))
        self.moved = False
        """Some repeat has differed from its first run."""
        self.failures: list[Problem] = []

    @property
    def runs_to_chase(self) -> int:
        return max(1 + self.repeats.most, _RUNS_TO_CHASE if self.moved else 0)

    def outputs(self, nodes: Sequence[Node], cuts: Collection[str]) -> list[str]:
        """What must leave the nodes: the model's outputs, the cuts, and what only other nodes read."""
        inner = {name for node in nodes for name in node.reads} - set(self._runner.model.outputs)
        ends = [name for name in self._runner.results_of(nodes) if name in cuts or name not in inner]
        return [name for name in ends if name in self._runner.used] or ends

    def live(self, nodes: Sequence[Node]) -> list[Node]:
        """Constants go along with whatever reads them, so a search need not consider them."""
        return [node for node in nodes if node not in self._runner.constants] or list(nodes)

    def with_quantisers(self, nodes: Collection[Node]) -> list[Node]:
        """Without the Dequantize and Quantize around it, a node may get a kernel that the model never uses."""
        model, found = self._runner.model, set(nodes)
        for node in nodes:
            before = [model.producers[name] for name in node.reads if name in model.producers]
            before = [other for other in before if other.op_type == "DequantizeLinear"]
            if before and node.op_type != "QuantizeLinear":
                after = [other for name in node.writes for other in model.consumers.get(name, ())]
                found.update(before, [other for other in after if other.op_type == "QuantizeLinear"])
        return self.live([node for node in self.nodes if node in found])

    def whole(self, cuts: Collection[str]) -> list[Trace]:
        """Nodes that make the run fail are recorded and taken out. Empty if that does not help."""
        while self.nodes and len(self.failures) < _MOST_FAILURES:
            progress.working(f"running {self._runner.target.name} as shipped")
            try:
                return self._run(self.nodes, cuts, 1 if cuts and not self.moved else None)
            except TargetFailure as failure:
                if not self._exposed.whole and any(p.kind == "wrong" for p in self._exposed.problems.values()):
                    break  # a wrong shape or type is enough to stop the whole graph
                self._blame(failure, cuts)
        return []

    def part(self, nodes: Sequence[Node], cuts: Collection[str]) -> list[Trace]:
        """On the tensors of step 1. Empty if the target fails."""
        try:
            return self._run(nodes, cuts, self.runs_to_chase if self.moved else 1)
        except TargetFailure:
            return []

    def _run(self, nodes: Sequence[Node], cuts: Collection[str], runs: int | None) -> list[Trace]:
        """So many runs, or with None the planned repeats."""
        outputs = self.outputs(nodes, cuts)
        series = self._runner.runs(nodes, self._exposed.values, outputs, optimize=True)
        series = self.repeats.take(series) if runs is None else itertools.islice(series, runs)
        first = next(series)
        furthest, largest = first, 0.0
        for trace in series:
            if not same(outputs, first, trace) and (gap := largest_gap(outputs, first, trace)) >= largest:
                furthest, largest, self.moved = trace, gap, True
        return [first] if furthest is first else [first, furthest]

    def _blame(self, failure: TargetFailure, cuts: Collection[str]) -> None:
        def fails(nodes: list[Node]) -> bool:
            progress.working(f"shrinking a failure to {len(nodes)} nodes")
            try:
                self._run(nodes, cuts, None)
            except TargetFailure:
                return True
            return False

        group = tuple(shrink(self.live(self.nodes), fails))
        refusal: Kind = "optimizer" if self._exposed.whole else "unsupported"
        kind: Kind = "crashed" if isinstance(failure, Crashed) else refusal
        message = f"as shipped, {describe_failure(failure)}"
        self.failures.append(Problem(kind, self._runner.oracle, group, self._exposed.values, None, message, True))
        self.nodes = [node for node in self.nodes if node not in group]
        self._runner.withhold(group)
