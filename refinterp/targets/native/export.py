"""From any model file to a `Model`. A native one is converted by its framework's exporter, in a worker."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource, load_model
from refinterp.targets.catalog import Family, validate_target
from refinterp.targets.install.environments import Environment, build, environment_for
from refinterp.targets.interface import Layer, TargetFailure
from refinterp.targets.interpreters import Interpreters, interpreter_for
from refinterp.targets.native.formats import family_of
from refinterp.targets.workers.worker import Worker
from refinterp.tensors.feeds import FeedSources, is_several
from refinterp.tensors.files import locate, read_tensor_sets
from refinterp.text import count

EXPORT_SECONDS = 1800.0

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True, eq=False, kw_only=True)
class NativeModel(Model):
    """The ONNX form of a native model, and where it came from."""

    invents_names = True
    path: Path
    family: Family
    format: str
    """Such as "Keras 2". A target lists the formats that it runs."""
    exporter: str
    layers: tuple[Layer, ...]
    unconverted: tuple[str, ...]
    """The operators that the exporter left as they were."""
    notes: tuple[str, ...]


def open_model(
    source: ModelSource,
    inputs: FeedSources = None,
    shapes: Shapes | None = None,
    *,
    allow_code: bool = False,
    python: Interpreters = None,
) -> tuple[Model, list[Path]]:
    """The model, and the data sets stored beside it.

    `inputs` and `shapes` serve the formats that hold no shapes, and `python` the exporters that have no environment of
    their own.
    """
    if not isinstance(source, str | os.PathLike):
        return load_model(source), []
    if family := family_of(source):
        return _convert(Path(source), family, inputs, shapes or {}, allow_code, python), []
    path, data_sets = locate(source)
    return load_model(path, briefly=True), data_sets


def exporting_targets(sources: Iterable[object]) -> list[str]:
    """The targets in whose environments these models are converted."""
    return [family.default_target for family in map(family_of, sources) if family and family.recipe is None]


def exporter_environment(family: Family, python: Interpreters = None) -> Environment:
    if family.recipe is None:
        return environment_for(validate_target(family.default_target), interpreter_for(family.default_target, python))
    return build(family.recipe, f"the {family.folder} exporter")


def _convert(
    source: Path, family: Family, inputs: FeedSources, shapes: Shapes, allow_code: bool, python: Interpreters
) -> NativeModel:
    path = Path(os.path.abspath(source.parent if source.name == family.marker else source))
    first_bytes(source / family.marker if source.is_dir() else source)
    module, environment = f"{family.folder}.exporter", exporter_environment(family, python)
    progress.working(f"converting {source.name} to ONNX")
    with Worker(f"{family.folder}-exporter", environment, f"{module}:describe") as worker:
        exporter = worker.ready()

        def call(function: str, *arguments: Any) -> Any:
            try:
                return worker.call(f"{module}:{function}", str(path), *arguments, seconds=EXPORT_SECONDS)
            except TargetFailure as failure:
                raise BadInput(f"{source} can't be converted: {failure} (more in {worker.kept_log})") from None

        found = call("inspect")
        if found["unlisted"] and not allow_code:
            raise BadInput(
                f"{source} holds {found['unlisted'][0]}, which is not known to be harmless: it might run code or open "
                "other files. If you trust the file, pass --allow-code"
            )
        needed = _shapes(source, call("unshaped"), inputs, shapes)
        converted = worker.scratch.folder / "model.onnx"
        request = {"format": found["format"], "shapes": needed, "allow_code": allow_code}
        exported = call("export", str(converted), request)
        model = load_model(converted)
    layers, notes = _layers(model, exported["layers"])
    if unconverted := tuple(exported.get("unconverted", ())):
        notes.append(f"{exporter} can't convert {', '.join(unconverted)}, and left it as an operator of its own domain")
    return NativeModel(
        model.proto,
        model.weights,
        os.fspath(source),
        path=path,
        family=family,
        format=found["format"],
        exporter=exporter,
        layers=layers,
        unconverted=unconverted,
        notes=(*exported.get("notes", ()), *notes),
    )


def _shapes(source: Path, names: list[str], inputs: FeedSources, shapes: Shapes) -> dict[str, list[int]]:
    """For the inputs whose shapes the file does not hold."""
    if not names:
        return {}
    if is_several(inputs):
        inputs = inputs[0]
    if isinstance(inputs, str | os.PathLike):
        inputs = next(iter(read_tensor_sets(inputs, names, {}).values()))
    if isinstance(inputs, Mapping) and len(inputs) == len(names) == 1:
        inputs = list(inputs.values())
    if not isinstance(inputs, Mapping):
        arrays = [] if inputs is None else inputs if isinstance(inputs, list | tuple) else [inputs]
        inputs = dict(zip(names, arrays, strict=False))
    known = {name: np.shape(inputs[name]) for name in names if name in inputs} | dict(shapes)
    if missing := [name for name in names if name not in known]:
        raise BadInput(
            f"{source} does not hold the shape of its input {missing[0]!r}; "
            f"pass --inputs FILE, or a shape such as --shape {missing[0]}=1x3x224x224"
        )
    return {name: [int(size) for size in known[name]] for name in names}


def _layers(model: Model, exported: Sequence[Any]) -> tuple[tuple[Layer, ...], list[str]]:
    """Those that the ONNX model has a tensor for, and a note on the others."""
    layers = [
        Layer(name, kind, {tensor: native for tensor, native in tensors.items() if tensor in model.producers}, *at)
        for name, kind, tensors, *at in exported
    ]
    lost = [layer.name for layer in layers if not layer.tensors]
    note = f"{count(len(lost), 'layer')} without a tensor in ONNX count as part of the next: {', '.join(lost[:5])}"
    return tuple(layer for layer in layers if layer.tensors), [note] * bool(lost)
