"""One input set: where the converted model computes something else than the original."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from refinterp.checking.subject import Subject
from refinterp.checking.summary import Summary
from refinterp.comparison.cautions import about_bodies, about_declared_types, about_types
from refinterp.comparison.evidence import Evidence
from refinterp.comparison.likeness import in_type, is_close, is_telling, unit_of
from refinterp.comparison.originals.interface import Entry, Original
from refinterp.comparison.repair import computing, repaired
from refinterp.comparison.walk import Walk
from refinterp.diagnosis.cautions import about_judgements
from refinterp.diagnosis.problem import Problem, conversion_of, problem_of
from refinterp.errors import InvalidNode
from refinterp.judge.judgement import Judgement
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node
from refinterp.model.values import Trace, typed
from refinterp.results import Caution, Finding, Kind, NodeScore, Place


@dataclass(frozen=True)
class Differences:
    problems: Sequence[Problem]
    findings: Sequence[Finding]
    """Those that need no diagnosis."""
    summary: Summary


def differences(subject: Subject, original: Original, *, is_given: bool = False) -> Differences:
    """Raises `Rejected`. Only a set that `is_given`, and not made up by a further look, has cautions."""
    feeds = subject.feeds.values
    walk = repaired(Walk(subject.oracle, feeds, original.run(feeds)))
    cases = [walk.evidence(name, walk.pairs[name]) for name in walk.assumed]
    judgements = {evidence.name: evidence.judged() for evidence in cases}
    failed = [evidence for evidence in cases if not judgements[evidence.name].passed]
    right = walk.pairs.keys() - {evidence.name for evidence in failed}
    vouched = {node for name in right for node in computing(walk.model, name, walk.pairs)}
    problems = [_problem(walk, evidence, judgements[evidence.name], vouched, feeds) for evidence in failed]
    findings = list(_about_results(walk))
    scores = list(_scores(walk, problems))
    reached = frozenset(f"{owner}/{label}/" for bodies in walk.entered.values() for owner, label in bodies)
    cautions: list[Caution] = []
    if is_given:
        cautions += [*about_types(walk), *about_bodies(walk, reached), *about_judgements(list(judgements.values()))]
        cautions += () if problems else about_declared_types(walk, feeds)
    judged = sum(score.status != "unchecked" for score in scores)
    return Differences(
        problems, findings, Summary(scores, judged, None, None, cautions, reached, (), subject.feeds.notes)
    )


def _problem(walk: Walk, evidence: Evidence, judgement: Judgement, vouched: Container[Node], feeds: Trace) -> Problem:
    """It names the segment without its constants, and without the nodes that also serve a segment which is right."""
    is_fault = judgement.status == "wrong" or isinstance(judgement.error, InvalidNode)
    problem = (conversion_of if is_fault else problem_of)(evidence.oracle, evidence.trace, judgement)
    equal = _equal_on_the_way(walk, evidence)
    *earlier, last = computing(walk.model, evidence.name, {*walk.pairs, *equal})
    nodes = (*(node for node in earlier if node not in vouched and node.op_type != "Constant"), last)
    entries = walk.index.before(evidence.match.entry, walk.taken.union(equal.values()))
    source = tuple(dict.fromkeys(entry.place for entry in entries if entry.place))
    caveat = judgement.reason if judgement.worst.mismatch else ""
    return replace(problem, nodes=nodes, source=source, feeds=feeds, caveat=caveat)


def _equal_on_the_way(walk: Walk, evidence: Evidence) -> dict[str, Entry]:
    """The segment's tensors that the original has in the same place, but that were too plain to pair."""
    entries = walk.index.before(evidence.match.entry, walk.taken)[:-1]
    names = (name for node in evidence.nodes[:-1] for name in node.writes if name not in walk.idle)
    values = {
        name: walk.values[name] for name in names if name in walk.values and not is_telling(walk.values[name].data)
    }
    return {name: entry for name, own in values.items() for entry in entries if is_close(own, entry.value, 0.0)}


def _about_results(walk: Walk) -> Iterator[Finding]:
    """Those that the original lacks, and those that no node computes."""
    model = walk.model
    for name, reason in walk.run.unknown.items():
        nodes = (model.producers[name].name,) if name in model.producers else ()
        yield Finding("unchecked", nodes, f"the output {name} could not be compared: {reason}")
    for name, entry in walk.run.results.items():
        if name not in model.producers:
            own = walk.values[name] if name in walk.values else typed(model.weights[name])
            if not is_close(own, in_type(entry.value, own.dtype), unit_of(own.dtype)):
                message = "no node computes this output, and it is not what the original gives"
                yield Finding("conversion", (name,), message, source=(entry.place or Place(name),))


def _scores(walk: Walk, problems: Sequence[Problem]) -> Iterator[NodeScore]:
    model = walk.model
    unjudged = set(ancestors(model, walk.run.unknown, walk.pairs)) - set(ancestors(model, walk.run.results, ()))
    kinds = {node: problem.kind for problem in problems for node in problem.nodes}
    for node in (node for node in model.nodes if node.writes):
        usual: Kind | Literal["right"] = "unchecked" if node in unjudged else "right"
        yield NodeScore(node.name, node.op_type, kinds.get(node, usual))
