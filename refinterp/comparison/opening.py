"""From what the user gave to the two models and their input sets."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.comparison.originals.interface import Original
from refinterp.comparison.originals.native import NativeOriginal
from refinterp.comparison.originals.onnx_model import OnnxOriginal
from refinterp.comparison.originals.pytorch import in_file, in_memory, is_of_torch, without_torch
from refinterp.comparison.ports import narrowed, ports_of
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.results import RECORDING
from refinterp.targets.native import NativeModel, family_of, open_model
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import FeedSources, Given, input_sets, naming, resolve_feeds


def open_converted(source: ModelSource) -> tuple[Model, list[Path]]:
    """The model, and the data sets stored beside it."""
    is_path = isinstance(source, str | os.PathLike)
    if is_of_torch(source) or (is_path and (str(source).startswith(f"{RECORDING}:") or family_of(source))):  # type: ignore[arg-type]
        name = source if is_path else f"a {type(source).__name__}"
        raise BadInput(f"the converted model must be an ONNX model, which {name} is not; the original comes first")
    return open_model(source)


def recording_in(source: Any, converted: Model) -> Recording | None:
    if not isinstance(source, str) or not source.startswith(f"{RECORDING}:"):
        return None
    if not (path := source.partition(":")[2]):
        raise BadInput(f"{RECORDING}: needs a file, as in {RECORDING}:outputs.npz")
    return Recording.read(source, [Path(path)], converted)


def open_original(source: Any, converted: Model, inputs: FeedSources, settings: Settings) -> Original:
    """Raises `TargetUnavailable`."""
    if is_of_torch(source):
        return in_memory(source, converted)
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | Model):
        raise BadInput(
            f"the original must be a model file, an ONNX model or a torch.nn.Module, not a {type(source).__name__}; "
            f"for any other source, save its outputs and pass '{RECORDING}:FILE'"
        )
    if isinstance(source, str | os.PathLike) and (family := family_of(source)) and family.folder == "pytorch":
        return in_file(Path(source), family, converted, settings)
    fixed = {port.name: port.shape for port in ports_of(converted) if port.shape and None not in port.shape}
    shapes: dict[str, Any] = {**fixed, **settings.shapes} if inputs is None else dict(settings.shapes)
    model, _ = open_model(source, inputs, shapes, allow_code=settings.allow_code, python=settings.python)
    oracle = Oracle(model, kernels.open_device(settings.device))
    return (
        NativeOriginal(oracle, converted, settings)
        if isinstance(model, NativeModel)
        else OnnxOriginal(oracle, converted)
    )


def subjects_for(
    original: Original | None, converted: Model, inputs: FeedSources, settings: Settings
) -> tuple[list[Subject], Settings]:
    """Inputs and shapes may go by the original's names. The settings that are returned go by the converted model's."""
    ports = original.inputs if original else {}
    names = {port.name: name for name, port in ports.items() if port.name not in converted.inputs}
    settings = replace(settings, shapes={names.get(name, name): shape for name, shape in settings.shapes.items()})
    model, subjects = narrowed(converted, ports), []
    sets = input_sets(model, without_torch(inputs), settings.shapes)
    for name, given in sets.items():
        with naming(name, is_needed=len(sets) > 1):
            fed, feeds = resolve_feeds(model, _renamed(given, names), seed=settings.seed, shapes=settings.shapes)
            if fed is not model:
                raise BadInput("a value was given for an initializer, which the original would not get; leave it out")
        subjects.append(Subject.of(model, feeds, settings, name))
    return subjects, settings


def _renamed(given: Given | None, names: Mapping[str, str]) -> Given | None:
    if not isinstance(given, Mapping) or given.keys().isdisjoint(names):
        return given
    if twice := [name for name in given if names.get(name) in given]:
        raise BadInput(f"{twice[0]!r} and {names[twice[0]]!r} are the same input; leave out one of the two")
    return {names.get(name, name): data for name, data in given.items()}
