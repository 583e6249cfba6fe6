"""Tells a native model's result in the framework's layers, in place of ONNX's nodes."""

from collections.abc import Sequence
from dataclasses import replace

from refinterp.diagnosis.problem import Problem
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model
from refinterp.results import Caution, NodeScore, Place, bluntest, severity
from refinterp.targets.interface import Layer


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
