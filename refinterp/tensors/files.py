"""Tensor files as people have them."""

import base64
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import safetensors.numpy

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, first_bytes, visible_entries
from refinterp.model.foreign import recognise
from refinterp.model.graph import element_type
from refinterp.model.load import ENDINGS as MODEL_ENDINGS
from refinterp.model.tensors import declared_shape
from refinterp.model.values import Data, Tensor
from refinterp.tensors import raw
from refinterp.tensors.convert import converted, structured
from refinterp.tensors.npz import Archive, read_npy, write_npz
from refinterp.tensors.protos import read_value, write_value
from refinterp.tensors.tensor_set import TensorSet

__all__ = ["locate", "read_tensor_sets", "read_tensors", "write_npz", "write_value"]

Role = Literal["input", "output"]

_DATA_SET = r"test_data_(?:set_)?(\d+)(?:\.npz)?"
_OF_A_SET = (".npz", ".safetensors")
_OF_A_TENSOR = (".npy", *raw.ENDINGS)


def read_tensors(
    path: PathLike, names: Sequence[str], types: Mapping[str, onnx.TypeProto], role: Role = "input"
) -> Mapping[str, Data]:
    """The first of `read_tensor_sets`, for work that takes only one. The user is told if there are more."""
    (first, values), *others = read_tensor_sets(path, names, types, role).items()
    if others:
        progress.announce(f"{path} holds {len(others) + 1:,} sets of {role}s, and only {first} is used")
    return values


def read_tensor_sets(
    path: PathLike, names: Sequence[str], types: Mapping[str, onnx.TypeProto], role: Role = "input"
) -> dict[str, TensorSet]:
    """Each set of values in a file or folder, by where it lies. Values stored without a name take `names` in order.

    Nothing is checked against the model. `types` restores only what the format can't express. The values of an .npz
    or a raw file are read each time that they are asked for.
    """
    sets = _Reader(Path(path), list(names), types, role).sets()
    for source, values in sets.items():
        if not values and names:
            raise BadInput(f"{source} holds no {role}s")
    return {source: _tensor_set(values, types, role) for source, values in sets.items()}


def _tensor_set(values: Mapping[str, Data], types: Mapping[str, onnx.TypeProto], role: Role) -> TensorSet:
    if isinstance(values, Archive):
        return TensorSet(values, types, values.oracle_inputs if role == "output" else "")
    return TensorSet(values, types, raw=frozenset(name for name, data in values.items() if isinstance(data, Path)))


def locate(path: PathLike) -> tuple[Path, list[Path]]:
    """The model in a folder, and the data sets stored beside it, in order. A file stands for itself, with none."""
    folder = Path(path)
    if not folder.is_dir():
        return folder, []
    entries = visible_entries(folder)
    models = [path for path in entries if path.name.lower() == "model.onnx"]
    models = models or [path for path in entries if path.suffix.lower() in MODEL_ENDINGS]
    models = models or [path for path in entries if path.name.lower() == "model.pb"]
    if len(models) != 1:
        raise BadInput(f"{folder} holds {len(models) or 'no'} .onnx files; name one model file")
    return models[0], list(_numbered(folder, _DATA_SET).values())


