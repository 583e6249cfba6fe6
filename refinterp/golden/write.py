"""Writing a golden folder.

Some runners take every folder beside the model for a data set, so what ONNX's layout lacks goes inside the data sets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import onnx

import refinterp
from refinterp import progress
from refinterp.errors import BadInput, RefinterpError
from refinterp.golden.expected import Allowance, allowances_of, declared, values_of, weakness
from refinterp.golden.manifest import MODEL, ORACLE, Contents, Entry, Manifest, digest, files_in, write_manifest
from refinterp.golden.raw import write_raw, write_weights
from refinterp.model.dtypes import type_name
from refinterp.model.graph import Model, element_type
from refinterp.model.save import INLINE_BYTES, save_model
from refinterp.model.tensors import Shape
from refinterp.model.values import Data, Typed, identical, narrow, tensors_in, widen
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.targets.native import NativeModel
from refinterp.tensors.feeds import Feeds, FeedSource, input_sets, naming, resolve_feeds
from refinterp.tensors.files import write_npz, write_value
from refinterp.tensors.layout import with_output_types
from refinterp.tensors.protos import kind_of


@dataclass(frozen=True)
class Extras:
    """What is written only on request."""

    intermediates: bool = False
    npz: bool = False
    raw: bool = False


def write_golden(
    folder: Path,
    model: Model,
    sources: Sequence[FeedSource],
    extras: Extras,
    *,
    seed: int = 0,
    shapes: Mapping[str, Shape] | None = None,
    device: str = "cpu",
) -> Manifest:
    """Fill an empty folder with a data set for each input set. None is generated, from `seed` + its number."""
    versions = {package.__name__: package.__version__ for package in (refinterp, onnx, np)}
    versions |= {"exporter": model.exporter} if isinstance(model, NativeModel) else {}
    model, all_feeds = _resolve(model, sources, seed, shapes or {})
    oracle, data_sets = Oracle(model, kernels.open_device(device)), []
    for number, feeds in enumerate(all_feeds):
        progress.working("computing values and allowances of data set", number + 1, len(all_feeds))
        writer = _DataSetWriter(folder, PurePosixPath(f"test_data_set_{number}"), oracle, extras)
        data_sets.append(writer.write(feeds, seed + number))
    if any(element_type(info.type) is None for info in model.proto.graph.output):  # runners read files by these types
        model = with_output_types(model, [writer.outputs[name] for name in model.outputs])
    progress.working("writing the model")
    save_model(model, folder / MODEL)
    weights = tuple(write_weights(folder, PurePosixPath(data_sets[0].folder), model)) if extras.raw else ()
    manifest = Manifest(versions, tuple(data_sets), {name: digest(folder / name) for name in files_in(folder)}, weights)
    write_manifest(folder, manifest)
    return manifest


def _resolve(
    model: Model, sources: Sequence[FeedSource], seed: int, shapes: Mapping[str, Shape]
) -> tuple[Model, list[Feeds]]:
    """The feeds of each data set, and the one model that they share."""
    models, all_feeds = [], []
    sets = [each for source in sources for each in input_sets(model, source, shapes).items()]
    for number, (name, given) in enumerate(sets):
        with naming(name, is_needed=len(sets) > 1 and given is not None):
            fed, feeds = resolve_feeds(model, given, seed=seed + number, shapes=shapes)
        models.append(fed)
        all_feeds.append(feeds)
    for name, weight in models[0].weights.items():
        if not all(other.weights[name] is weight or identical(other.weights[name], weight) for other in models):
            raise BadInput(
                f"the data sets differ in the initializer {name!r}, but share one model; write a golden for each"
            )
    return models[0], all_feeds


class _DataSetWriter:
    def __init__(self, root: Path, folder: PurePosixPath, oracle: Oracle, extras: Extras) -> None:
        self._root, self._folder, self._oracle, self._model, self._extras = root, folder, oracle, oracle.model, extras
        self.outputs: dict[str, Data] = {}

    def write(self, feeds: Feeds, seed: int) -> Contents:
        model, given = self._model, feeds.values
        inputs = [
            self._entry(f"input_{position}", name, declared(model, name, data))
            for position, (name, data) in enumerate(given.items())
        ]
        outputs: dict[int, Entry] = {}
        intermediates: list[Entry] = []
        warnings = []
        names = [*model.outputs, *(model.producers if self._extras.intermediates else ())]
        values, allowances = values_of(self._oracle, given, names, seed), allowances_of(self._oracle, given, names)
        for (name, value), (_, allowance) in zip(values, allowances, strict=True):
            if isinstance(value, RefinterpError):
                raise value
            if name not in model.outputs:
                intermediates.append(self._entry(f"intermediates/{len(intermediates)}", name, value, allowance))
                continue
            self.outputs[name] = narrow(value)
            for position in (position for position, output in enumerate(model.outputs) if output == name):
                outputs[position] = self._entry(f"output_{position}", name, value, allowance)
            if warning := weakness(Typed(widen(value.data), value.dtype), allowance):
                warnings.append(f"output {name!r} {warning}")
        if self._extras.npz:
            write_npz(self._root / self._folder / "inputs.npz", given)
            write_npz(self._root / self._folder / "outputs.npz", {name: self.outputs[name] for name in model.outputs})
        ordered = tuple(outputs[position] for position in sorted(outputs))
        return Contents(
            str(self._folder), seed, tuple(inputs), ordered, tuple(intermediates), feeds.notes, tuple(warnings)
        )

    def _entry(self, stem: str, name: str, value: Typed, allowance: Allowance | None = None) -> Entry:
        """Writes one value's files. An input has no allowance."""
        data, type_ = narrow(value), self._model.types.get(name, onnx.TypeProto())
        if sum(tensor.nbytes for tensor in tensors_in(data)) > INLINE_BYTES:
            raise BadInput(f"{name!r} is beyond the 2 GB that a .pb file can hold; use smaller inputs")
        entry = Entry(name, f"{self._folder / stem}.pb", kind_of(type_, data), type_name(value.dtype))
        write_value(self._root / entry.file, name, data, type_)
        if allowance is not None:
            entry = replace(entry, oracle=f"{self._folder / ORACLE / stem}.npz", no_allowance=allowance.missing)
            members = {"value": widen(value.data)}
            if not allowance.missing:
                members["allowance"] = allowance.limits[0] if isinstance(data, np.ndarray) else list(allowance.limits)
            write_npz(self._root / entry.oracle, members)
        if self._extras.raw:
            raw = write_raw(self._root, self._folder / "raw" / stem, value, allowance.limits if allowance else ())
            entry = replace(entry, raw=tuple(raw))
        return entry
