"""NumPy's files, without pickles.

A tensor is a member NAME.npy, as `numpy.load` expects. Any other value is a member NAME.json that gives its structure:
null for an empty optional, a list for a sequence, {"map": pairs} for a map, and for a tensor the key of its member.
"""

import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, replacing
from refinterp.model.dtypes import FLOAT32, STRING, is_float, is_native
from refinterp.model.limits import require_size
from refinterp.model.values import Data, Tensor

_FROM_THE_ORACLE = "refinterp run, on inputs with the digest "
"""Starts the comment of an archive of outputs whose floats are in float64, whatever the model declares."""
_LONGEST_NAME = 65_000
"""In bytes, of the name of a zip file's member."""
_ITEM = b"item"
"""The comment of a member that is part of a sequence."""


def read_npy(file: IO[bytes]) -> Tensor:
    """The header is checked first, so that it can neither ask for a pickle nor for more memory than the limit."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError):
        raise BadInput("its header is damaged; save the array again") from None
    if min(shape, default=0) < 0:
        raise BadInput("its header is damaged: it has a negative size")
    if dtype.hasobject:
        raise BadInput(
            "it is an object array, which is stored as a pickle and could run code when loaded; "
            "save each tensor as a plain array of numbers or of str under its own name"
        )
    require_size((*shape, math.ceil(dtype.itemsize / 16)) if dtype.itemsize > 16 else shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


@lru_cache(maxsize=2)
def _opened(path: Path, reader: object) -> zipfile.ZipFile:
    """Only the files that were read last stay open, since a folder may hold thousands."""
    return zipfile.ZipFile(path)


class Archive(Mapping[str, Data]):
    """An .npz file. Each value is read when it is asked for, because a recorded trace may not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open = partial(_opened, path, object())
        self._members = {
            member.filename.rpartition(".")[0]: member.filename
            for member in self._open().infolist()
            if member.filename.endswith((".npy", ".json")) and member.comment != _ITEM
        }
        self.oracle_inputs = self._open().comment.decode(errors="replace").partition(_FROM_THE_ORACLE)[2]

    def __getitem__(self, name: str) -> Data:
        member = self._members[name]
        try:
            archive = self._open()
            return _assemble(archive, json.loads(archive.read(member)) if member.endswith(".json") else name)
        except (ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise BadInput(f"{self._path}: entry {name!r} can't be read: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _assemble(archive: zipfile.ZipFile, structure: Any) -> Data:
    if isinstance(structure, list):
        return [_assemble(archive, item) for item in structure]
    if isinstance(structure, dict):
        return dict(structure["map"])
    if structure is None:
        return None
    with archive.open(f"{structure}.npy") as file:
        return read_npy(file)


def write_npz(path: PathLike, values: Mapping[str, Data], *, oracle_inputs: str = "") -> None:
    """Write atomically. The same values give the same bytes, and names are never used as paths.

    `oracle_inputs` marks the values as the oracle's unrounded outputs for the inputs with this digest.
    """
    taken = set(values)
    if long := next((name for name in values if len(name.encode()) > _LONGEST_NAME), None):
        raise BadInput(f"{path} can't be written: an .npz file can't hold a name as long as {long[:40]!r}...")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        if oracle_inputs:
            archive.comment = f"{_FROM_THE_ORACLE}{oracle_inputs}".encode()

        def describe(key: str, data: Data) -> Any:
            if isinstance(data, list):
                return [describe(f"{key}[{index}]", item) for index, item in enumerate(data)]
            if isinstance(data, dict):
                return {"map": list(data.items())}
            if data is None:
                return None
            while key in taken:
                key += "'"
            taken.add(key)
            _write_tensor(archive, key, data, _ITEM)
            return key

        for name, data in values.items():
            key = name.replace("\0", "\\0")  # a member's name ends at the first NUL
            if isinstance(data, np.ndarray | np.generic):
                _write_tensor(archive, key, np.asarray(data))
            else:
                archive.writestr(_member(f"{key}.json"), json.dumps(describe(key, data), default=np.generic.item))


def _member(name: str, comment: bytes = b"") -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980, whenever it is written
    member.comment, member.external_attr = comment, 0o644 << 16
    return member


def _write_tensor(archive: zipfile.ZipFile, key: str, tensor: Tensor, comment: bytes = b"") -> None:
    stored = np.asarray(tensor, str if tensor.dtype == STRING else carrier(tensor.dtype), order="C")
    with archive.open(_member(f"{key}.npy", comment), "w", force_zip64=True) as file:
        npy.write_array(file, stored, allow_pickle=False)


def carrier(dtype: np.dtype) -> np.dtype:
    """The type in which a file holds `dtype`. The format has no bfloat16, float8 or int4, so those are widened."""
    if is_native(dtype):
        return dtype
    return FLOAT32 if is_float(dtype) else np.dtype(np.int8)
