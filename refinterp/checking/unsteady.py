"""Step 3: find the nodes whose results move from run to run by more than rounding."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from refinterp import progress
from refinterp.checking.as_shipped import Shipped
from refinterp.checking.nodes import Exposed
from refinterp.diagnosis.problem import Problem, problem_of
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Waiver
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Node
from refinterp.model.values import Trace, same, typed
from refinterp.oracle.allowances.expected import Expectation
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner

MOVES = "its result changes from run to run on the same inputs"
RUNS_TO_CHASE = 10
"""Once results have been seen to move, a search runs each candidate this often, so as not to miss it."""


def jitter_note(problems: Iterable[Problem]) -> str:
    """For results that move with no node to blame. Only what was judged can be said to move by rounding."""
    if any(problem.kind == "unchecked" for problem in problems):
        return "results differ from run to run, perhaps because of what is unchecked"
    return "results differ from run to run, but only by rounding"


def find_unsteady_nodes(exposed: Exposed, shipped: Shipped) -> dict[Node, Problem]:
    """Repeat the exposed run on one loaded model, if results have moved or a node is wrong."""
    has_moved, runner = len(shipped.traces) > 1, exposed.runner
    if not shipped.repeats or not (has_moved or any(p.kind == "wrong" for p in exposed.problems.values())):
        return {}
    runs, found = max(1 + shipped.repeats, RUNS_TO_CHASE * has_moved), dict[Node, Problem]()
    for piece in exposed.pieces:
        judged = [exposed.judgements[node] for node in piece.nodes if node in exposed.judgements]
        # These waivers took a run of the node alone, which a repeat would have to go without.
        steady = [
            j.node for j in judged if not j.rule.random and not {Waiver.FUSED, Waiver.EXPOSED_WRONGLY} & {*j.waivers}
        ]
        # A failure that comes and goes is for the runs of the model as shipped to report.
        with suppress(TargetFailure), runner.loaded_exposed(piece.nodes, piece.trace) as run:
            for done in range(runs):
                progress.working("repeating", done, runs)
                found |= _unsteady(exposed, piece.trace, run(piece.trace), [n for n in steady if n not in found])
    return {node: replace(problem, kind="nondeterministic", message=MOVES) for node, problem in found.items()}


def _unsteady(exposed: Exposed, first: Trace, trace: Trace, nodes: Sequence[Node]) -> dict[Node, Problem]:
    runner, found = exposed.runner, dict[Node, Problem]()
    moved = [node for node in nodes if not same(runner.results_of([node]), first, trace)]
    for judgement in judge(runner.oracle, trace, runner.results_of(moved)):
        node = judgement.node
        statuses = tuple("right" if j.passed else j.status for j in (exposed.judgements[node], judgement))
        if statuses == ("right", "wrong"):
            found[node] = problem_of(runner.oracle, trace, judgement)
        elif statuses == ("wrong", "right") or (statuses == ("wrong", "wrong") and _moves(runner, node, first, trace)):
            found[node] = exposed.problems[node]
    return found


def _moves(runner: Runner, node: Node, first: Trace, second: Trace) -> bool:
    """Whether a node that is wrong every time is also wrong in different ways."""
    if same(runner.inputs_of(node), first, second):
        return _differ(runner, node, first, second)
    with runner.loaded_exposed([node], first) as run:
        alone = run(first)
        return any(_differ(runner, node, alone, run(first)) for _ in range(2))


def _differ(runner: Runner, node: Node, first: Trace, second: Trace) -> bool:
    """Two runs on the same inputs may lie on opposite sides of the allowance."""
    names = runner.results_of([node])
    [outcome] = runner.oracle.expect(runner.segment(node), first, names, sample=True)
    for name in names:
        wide = Expectation(typed(first[name]), [2 * limit for limit in outcome.expected[name].limits])
        if np.shape(first[name]) != np.shape(outcome.expected[name].value.data):
            wide = replace(wide, limits=[float(np.max(limit, initial=0)) for limit in wide.limits])
        if not compare(name, second[name], wide).passed:
            return True
    return False
