"""For a target that runs a graph, but not with every tensor exposed: finds the tensors that it can't expose."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from refinterp import progress
from refinterp.diagnosis.shrink import halves
from refinterp.model.analysis import tensors_from_shapes
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner

_MOST_LOADS = 32
"""What is still in doubt after this many attempts is hidden."""


def hide_what_is_refused(runner: Runner, nodes: Sequence[Node], values: Trace) -> Runner | None:
    """A runner that can expose the nodes' results, less those that it hides. None if the nodes don't run at all."""
    model, inside = runner.model, set(runner.completed(nodes))
    results = runner.results_of(runner.completed(nodes))
    shown = [name for name in results if name in model.outputs or not inside.issuperset(model.consumers.get(name, ()))]

    def runs(names: list[str], optimize: bool) -> bool:
        progress.working(f"finding what {runner.target.name} can expose")
        try:
            runner.run(nodes, values, names, optimize=optimize)
        except TargetFailure:
            return False
        return True

    optimize = runner.needs_optimiser or not runs(shown, optimize=False)
    if optimize and not runs(shown, optimize=True):
        return None
    sizes, others = tensors_from_shapes(model), [name for name in results if name not in shown]
    groups = [[name for name in others if name not in sizes], [name for name in others if name in sizes]]
    pending = deque([others] if optimize else groups)
    for _ in range(_MOST_LOADS):
        if not pending:
            break
        names = pending.popleft()
        if not names or runs(shown + names, optimize):
            shown += names
        elif len(operators := _by_operator(runner, names)) > 1:
            pending.extend([name for group in half for name in group] for half in halves(operators))
        elif len(names) > 1 and names[0] not in sizes:  # sizes are exact, so a longer segment loses nothing by them
            pending.extend(halves(names))
    return replace(runner.hiding(set(results) - set(shown)), needs_optimiser=optimize)


def _by_operator(runner: Runner, names: list[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(runner.model.producers[name].op_type, []).append(name)
    return list(groups.values())
