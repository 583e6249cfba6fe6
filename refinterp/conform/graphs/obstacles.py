"""Operators that a target keeps failing on. Finding them again in every graph would cost most of a run's time."""

from collections import Counter
from collections.abc import Sequence

from refinterp.conform.graphs.edits import part_of, values_of, with_sound_outputs
from refinterp.conform.trial import Failure
from refinterp.judge.case import Case
from refinterp.results import Finding

_FEWEST_FAILURES = 3


class Obstacles:
    """An obstacle is an operator that was refused or crashed, by itself, in most of the graphs that held it."""

    def __init__(self) -> None:
        self._held, self._failed = Counter[str](), Counter[str]()

    def learn(self, case: Case, failures: Sequence[Failure]) -> None:
        stopped = [each.problem for each in failures if each.problem.kind in ("unsupported", "crashed")]
        self._held.update({node.op_type for node in case.model.nodes})
        self._failed.update({problem.nodes[0].op_type for problem in stopped if len(problem.nodes) == 1})

    def cleared(self, case: Case) -> tuple[Case | None, list[Finding]]:
        """The rest of the graph, which is fed the obstacles' results, and a finding for each obstacle that it held."""
        operators = dict.fromkeys(node.op_type for node in case.model.nodes)
        if not (obstacles := [operator for operator in operators if self._is_obstacle(operator)]):
            return case, []
        message = "left out, since the target refused it or crashed in most of the graphs before"
        findings = [Finding("unchecked", (case.model.name,), message, operator) for operator in obstacles]
        nodes = [node for node in case.model.nodes if node.op_type not in obstacles]
        read = [name for node in case.model.nodes if node.op_type in obstacles for name in node.reads]
        rest = part_of(case, nodes, values_of(case), [*case.model.outputs, *read])
        return with_sound_outputs(rest) if nodes else None, findings

    def _is_obstacle(self, operator: str) -> bool:
        return self._failed[operator] >= max(_FEWEST_FAILURES, 0.75 * self._held[operator])
