"""Step 3: find the nodes whose results move from run to run by more than rounding."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from refinterp import progress
from refinterp.checking.nodes import Exposed
from refinterp.checking.pieces import Piece
from refinterp.diagnosis.problem import Problem, problem_of
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Waiver
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Node
from refinterp.model.values import Trace, distance, identical, leaves, typed
from refinterp.oracle.allowances.expected import Expectation
from refinterp.results import Mismatch
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner

MOVES = "its result changes from run to run on the same inputs"


def jitter_note(problems: Iterable[Problem]) -> str:
    """For results that move with no node to blame. Only what was judged can be said to move by rounding."""
    if any(problem.kind == "unchecked" for problem in problems):
        return "results differ from run to run, perhaps because of what is unchecked"
    return "results differ from run to run, but only by rounding"


def find_unsteady_nodes(runner: Runner, exposed: Exposed, runs: int) -> None:
    """Repeat step 1 on one loaded model, and record in `exposed` the nodes that are nondeterministic."""
    for piece in exposed.pieces:
        judged = [exposed.judgements[node] for node in piece.nodes if node in exposed.judgements]
        # These waivers took a run of the node alone, which a repeat would have to go without.
        steady = [
            j.node for j in judged if not j.rule.random and not {Waiver.FUSED, Waiver.EXPOSED_WRONGLY} & {*j.waivers}
        ]
        try:
            for done, trace in enumerate(itertools.islice(runner.exposed(piece.nodes, piece.trace), runs)):
                progress.working("repeating", done, runs)
                steady = _compare_runs(runner, exposed, piece, trace, steady)
        except TargetFailure:
            continue  # a failure that comes and goes is for the runs of the model as shipped to report


def _compare_runs(runner: Runner, exposed: Exposed, first: Piece, trace: Trace, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that are still steady."""
    moved = [node for node in nodes if not same(runner.results_of([node]), first.trace, trace)]
    unsteady: dict[Node, Problem] = {}
    for judgement in judge(runner.oracle, trace, runner.results_of(moved)):
        node = judgement.node
        statuses = tuple("right" if j.passed else j.status for j in (exposed.judgements[node], judgement))
        if statuses == ("right", "wrong"):
            unsteady[node] = problem_of(runner.oracle, trace, judgement)
        elif statuses == ("wrong", "right") or (statuses == ("wrong", "wrong") and _moves(runner, node, first, trace)):
            unsteady[node] = exposed.problems[node]
    exposed.problems |= {node: replace(p, kind="nondeterministic", message=MOVES) for node, p in unsteady.items()}
    return [node for node in nodes if node not in unsteady]


def same(names: Iterable[str], first: Trace, second: Trace) -> bool:
    return all(identical(first.get(name), second.get(name)) for name in names)


def largest_gap(names: Iterable[str], first: Trace, second: Trace) -> float:
    pairs = [pair for name in names for pair in zip(leaves(first[name]), leaves(second[name]), strict=False)]
    return float(max((distance(a, b).max(initial=0) if a.shape == b.shape else math.inf for a, b in pairs), default=0))


def beyond_rounding(mismatch: Mismatch, first: Trace, second: Trace) -> bool:
    """Whether two runs of a wrong tensor lie further apart than the allowance at its worst element explains."""
    return largest_gap([mismatch.tensor], first, second) > 2 * mismatch.worst.allowance


def _moves(runner: Runner, node: Node, first: Piece, second: Trace) -> bool:
    """Whether a node that is wrong every time is also wrong in different ways."""
    if same(node.reads, first.trace, second):
        return _differ(runner, node, first.trace, second)
    alone = list(itertools.islice(runner.exposed([node], first.trace), 3))
    return any(_differ(runner, node, alone[0], later) for later in alone[1:])


def _differ(runner: Runner, node: Node, first: Trace, second: Trace) -> bool:
    """Two runs on the same inputs may lie on opposite sides of the allowance."""
    names = runner.results_of([node])
    [outcome] = runner.oracle.expect([node], first, names, sample=True)
    for name in names:
        wide = Expectation(typed(first[name]), [2 * limit for limit in outcome.expected[name].limits])
        if np.shape(first[name]) != np.shape(outcome.expected[name].value.data):
            wide = replace(wide, limits=[float(np.max(limit, initial=0)) for limit in wide.limits])
        if not compare(name, second[name], wide).passed:
            return True
    return False
