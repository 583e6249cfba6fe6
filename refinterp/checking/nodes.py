"""Step 2: run the model with every tensor exposed that can be, and judge each segment. Most are one node."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from refinterp import progress
from refinterp.checking.as_shipped import Shipped
from refinterp.checking.hiding import hide_what_is_refused
from refinterp.checking.pieces import Piece, Pieces, run_in_pieces
from refinterp.checking.subject import Subject
from refinterp.diagnosis.problem import Problem, describe_failure, problem_of
from refinterp.judge import waivers
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import triage
from refinterp.judge.verdicts import judge, settle
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node
from refinterp.model.limits import Limit
from refinterp.model.pages import release_pages
from refinterp.model.values import Trace, tensors_in
from refinterp.results import Kind
from refinterp.targets.interface import CannotCut, Crashed, Refused, TargetFailure
from refinterp.targets.runner import Runner
from refinterp.text import count

TRACE_BYTES = Limit("REFINTERP_TRACE_BYTES", 2**30)


@dataclass(frozen=True)
class Exposed:
    runner: Runner
    """It knows what the target can't expose, and which nodes it can't run."""
    values: Trace
    """The feeds, and a value in its declared type for every tensor that could be had."""
    pieces: Sequence[Piece]
    judgements: Mapping[Node, Judgement]
    """By the last node of each segment, as are the problems."""
    problems: Mapping[Node, Problem]
    is_whole: bool
    """The target ran the graph without having to be given it in pieces."""
    notes: Sequence[str]


def judge_nodes(
    runner: Runner, subject: Subject, shipped: Shipped, on_whole: Callable[[Runner, Trace], None] | None = None
) -> Exposed:
    """If the model runs as shipped, then whatever the target refuses here is our own doing, and no finding.

    `on_whole` gets the trace before it is judged, if one run gave all of it.
    """
    values, pieces, is_whole, has_stand_ins = dict(subject.feeds.values), list[Piece](), True, False
    judgements, problems, runs_as_shipped = dict[Node, Judgement](), dict[Node, Problem](), bool(shipped.traces)
    for batch in _batches(runner, subject.survey.sizes):
        progress.working(f"running {runner.target.name}")
        found = _run(runner, batch, values, runs_as_shipped)
        runner, pieces = found.runner, pieces + found.ran
        is_whole, has_stand_ins = is_whole and found.is_whole, has_stand_ins or bool(found.invented)
        values.update(found.values)
        if len(found.ran) == 1:  # then the target's own tensors fit together, and later steps can compare with them
            values.update(found.ran[0].trace)
        if on_whole and found.is_whole and len(batch) == len(runner.nodes):
            on_whole(runner, values)
        problems |= {node: _failed(found, node, values, runs_as_shipped) for node in found.failures}
        for piece in found.ran:
            for judgement in judge_trace(runner, piece.trace, runner.results_of(piece.nodes)):
                judgements[judgement.node] = judgement
                if not judgement.passed:
                    problems[judgement.node] = problem_of(runner.oracle, piece.trace, judgement)
            release_pages(tensors_in(list(piece.trace.values())))  # later steps read only a few of its tensors
    for node in runner.nodes:
        if runner.precomputed.issuperset(runner.results_of([node])):
            reason = "a rewrite computed it beforehand, so the target never ran it"
            judgements[node] = Judgement(node, "unchecked", reason=reason)
            if not set(node.writes).isdisjoint(runner.model.outputs):  # any other is judged by what reads it
                problems[node] = Problem("unchecked", runner.oracle, (node,), values, message=reason)
        elif node not in judgements and node not in problems:
            message = "it could not be run, because of the problems before it"
            problems[node] = Problem("unchecked", runner.oracle, (node,), values, message=message)
    if unseen := _beyond_what_is_shown(runner):
        problems[unseen[-1]] = Problem(
            "unchecked", runner.oracle, unseen, values, None, "no tensor that was shown depends on it"
        )
    return Exposed(runner, values, pieces, judgements, problems, is_whole, list(_notes(runner, has_stand_ins)))


def judge_trace(runner: Runner, trace: Trace, names: Collection[str]) -> list[Judgement]:
    """Judge tensors of a run that exposed them all. Some waivers need a segment to pass by itself too."""

    def alone(node: Node) -> Judgement | None:
        progress.working("confirming", runner.model.position[node], len(runner.model.nodes))
        try:
            return judge(runner.oracle, runner.run_exposed([node], trace), runner.results_of([node]))[0]
        except TargetFailure:
            return None

    judgements = settle(runner.oracle, trace, runner.agenda.alongside(triage(runner.oracle, trace, names)))
    if not runner.target.can.runs:
        return judgements
    return [waivers.with_trial(runner.oracle, trace, judgement, alone) for judgement in judgements]


def _batches(runner: Runner, sizes: Mapping[Node, int]) -> Iterator[list[Node]]:
    """Consecutive nodes whose tensors and weights fit the budget, since the target holds both at once."""
    budget, stored = TRACE_BYTES.value(), runner.model.stored
    used, batch, held = 0, list[Node](), set[str]()

    def cost(node: Node) -> int:
        return sizes.get(node, 0) + sum(stored[name].nbytes for name in set(node.reads) - held if name in stored)

    for node in runner.nodes:
        if batch and used + cost(node) > budget and runner.target.can.runs:
            yield batch
            used, batch, held = 0, [], set()
        used += cost(node)
        batch.append(node)
        held.update(node.reads)
    if batch:
        yield batch


def _run(runner: Runner, nodes: list[Node], values: Trace, runs_as_shipped: bool) -> Pieces:
    """In one piece if possible."""
    if runner.can_feed(nodes, values):
        try:
            return _in_one_piece(runner, nodes, values)
        except Refused:
            hiding = hide_what_is_refused(runner, nodes, values) if runs_as_shipped else None
        except TargetFailure:
            hiding = None
        if hiding is not None:
            try:
                return _in_one_piece(hiding, [node for node in nodes if hiding.results_of([node])], values)
            except TargetFailure:
                pass
    return run_in_pieces(runner, nodes, values)


def _in_one_piece(runner: Runner, nodes: list[Node], values: Trace) -> Pieces:
    return Pieces(runner, {}, [Piece(nodes, runner.run_exposed(nodes, values))], is_whole=True)


def _failed(pieces: Pieces, node: Node, values: Trace, runs_as_shipped: bool) -> Problem:
    failure, runner = pieces.failures[node], pieces.runner
    kind: Kind = "unsupported"
    message, symptom = describe_failure(failure), ""
    if isinstance(failure, Crashed):
        kind, symptom = "crashed", describe_failure(failure, briefly=True)
    elif node in pieces.invented:
        kind, message = "unchecked", f"the oracle can't run it, and {message}"
    elif isinstance(failure, CannotCut) or runs_as_shipped:
        kind, message = "unchecked", f"it can't be run by itself: {failure}"
    return Problem(kind, runner.oracle, tuple(runner.segment(node)), values, message=message, symptom=symptom)


def _beyond_what_is_shown(runner: Runner) -> tuple[Node, ...]:
    """The nodes that lead to one of the model's outputs, and to no tensor that the target shows."""
    model, covered = runner.model, set(runner.completed(runner.nodes, constants=False))
    needed = ancestors(model, runner.hidden.intersection(model.outputs), model.producers.keys() - runner.hidden)
    return tuple(node for node in needed if node not in covered)


def _notes(runner: Runner, has_stand_ins: bool) -> Iterator[str]:
    if has_stand_ins:
        yield "what follows a node that neither side can run was judged on stand-in values"
    if runner.needs_optimiser:
        yield "the target runs the model only with its optimiser on, so each node was judged that way"
    if refused := [name for name in runner.model.producers if name in runner.refused]:
        amount = count(len(refused), "tensor")
        yield f"the target can't expose {amount}, such as {refused[0]!r}, so each was judged with what reads it"
