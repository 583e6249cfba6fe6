"""Tells a native model's result in the framework's layers, in place of ONNX's nodes."""

from collections.abc import Sequence
from dataclasses import replace

from refinterp.diagnosis.problem import Problem
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model
from refinterp.results import Caution, Finding, NodeScore, Place, Result, bluntest, severity
from refinterp.targets.interface import Layer
from refinterp.targets.native import NativeModel


def in_layers(problem: Problem, layers: Sequence[Layer]) -> Problem:
    """The problem, named after the layers whose results its nodes write."""
    layer_of = {name: layer for layer in layers for name in layer.tensors}
    own = {layer_of[name].name: layer_of[name] for node in problem.nodes for name in node.writes if name in layer_of}
    if not own:
        return problem
    source = tuple(map(place_of, own.values()))
    return replace(problem, labels=tuple(own), operators=tuple(place.operator for place in source), source=source)


def place_of(layer: Layer) -> Place:
    return Place(layer.name, layer.kind, layer.module, layer.line)


def scores_of_layers(model: Model, layers: Sequence[Layer], scores: Sequence[NodeScore]) -> list[NodeScore]:
    """`scores` has a row for each node that writes something. A layer gets the worst row of the nodes that end it."""
    by_node, found = dict(zip((node for node in model.nodes if node.writes), scores, strict=True)), []
    for layer in layers:
        own = [by_node[model.producers[name]] for name in layer.tensors]
        sharpness = bluntest(score.sharpness for score in own)
        found.append(replace(max(own, key=severity), name=layer.name, operator=layer.kind, sharpness=sharpness))
    return found


def cautions_in_layers(model: Model, layers: Sequence[Layer], cautions: Sequence[Caution]) -> list[Caution]:
    shown = {name for layer in layers for name in layer.tensors}
    layer_of = {node.name: layer.name for layer in layers for node in ancestors(model, layer.tensors, shown)}
    return [replace(c, nodes=tuple(dict.fromkeys(layer_of.get(name, name) for name in c.nodes))) for c in cautions]


def with_doubts_about(model: NativeModel, results: Sequence[Result]) -> list[Result]:
    """The oracle runs what the exporter wrote. Only a backend that agrees with it clears the exporter."""
    native = [result for result in results if result.unit == "layer" and result.judged]
    symptoms = [{_symptom(finding) for finding in result.findings if finding.kind == "wrong"} for result in native]
    shared = [nodes[-1] for nodes, *_ in sorted(set.intersection(*symptoms))] if native else []
    if not shared:
        return list(results)
    reason = "no other backend was checked" if len(native) == 1 else f"every backend is wrong alike at {shared[0]}"
    note = f"{reason}, so the exporter ({model.exporter}) may be at fault"
    return [replace(result, notes=(*result.notes, note)) if result in native else result for result in results]


def _symptom(finding: Finding) -> tuple[tuple[str, ...], str, tuple[int, ...]]:
    where = finding.mismatch.worst.index if finding.mismatch and not finding.explanation else ()
    return finding.nodes, finding.explanation, where
