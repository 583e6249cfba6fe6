"""Why a node that looks wrong with every tensor exposed may have done nothing wrong."""

from enum import Enum

from refinterp.checking.runner import Runner
from refinterp.diagnosis.problem import Problem, reads_half_floats
from refinterp.judge.segments import Judgement, allow_extra_precision, is_right, judge
from refinterp.judge.slice_bounds import only_saturates_slice_bounds
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.targets.interface import TargetFailure

_SLIGHT = 1000
"""In units of u. A larger error is not worth sampling for an excuse."""


class Excuse(Enum):
    PRECISION = "were judged alone: the target keeps more precision than it exposes"
    EXPOSURE = "were judged alone: the target exposes them wrongly, but all that reads them is right"
    SLICE = "give a Slice's bounds within the range of int32, which changes no result"


def excuse(runner: Runner, problem: Problem, wrong: Judgement) -> tuple[Excuse, Judgement] | None:
    """The reason, and the judgement that then holds. Mostly that is of the node alone, on inputs that it has to use."""
    node, trace = wrong.node, problem.trace
    if only_saturates_slice_bounds(problem):
        return Excuse.SLICE, Judgement(node, "right")
    if reads_half_floats(problem) or _may_be_fused(runner, wrong, trace):
        reason = Excuse.PRECISION
    elif _readers_are_right_without_it(runner, node, trace):
        reason = Excuse.EXPOSURE
    else:
        return None
    try:
        alone = judge(runner.oracle, next(runner.exposed([node], trace)), runner.results_of([node]))[0]
    except TargetFailure:
        return None
    return None if alone.status == "wrong" else (reason, alone)


def _may_be_fused(runner: Runner, wrong: Judgement, trace: Trace) -> bool:
    if wrong.worst.error < _SLIGHT and allow_extra_precision(runner.oracle, trace, wrong).status == "right":
        return True  # a fused multiply-add works an input out again, without its rounding
    return _right_from_further_back(runner, wrong.node, trace)


def _right_from_further_back(runner: Runner, node: Node, trace: Trace) -> bool:
    """Whether the node is right as the end of a segment that starts up to two nodes earlier."""
    producers, hidden, frontier = runner.model.producers, set[str](), [node]
    for _ in range(2):
        reads = {name for later in frontier for name in later.reads if name in producers}
        frontier = [
            producers[name] for name in reads if all(n in trace or n not in producers for n in producers[name].reads)
        ]
        hidden.update(name for earlier in frontier for name in earlier.writes)
    return bool(hidden) and is_right(runner.oracle, _without(trace, hidden), runner.results_of([node]))


def _readers_are_right_without_it(runner: Runner, node: Node, trace: Trace) -> bool:
    """Whether every node that reads its results is right as the end of a segment that includes it."""
    model = runner.model
    results = runner.results_of({reader for name in node.writes for reader in model.consumers.get(name, ())})
    if not results or not set(model.outputs).isdisjoint(node.writes) or not all(name in trace for name in results):
        return False
    return is_right(runner.oracle, _without(trace, set(node.writes)), results)


def _without(trace: Trace, hidden: set[str]) -> Trace:
    return {name: data for name, data in trace.items() if name not in hidden}
