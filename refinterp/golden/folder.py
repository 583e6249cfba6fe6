"""Reading a folder of stored results: a golden, or a plain ONNX test folder that someone else made."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx

from refinterp import progress
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.errors import BadInput
from refinterp.golden.expected import Allowance, allowances_of, declared
from refinterp.golden.manifest import MANIFEST, MODEL, ORACLE, Contents, Entry, Manifest, digest, read_manifest
from refinterp.model.graph import Model
from refinterp.model.load import load_model
from refinterp.model.values import Data, Typed, leaves
from refinterp.tensors.feeds import resolve_feeds
from refinterp.tensors.files import Role, locate, read_tensors
from refinterp.tensors.protos import read_value

_REMEDY = "restore it, or write the golden folder again"


@dataclass(frozen=True)
class Stored:
    source: str
    """Where it lies, within the folder."""
    value: Typed
    allowance: Allowance


@dataclass(frozen=True)
class DataSet:
    name: str
    subject: Subject
    stored: Mapping[str, Callable[[], Stored]]
    """Every output, and any intermediates. Each is read when it is needed."""
    foreign: bool = False
    """The values are another framework's results, with rounding errors of their own."""
    warnings: Sequence[str] = ()


def open_folder(folder: Path, settings: Settings) -> list[DataSet]:
    """Data sets that no manifest describes are read as someone else's."""
    if not os.path.isdir(folder):
        problem = (
            "is a file; name the folder that holds the model and its data" if folder.exists() else "does not exist"
        )
        raise BadInput(f"{folder} {problem}")
    try:
        manifest = read_manifest(folder)
        golden = _Golden(folder, manifest) if manifest else None
        model_file, paths = locate(folder)
    except OSError as error:
        raise BadInput(f"{error.filename} can't be read: {error.strerror}") from None
    model = load_model(model_file)
    data_sets = golden.data_sets(model, settings) if golden else []
    described = {data_set.name for data_set in data_sets}
    data_sets += [_foreign(model, path, settings) for path in paths if path.name not in described]
    if not data_sets:
        raise BadInput(f"{folder} holds no test_data_set_N folder; make one with `refinterp golden`")
    return data_sets


class _Golden:
    """Opening one proves every file against its hash."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._path(MODEL)
        for done, (name, expected) in enumerate(manifest.sha256.items()):
            progress.working("checking hashes", done, len(manifest.sha256))
            path = self._path(name)
            if not path.is_file():
                raise BadInput(f"{path} is missing; {_REMEDY}")
            if digest(path) != expected:
                raise BadInput(f"{path} is corrupt: its SHA-256 is not the one in {MANIFEST}; {_REMEDY}")

    def data_sets(self, model: Model, settings: Settings) -> list[DataSet]:
        return [self._data_set(model, contents, settings) for contents in self._manifest.data_sets]

    def _path(self, name: str) -> Path:
        path = self._folder / name
        if not name.isprintable() or not Path(os.path.realpath(path)).is_relative_to(self._folder.resolve()):
            raise self._corrupt(f"the path {name!r} leads out of the folder")
        if name not in self._manifest.sha256:
            raise self._corrupt(f"it has no hash of {name!r}")
        return path

    def _corrupt(self, how: str) -> BadInput:
        return BadInput(f"{self._folder / MANIFEST} is corrupt: {how}; {_REMEDY}")

    def _data_set(self, model: Model, contents: Contents, settings: Settings) -> DataSet:
        if not re.fullmatch(r"test_data_set_\d+", contents.folder):
            raise self._corrupt(f"{contents.folder!r} is not the name of a data set")
        inputs, outputs = (tuple(entry.name for entry in entries) for entries in (contents.inputs, contents.outputs))
        known = all(entry.name in model.producers for entry in contents.intermediates)
        if inputs != tuple(model.inputs) or outputs != model.outputs or not known:
            raise self._corrupt(f"the tensors of {contents.folder!r} are not those of the model")
        entries = (*contents.intermediates, *contents.outputs)
        for name in (name for entry in entries for name in (entry.file, entry.oracle)):
            self._path(name)
        _, feeds = resolve_feeds(model, {entry.name: self._value(entry) for entry in contents.inputs})
        stored = {entry.name: partial(self._stored, model, entry) for entry in entries}
        return DataSet(
            contents.folder, Subject.of(model, feeds, settings, contents.folder), stored, warnings=contents.warnings
        )

    def _value(self, entry: Entry) -> Data:
        type_ = onnx.TypeProto()
        getattr(type_, f"{entry.kind}_type").SetInParent()
        return read_value(self._path(entry.file), type_)[1]

    def _stored(self, model: Model, entry: Entry) -> Stored:
        stored = Stored(
            entry.file, declared(model, entry.name, self._value(entry)), Allowance(missing=entry.no_allowance)
        )
        if entry.no_allowance:
            return stored
        limits = leaves(read_tensors(self._path(entry.oracle), [], {}).get("allowance"))
        if not fits(limits, stored.value.data) or any(limit.dtype != np.float64 for limit in limits):
            raise BadInput(f"{self._path(entry.oracle)} has no allowance that fits {entry.file}; {_REMEDY}")
        return replace(stored, allowance=Allowance(limits))


def fits(limits: Sequence[np.ndarray], data: Data) -> bool:
    return [limit.shape for limit in limits] == [leaf.shape for leaf in leaves(data)]


def _foreign(model: Model, path: Path, settings: Settings) -> DataSet:
    """Such a folder has no allowances, so today's oracle supplies them."""
    if (path / ORACLE).is_dir():
        raise BadInput(f"{path.parent / MANIFEST} is missing or does not describe {path.name}; {_REMEDY}")
    _read_all(path, list(model.inputs), model, "input")
    outputs = _read_all(path, model.outputs, model, "output")
    subject = Subject.of(*resolve_feeds(model, path if model.inputs else None), settings, path.name)

    @cache
    def allowances() -> dict[str, Allowance]:
        progress.working("measuring sensitivity")
        return dict(allowances_of(subject.oracle, subject.feeds.values, model.outputs))

    def stored(position: int, name: str) -> Stored:
        allowance = allowances()[name]
        if not allowance.missing and not fits(allowance.limits, outputs[name]):
            allowance = Allowance([np.zeros(leaf.shape) for leaf in leaves(outputs[name])])
        source = f"{path.name}/output_{position}.pb" if path.is_dir() else path.name
        return Stored(source, declared(model, name, outputs[name]), allowance)

    readers = {name: partial(stored, position, name) for position, name in enumerate(model.outputs)}
    return DataSet(path.name, subject, readers, foreign=True)


def _read_all(path: Path, names: Sequence[str], model: Model, role: Role) -> dict[str, Data]:
    """None may be absent: a generated input would not be the one that the outputs belong to."""
    for position, name in enumerate(names):
        if path.is_dir() and not (path / f"{role}_{position}.pb").exists():
            raise BadInput(f"{path / f'{role}_{position}.pb'} is missing: it should hold the {role} {name!r}")
    values = read_tensors(path, names, model.types, role) if names else {}
    if absent := [name for name in names if name not in values]:
        raise BadInput(f"{path} does not hold the {role} {absent[0]!r}")
    return {name: values[name] for name in names}
