"""Step 1: run the model with every tensor exposed, and judge each node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from refinterp import progress
from refinterp.checking.pieces import Piece, run_in_pieces
from refinterp.diagnosis.problem import Problem, describe_failure, problem_of
from refinterp.judge import waivers
from refinterp.judge.judgement import Judgement
from refinterp.judge.verdicts import judge
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.limits import Limit
from refinterp.model.values import Data, Trace
from refinterp.targets.interface import Crashed, TargetFailure
from refinterp.targets.runner import Runner

TRACE_BYTES = Limit("REFINTERP_TRACE_BYTES", 2**30)


@dataclass
class Exposed:
    values: dict[str, Data]
    """The feeds, and a value in its declared type for every tensor that could be had."""
    pieces: list[Piece] = field(default_factory=list)
    judgements: dict[Node, Judgement] = field(default_factory=dict)
    problems: dict[Node, Problem] = field(default_factory=dict)
    whole: bool = True
    """The target ran the graph without having to be given it in pieces."""
    notes: list[str] = field(default_factory=list)

    @property
    def waived(self) -> set[Node]:
        """Nodes that passed, but may not have consumed the very tensors that the target exposed."""
        return {node for node, judgement in self.judgements.items() if judgement.waivers}


def judge_exposed(runner: Runner, feeds: Trace, sizes: Mapping[Node, int]) -> Exposed:
    found = Exposed(dict(feeds))
    for batch in _batches(runner.model.nodes, sizes):
        progress.working(f"running {runner.target.name}")
        for piece in _run(runner, batch, found):
            found.pieces.append(piece)
            for judgement in judge(runner.oracle, piece.trace, runner.results_of(piece.nodes)):
                judgement = _with_trial(runner, piece.trace, judgement)
                found.judgements[judgement.node] = judgement
                if not judgement.passed:
                    found.problems[judgement.node] = problem_of(runner.oracle, piece.trace, judgement)
    for node in runner.model.nodes:
        if node.writes and runner.precomputed.issuperset(runner.results_of([node])):
            _leave_unjudged(runner, node, found)
        elif node.writes and node not in found.judgements and node not in found.problems:
            message = "it could not be run, because of the problems before it"
            found.problems[node] = Problem("unchecked", runner.oracle, (node,), found.values, message=message)
    return found


def _batches(nodes: Sequence[Node], sizes: Mapping[Node, int]) -> Iterator[list[Node]]:
    """Consecutive nodes whose tensors fit the budget. Nearly every model is one batch."""
    budget, used, batch = TRACE_BYTES.value(), 0, list[Node]()
    for node in nodes:
        if batch and used + sizes.get(node, 0) > budget:
            yield batch
            used, batch = 0, []
        batch.append(node)
        used += sizes.get(node, 0)
    if batch:
        yield batch


def _run(runner: Runner, nodes: list[Node], found: Exposed) -> list[Piece]:
    if all(name in found.values or name in runner.model.weights for name in boundary(nodes)):
        try:
            piece = Piece(nodes, next(runner.exposed(nodes, found.values)))
        except TargetFailure:
            pass
        else:
            found.values.update(piece.trace)
            return [piece]
    pieces = run_in_pieces(runner, nodes, found.values)
    found.whole = False
    found.values.update(pieces.values)
    if len(pieces.ran) == 1:  # then the target's own tensors fit together, and step 2 can compare with them
        found.values.update(pieces.ran[0].trace)
    for node, failure in pieces.failures.items():
        problem = Problem("unsupported", runner.oracle, (node,), found.values, message=describe_failure(failure))
        if isinstance(failure, Crashed):
            problem = replace(problem, kind="crashed")
        elif node in pieces.invented:
            problem = replace(problem, kind="unchecked", message=f"the oracle can't run it, and {problem.message}")
        found.problems[node] = problem
    if pieces.invented:
        found.notes.append("what follows a node that neither side can run was judged on stand-in values")
    return pieces.ran


def _with_trial(runner: Runner, trace: Trace, judgement: Judgement) -> Judgement:
    """Some waivers need the node to pass by itself too, on inputs that it has to use."""
    node = judgement.node

    def alone() -> Judgement | None:
        progress.working("confirming", runner.model.position[node], len(runner.model.nodes))
        try:
            return judge(runner.oracle, next(runner.exposed([node], trace)), runner.results_of([node]))[0]
        except TargetFailure:
            return None

    return waivers.with_trial(runner.oracle, trace, judgement, alone)


def _leave_unjudged(runner: Runner, node: Node, found: Exposed) -> None:
    """A rewrite computed it for the importer. That is a gap only where it gives one of the model's outputs."""
    reason = "a rewrite computed it beforehand, so the target never ran it"
    found.judgements[node] = Judgement(node, "unchecked", reason=reason)
    if not set(node.writes).isdisjoint(runner.model.outputs):
        found.problems[node] = Problem("unchecked", runner.oracle, (node,), found.values, message=reason)
