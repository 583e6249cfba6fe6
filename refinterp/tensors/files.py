"""Tensor files as people have them."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, first_bytes
from refinterp.model.dtypes import STRING, is_float, is_native, is_representable
from refinterp.model.graph import element_type
from refinterp.model.tensors import declared_shape
from refinterp.model.values import Data, Tensor, map_tensors
from refinterp.tensors.convert import converted, structured
from refinterp.tensors.npz import Archive, carrier, read_npy, write_npz
from refinterp.tensors.protos import read_value, write_value

__all__ = ["locate", "read_tensor_sets", "read_tensors", "write_npz", "write_value"]

Role = Literal["input", "output"]

_DATA_SET = r"test_data_(?:set_)?(\d+)(?:\.npz)?"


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
) -> dict[str, Mapping[str, Data]]:
    """Each set of values in a file or folder, by where it lies. Values stored without a name take `names` in order.

    Nothing is checked against the model. `types` restores only what the format can't express. The values of an .npz
    file are read each time that they are asked for.
    """
    sets = _Reader(Path(path), list(names), types, role).sets()
    for source, values in sets.items():
        if not values and names:
            raise BadInput(f"{source} holds no {role}s")
    return {source: _Restored(values, types) for source, values in sets.items()}


def locate(path: PathLike) -> tuple[Path, list[Path]]:
    """The model in a folder, and the data sets stored beside it, in order. A file stands for itself, with none."""
    folder = Path(path)
    if not folder.is_dir():
        return folder, []
    models = sorted(folder.glob("*.onnx")) or sorted(folder.glob("model.pb"))
    if folder / "model.onnx" in models:
        models = [folder / "model.onnx"]
    if len(models) != 1:
        raise BadInput(f"{folder} holds {len(models) or 'no'} .onnx files; name one model file")
    return models[0], list(_numbered(folder, _DATA_SET).values())


def _natural_order(path: Path) -> list[str | int]:
    """Puts 2.npz before 10.npz."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", path.name))]


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, path.name), path) for path in folder.iterdir())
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
        start = first_bytes(self.path)
        if start.startswith(b"PK"):
            return {str(self.path): self._npz()}
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return {str(self.path): self._in_order([_read_npy_file(self.path)])}
        if self.path.suffix == ".pb":
            return {str(self.path): self._pb()}
        if self.path.suffix == ".json" or start.lstrip().startswith((b"{", b"[")):
            return self._json()
        raise BadInput(f"{self.path} is not a tensor file; give .npz, .npy, .pb, JSON or a test_data_set_N folder")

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
        entries = sorted((path for path in self.path.iterdir() if not path.name.startswith(".")), key=_natural_order)
        data_sets = [path for path in entries if re.fullmatch(_DATA_SET, path.name)]
        archives = [path for path in entries if path.suffix.lower() == ".npz" and path not in data_sets]
        arrays = [path for path in entries if path.suffix == ".npy"]
        if archives and (data_sets or arrays):
            read = "data sets" if data_sets else ".npy files"
            progress.announce(f"{self.path} holds {read}, so its other .npz files, such as {archives[0]}, are not read")
        if not data_sets and (arrays or not archives):
            return {str(self.path): {file.stem: _read_npy_file(file) for file in arrays}}
        return {name: each for path in data_sets or archives for name, each in replace(self, path=path).sets().items()}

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
            content = json.loads(self.path.read_bytes(), object_hook=_decode_polygraphy)
        except (ValueError, TypeError, RecursionError) as error:
            raise BadInput(f"{self.path} is not valid JSON for tensors: {error}") from None
        if isinstance(content, list) and content and all(map(self._is_named, content)):
            iterations = content  # as Polygraphy saves them
        elif self._is_named(content):
            iterations = [content]
        else:
            iterations = [self._in_order(content if len(self.names) > 1 and isinstance(content, list) else [content])]
        sets = [{name: self._from_json(name, raw) for name, raw in each.items()} for each in iterations]
        return {f"{self.path}#{number}" if len(sets) > 1 else str(self.path): x for number, x in enumerate(sets, 1)}

    def _is_named(self, content: Any) -> bool:
        """An object lists values by name, unless it is itself the value: a map, or an item in a sequence of maps."""
        if not isinstance(content, dict):
            return False
        only = self._type(self.names[0]) if len(self.names) == 1 else onnx.TypeProto()
        takes_maps = only.HasField("map_type") or only.sequence_type.elem_type.HasField("map_type")
        return not takes_maps or self.names[0] in content

    def _from_json(self, name: str, raw: Any) -> Data:
        def finish(tensor: Tensor, type_: onnx.TypeProto) -> Tensor:
            # JSON has no element types to judge. Inputs are converted later, with a note.
            dtype = element_type(type_)
            untyped = self.role == "output" and not isinstance(raw, np.ndarray)
            return converted(tensor, dtype) if untyped and dtype is not None else tensor

        try:
            return structured(raw, self._type(name), finish)
        except BadInput as error:
            raise BadInput(f"{self.path}: {name!r}: {error}") from None


def _decode_polygraphy(entry: dict[str, Any]) -> Any:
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


@dataclass(frozen=True, eq=False)
class _Restored(Mapping[str, Data]):
    stored: Mapping[str, Data]
    types: Mapping[str, onnx.TypeProto]

    def __getitem__(self, name: str) -> Data:
        dtype = element_type(self.types[name]) if name in self.types else None
        return map_tensors(lambda tensor: _restore(tensor, dtype), self.stored[name])

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


def _restore(tensor: Tensor, dtype: np.dtype | None) -> Tensor:
    """Strings, and the types that NumPy lacks, which files hold either widened or as bare bits."""
    if tensor.dtype.kind == "U":
        return tensor.astype(STRING)
    if dtype is None or is_native(dtype) or not is_native(tensor.dtype):
        return tensor
    if tensor.itemsize == dtype.itemsize and tensor.dtype.kind in ("Vu" if is_float(dtype) else "V"):
        return tensor.view(dtype)
    if tensor.dtype == carrier(dtype) and np.all(is_representable(tensor, dtype) | np.isnan(tensor)):
        return tensor.astype(dtype)
    return tensor