def _natural_order(path: Path) -> list[str | int]:
    """Puts 2.npz before 10.npz."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", path.name))]


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, path.name.lower()), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


@dataclass(frozen=True)
class _Reader:
    path: Path
    names: list[str]
    types: Mapping[str, onnx.TypeProto]
    role: Role

    def sets(self) -> dict[str, Mapping[str, Data]]:
        if self.path.is_dir():
            return self._folder()
        ending = self.path.suffix.lower()
        start = first_bytes(self.path, may_be_empty=ending in raw.ENDINGS)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return {str(self.path): self._in_order([_read_npy_file(self.path)])}
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return {str(self.path): self._npz()}
        if ending in raw.ENDINGS:
            name = self._name_of(self.path)
            return {str(self.path): {name: self.path} if name in self.types else self._in_order([self.path])}
        if ending == ".pb":
            return {str(self.path): self._pb()}
        if ending == ".safetensors":
            return {str(self.path): _read_safetensors(self.path)}
        if ending == ".json" or start.lstrip().startswith((b"{", b"[")):
            return self._json()
        raise self._unread()

    def _unread(self) -> BadInput:
        if kind := recognise(self.path):
            return BadInput(f"{self.path} is not read, since it looks like {kind.what}; {kind.if_tensors}")
        return BadInput(
            f"{self.path} is not a tensor file; give .npz, .npy, .pb, .safetensors, .bin, .raw, JSON or a folder"
        )

    def _type(self, name: str) -> onnx.TypeProto:
        return self.types.get(name) or onnx.TypeProto()

    def _in_order(self, values: Iterable[Data]) -> dict[str, Data]:
        values = list(values)
        if len(values) != len(self.names):
            raise BadInput(
                f"{self.path} holds {len(values)} unnamed value(s), but the model has {len(self.names)} {self.role}s "
                f"({', '.join(map(repr, self.names[:8]))}); store them by name, as numpy.savez(file, name=array) does"
            )
        return dict(zip(self.names, values, strict=True))

    def _folder(self) -> dict[str, Mapping[str, Data]]:
        if files := _numbered(self.path, rf"{self.role}_(\d+)\.pb"):
            return {str(self.path): dict(self._pb_at(position, file) for position, file in files.items())}
        entries = sorted(visible_entries(self.path), key=_natural_order)
        data_sets = [path for path in entries if re.fullmatch(_DATA_SET, path.name.lower())]
        archives = [path for path in entries if path.suffix.lower() in _OF_A_SET and path not in data_sets]
        arrays = [path for path in entries if path.suffix.lower() in _OF_A_TENSOR]
        if archives and (data_sets or arrays):
            read = "data sets" if data_sets else "a file for each tensor"
            progress.announce(f"{self.path} holds {read}, so its other sets, such as {archives[0]}, are not read")
        if not data_sets and arrays:
            return {str(self.path): self._one_each(arrays)}
        if not data_sets and not archives and self.names and (other := next(filter(Path.is_file, entries), None)):
            kind = recognise(other)
            example = f": {other.name} looks like {kind.what}; {kind.if_tensors}" if kind else ""
            raise BadInput(f"{self.path} holds no {self.role}s{example}")
        found = {name: each for path in data_sets or archives for name, each in replace(self, path=path).sets().items()}
        return found or {str(self.path): {}}

    def _one_each(self, files: Sequence[Path]) -> dict[str, Data]:
        """What `golden --raw` writes beside the files that are wanted is passed over."""
        other = "output" if self.role == "input" else "input"
        names = {file: self._name_of(file) for file in files}
        for file, name in list(names.items()):
            if name not in self.types and re.fullmatch(rf"{other}_\d+|output_\d+\.allowance", name):
                del names[file]
        for name, times in Counter(names.values()).items():
            if times > 1:
                raise BadInput(f"{self.path} has {times} files for {name!r}; keep one")
        return {
            name: file if file.suffix.lower() in raw.ENDINGS else _read_npy_file(file) for file, name in names.items()
        }

    def _name_of(self, file: Path) -> str:
        """Its stem, which may give a position, or have an underscore for each character that is awkward in a path."""
        if file.stem in self.types:
            return file.stem
        position = re.fullmatch(rf"{self.role}_(\d{{1,9}})", file.stem.lower())
        if position and int(position[1]) < len(self.names):
            return self.names[int(position[1])]
        alike = self._by_plain_name.get(_plain(file.stem), ())
        return alike[0] if len(alike) == 1 else file.stem

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.types:
            found.setdefault(_plain(name), []).append(name)
        return found

    def _pb_at(self, position: int, file: Path) -> tuple[str, Data]:
        """The position decides, as in ONNX's test runner: the names in such files are often absent or stale."""
        if position < len(self.names):
            return self.names[position], read_value(file, self._type(self.names[position]))[1]
        name, data = read_value(file, onnx.TypeProto())
        if name in self.names or name not in self.types:
            raise BadInput(f"{file} is one too many: the model has {len(self.names)} {self.role}s")
        return name, data

    def _pb(self) -> dict[str, Data]:
        name, data = read_value(self.path, self._type(self.names[0]) if len(self.names) == 1 else onnx.TypeProto())
        return {name: data} if name in self.types else self._in_order([data])

    def _npz(self) -> Mapping[str, Data]:
        try:
            archive = Archive(self.path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise BadInput(f"{self.path} is truncated or is not an .npz file") from None
        if not archive and self.path.suffix.lower() != ".npz":
            raise self._unread()
        unnamed = [f"arr_{position}" for position in range(len(archive))]
        if archive and set(archive) == set(unnamed) and unnamed[0] not in self.names:
            return self._in_order(archive[key] for key in unnamed)
        if set(archive) == {"inputs", "outputs"} and not set(archive) <= set(self.names):
            return self._model_zoo(archive[f"{self.role}s"])
        return archive

    def _model_zoo(self, stacked: Tensor) -> dict[str, Data]:
        """The 2018 model zoo saved the list of inputs, and that of outputs, as one array with an extra first axis."""
        shape = declared_shape(self._type(self.names[0])) if len(self.names) == 1 else None
        lacks_the_axis = not stacked.ndim or (shape is not None and len(shape) == stacked.ndim)
        return self._in_order([stacked] if lacks_the_axis else map(np.asarray, stacked))

    def _json(self) -> dict[str, Mapping[str, Data]]:
        try:
            content = json.loads(self.path.read_bytes(), object_pairs_hook=_decode_object)
        except (ValueError, TypeError, RecursionError) as error:
            raise BadInput(f"{self.path} is not valid JSON for tensors: {error}") from None
        if isinstance(content, list) and content and all(map(self._is_named, content)):
            iterations = content  # as Polygraphy saves them
        elif self._is_named(content):
            iterations = [content]
        else:
            iterations = [self._in_order(content if len(self.names) > 1 and isinstance(content, list) else [content])]
        sets = [{name: self._from_json(name, data) for name, data in each.items()} for each in iterations]
        return {f"{self.path}#{number}" if len(sets) > 1 else str(self.path): x for number, x in enumerate(sets, 1)}

    def _is_named(self, content: Any) -> bool:
        """An object lists values by name, unless it is itself the value: a map, or an item in a sequence of maps."""
        if not isinstance(content, dict):
            return False
        only = self._type(self.names[0]) if len(self.names) == 1 else onnx.TypeProto()
        takes_maps = only.HasField("map_type") or only.sequence_type.elem_type.HasField("map_type")
        return not takes_maps or self.names[0] in content

    def _from_json(self, name: str, data: Any) -> Data:
        def finish(tensor: Tensor, type_: onnx.TypeProto) -> Tensor:
            # JSON has no element types to judge. Inputs are converted later, with a note.
            dtype = element_type(type_)
            untyped = self.role == "output" and not isinstance(data, np.ndarray)
            return converted(tensor, dtype) if untyped and dtype is not None else tensor

        try:
            return structured(data, self._type(name), finish)
        except BadInput as error:
            raise BadInput(f"{self.path}: {name!r}: {error}") from None


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).strip("_")


def _read_safetensors(path: Path) -> dict[str, Data]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, AttributeError, TypeError) as error:  # the last two: a type that NumPy lacks
        raise BadInput(f"{path} can't be read as a .safetensors file: {error}") from None


def _decode_object(pairs: list[tuple[str, Any]]) -> Any:
    """Polygraphy writes a tensor as an object that holds an .npy file."""
    if len(entry := dict(pairs)) < len(pairs):
        raise ValueError(f"it gives {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    if "polygraphy_class" in entry and "array" in entry:
        return read_npy(io.BytesIO(base64.b64decode(entry["array"])))
    return entry


def _read_npy_file(path: Path) -> Tensor:
    first_bytes(path)
    try:
        with path.open("rb") as file:
            return read_npy(file)
    except (ValueError, EOFError) as error:
        raise BadInput(f"{path} can't be read: {error}") from None
