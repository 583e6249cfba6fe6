"""What a report says of one examination besides its problems. It holds no tensors, so any number can be kept."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from refinterp.checking.examination import Examination
from refinterp.checking.layers import cautions_in_layers, scores_of_layers
from refinterp.checking.subject import Subject
from refinterp.diagnosis import cautions
from refinterp.diagnosis.survey import accumulated_errors, flops_by_node
from refinterp.model.graph import Node
from refinterp.results import Caution, Kind, NodeScore
from refinterp.text import count


@dataclass(frozen=True)
class Summary:
    scores: Sequence[NodeScore]
    """A row for each node, or for each layer of a native model."""
    judged: int
    flops_judged: float | None
    sharpness: float | None
    cautions: Sequence[Caution]
    reached: frozenset[str]
    """The bodies that were judged."""
    notes: Sequence[str]
    inputs: Sequence[str]


def summarise(found: Examination, *, accumulate: bool) -> Summary:
    """With `accumulate`, each node's end-to-end error is measured too."""
    model, feeds, layers = found.subject.model, found.subject.feeds, found.runner.target.layers
    nodes = [node for node in model.nodes if node.writes]
    judged = {node for node, judgement in found.judgements.items() if judgement.status != "unchecked"}
    scores = _scores(
        found, nodes, accumulated_errors(found.subject.oracle, feeds.values, found.trace) if accumulate else {}
    )
    judged_layers = sum(judged.issuperset(model.producers[name] for name in layer.tensors) for layer in layers)
    return Summary(
        scores_of_layers(model, layers, scores) if layers else scores,
        judged_layers if layers else len(judged),
        _flops_judged(found, judged) if 0 < len(judged) < len(nodes) else None,
        found.sharpness,
        cautions_in_layers(model, layers, list(_cautions(found))),
        found.inside.reached,
        [*found.notes, *_judgement_notes(found)],
        feeds.notes,
    )


def unexamined(subject: Subject) -> Summary:
    """For an input set that the target was not run on."""
    scores = [NodeScore(node.name, node.op_type, "unchecked") for node in subject.model.nodes if node.writes]
    return Summary(scores, 0, None, None, (), frozenset(), (), subject.feeds.notes)


def _cautions(found: Examination) -> Iterator[Caution]:
    """The gravest first. The outputs of a target with a fault say nothing about the model's range or sensitivity."""
    subject = found.subject
    oracle, feeds, survey = subject.oracle.admitting(found.lowerings), subject.feeds.values, subject.survey
    of_range = list(cautions.about_range(oracle, feeds, survey, {} if found.has_fault else found.outputs))
    yield from of_range
    follows_oracle = not survey.is_random and not any(j.readings or j.open for j in found.segments)
    if not found.problems and follows_oracle and not of_range:
        yield from cautions.about_sensitivity(oracle, feeds, survey, found.outputs, found.trace)
    yield from cautions.about_lowerings(oracle, found.lowerings)
    yield from found.cautions


def _flops_judged(found: Examination, judged: Container[Node]) -> float | None:
    flops = flops_by_node(found.subject.oracle, found.trace)
    total = sum(flops.values())
    return sum(amount for node, amount in flops.items() if node in judged) / total if total else None


def _judgement_notes(found: Examination) -> list[str]:
    taken = {reading: judgement.node for judgement in found.segments for reading in judgement.readings}
    notes = [
        f"{node.name} passes by a reading that the spec permits: {reading.question} {reading.alternative}"
        for reading, node in taken.items()
    ]
    if unconstrained := [judgement for judgement in found.segments if judgement.open and judgement.passed]:
        amount = count(sum(judgement.open for judgement in unconstrained), "element")
        notes.append(f"the spec leaves {amount} open, the first in {unconstrained[0].node.name}")
    return notes


def _scores(found: Examination, nodes: Sequence[Node], accumulated: Mapping[Node, float]) -> list[NodeScore]:
    troubled, scores = {node: problem for problem in found.problems for node in problem.nodes}, []
    for node in nodes:
        problem = troubled.get(node)
        judgement = problem.judgement if problem and problem.judgement else found.judgements.get(node)
        share = None if judgement is None or judgement.status == "unchecked" else judgement.worst.excess
        own: Kind | Literal["right"] = "right" if judgement and judgement.passed else "unchecked"
        status, sharpness = problem.kind if problem else own, judgement.sharpness if judgement else None
        scores.append(NodeScore(node.name, node.op_type, status, share, accumulated.get(node), sharpness))
    return scores
