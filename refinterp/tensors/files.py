"""Tensor files as people have them."""

import base64
import io
import json
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, first_bytes
from refinterp.model.foreign import recognise
from refinterp.model.graph import element_type
from refinterp.model.tensors import declared_shape
from refinterp.model.values import Data, Tensor
from refinterp.tensors import raw
from refinterp.tensors.convert import converted, structured
from refinterp.tensors.folders import Folder, Role, locate, position_of
from refinterp.tensors.npz import Archive, read_npy, write_npz
from refinterp.tensors.protos import read_value, write_value
from refinterp.tensors.tensor_set import TensorSet

__all__ = ["locate", "read_tensor_sets", "read_tensors", "write_npz", "write_value"]


def read_tensors(
    path: PathLike, names: Sequence[str], types: Mapping[str, onnx.TypeProto], role: Role = "input"
) -> Mapping[str, Data]:
    """The first of `read_tensor_sets`, for work that takes only one. The user is told if there are more."""
    (first, values), *others = read_tensor_sets(path, names, types, role).items()
    if others:
        progress.announce(f"{path} holds {len(others) + 1:,} sets of {role}s, and only {first} is used")
    return values


def read_tensor_sets(
    path: PathLike,
    names: Sequence[str],
    types: Mapping[str, onnx.TypeProto],
    role: Role = "input",
    intermediates: Collection[str] = (),
) -> dict[str, TensorSet]:
    """Each set of values in a file or folder, by where it lies. Values stored without a name take `names` in order.

    A file of one tensor may also be named after one of the `intermediates`.
    Nothing is checked against the model. `types` restores only what the format can't express. The values of an .npz
    or a raw file are read each time that they are asked for.
    """
    sets = _Reader(Path(path), list(names), types, role, intermediates).sets()
    for source, values in sets.items():
        if not values and names:
            raise BadInput(f"{source} holds no {role}s")
    return sets


@dataclass(frozen=True)
class _Reader:
    path: Path
    names: list[str]
    types: Mapping[str, onnx.TypeProto]
    role: Role
    intermediates: Collection[str]

    def sets(self) -> dict[str, TensorSet]:
        if self.path.is_dir():
            return self._folder(Folder(self.path, self.names, self.types, self.role))
        return {source: self._set(values) for source, values in self._file().items()}

    def _set(self, values: Mapping[str, Data]) -> TensorSet:
        if isinstance(values, Archive):
            return TensorSet(values, self.types, values.oracle_inputs if self.role == "output" else "")
        return TensorSet(values, self.types, raw=frozenset(name for name, x in values.items() if isinstance(x, Path)))

    def _file(self) -> dict[str, Mapping[str, Data]]:
        ending = self.path.suffix.lower()
        start = first_bytes(self.path, may_be_empty=ending in raw.ENDINGS)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return {str(self.path): self._lone(read_npy_file(self.path))}
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return {str(self.path): self._npz()}
        if ending in raw.ENDINGS:
            return {str(self.path): self._lone(self.path)}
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

    def _lone(self, data: Data) -> dict[str, Data]:
        """A file of one tensor holds the one that it is named after, or else the only input or output."""
        name = Folder(self.path.parent, self.names, self.types, self.role).name_of_lone(self.path)
        is_meant = name in self.names or name in self.intermediates
        return {name: data} if name and is_meant else self._in_order([data])

    def _folder(self, folder: Folder) -> dict[str, TensorSet]:
        found = {name: each for path in folder.sets for name, each in replace(self, path=path).sets().items()}
        values = dict(self._pb_at(position_of(file), file) for file in folder.protos)
        values |= {name: self._tensor(name, file) for name, file in folder.tensors.items()}
        if not found and not values and self.names and (others := folder.unread or folder.entries):
            kind = recognise(others[0]) if others[0].is_file() else None
            reason = f"looks like {kind.what}; {kind.if_tensors}" if kind else f"is not named after an {self.role}"
            raise BadInput(f"{self.path} holds no {self.role}s: {others[0].name} {reason}")
        found = found or {str(self.path): self._set(values)}
        if unread := [path.name for path in folder.unread]:
            listed, first = (
                ", ".join(unread[:8]) + f" and {len(unread) - 8} more" * (len(unread) > 8),
                next(iter(found)),
            )
            found[first] = replace(found[first], notes=(*found[first].notes, f"not read in {self.path}: {listed}"))
        return found

    def _tensor(self, name: str, file: Path) -> Data:
        """A raw file stays a path until its shape is known."""
        ending = file.suffix.lower()
        if ending == ".npy" or first_bytes(file, may_be_empty=True).startswith(np.lib.format.MAGIC_PREFIX):
            return read_npy_file(file)
        return read_value(file, self._type(name))[1] if ending == ".pb" else file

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
        return {name: data} if name in self.types else self._lone(data)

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


def _read_safetensors(path: Path) -> dict[str, Data]:
    try:
        return safetensors.numpy.load_file(path)
    except (AttributeError, TypeError):
        raise BadInput(f"{path} holds a type that NumPy lacks, such as float8; save it as float32") from None
    except safetensors.SafetensorError as error:
        raise BadInput(f"{path} can't be read as a .safetensors file: {error}") from None


def _decode_object(pairs: list[tuple[str, Any]]) -> Any:
    """Polygraphy writes a tensor as an object that holds an .npy file."""
    if len(entry := dict(pairs)) < len(pairs):
        raise ValueError(f"it gives {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    if "polygraphy_class" in entry and "array" in entry:
        return read_npy(io.BytesIO(base64.b64decode(entry["array"])))
    return entry


def read_npy_file(path: Path) -> Tensor:
    first_bytes(path)
    try:
        with path.open("rb") as file:
            return read_npy(file)
    except (ValueError, EOFError) as error:
        raise BadInput(f"{path} can't be read: {error}") from None
