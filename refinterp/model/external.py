"""Tensor data that lies in files beside a model."""

import mmap
import os
import re
from pathlib import Path, PurePosixPath

import onnx

from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes
from refinterp.model.origins import Origin, SourceFile
from refinterp.model.tensors import raw_size
from refinterp.model.weights import Stored, weight_from_raw

_SMALL_FILE = 2**20
"""A map holds a file descriptor, and some models have thousands of files. Those below this size are read instead."""


class ExternalData:
    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._files: dict[str, tuple[memoryview, SourceFile]] = {}

    def weight(self, tensor: onnx.TensorProto) -> Stored:
        """A view of the mapped file. Only misaligned data and small packed data is copied."""
        return weight_from_raw(tensor, *self._bytes(tensor), copy=False)

    def load_inline(self, tensor: onnx.TensorProto) -> None:
        tensor.raw_data = bytes(self._bytes(tensor)[0])
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _bytes(self, tensor: onnx.TensorProto) -> tuple[memoryview, Origin | None]:
        needed = raw_size(tensor)
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset, length = entries.get("location", ""), entries.get("offset", "0"), entries.get("length")
        try:
            if not offset.isdecimal() or length not in (None, str(needed)):
                raise BadInput(f"offset {offset!r} and length {length!r} don't describe its {needed:,} bytes")
            if not needed:
                return memoryview(b""), None
            content, file = self._file(location)
            data = content[int(offset) :][:needed]
            if len(data) < needed:
                raise BadInput(f"{location!r} is truncated: it ends before byte {int(offset) + needed:,}")
        except BadInput as error:
            raise BadInput(f"external data of tensor {tensor.name!r}: {error}") from None
        return data, Origin(file, int(offset), needed)

    def _file(self, location: str) -> tuple[memoryview, SourceFile]:
        if location not in self._files:
            path = self._confined(location)
            if not os.path.exists(path):
                raise BadInput(f"{location!r} is missing; put that file in the model's folder")
            first_bytes(path)
            with path.open("rb") as file:
                small = path.stat().st_size < _SMALL_FILE
                content = file.read() if small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._files[location] = memoryview(content), SourceFile(path, file.fileno(), is_mapped=not small)
        return self._files[location]

    def _confined(self, location: str) -> Path:
        """The real file that `location` names, if the model may read it."""
        if not location or "\0" in location:
            raise BadInput(f"{location!r} is not a file name")
        folder, relative = self._model_path.parent, PurePosixPath(location)
        real = Path(os.path.realpath(folder / relative))
        beside_the_real_model = real.parent == self._model_path.resolve().parent  # both are links into one folder
        inside = real.is_relative_to(folder.resolve()) or beside_the_real_model or _is_blob_of(folder.resolve(), real)
        if relative.is_absolute() or ".." in relative.parts or not inside:
            raise BadInput(f"{location!r} leads outside the model's folder, so it is not read")
        return real


def _is_blob_of(folder: Path, file: Path) -> bool:
    """Whether `folder` is in a snapshot of a Hugging Face cache, and `file` is where that cache keeps content.

    A snapshot holds links to its repository's `blobs`, which may lead on into a store that all repositories share.
    """
    for repository in (parent.parent for parent in folder.parents if parent.name == "snapshots"):
        is_shared = file.parent.parent == repository.parent / "blobs" and repository.name.startswith("models--")
        if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", file.name) and (is_shared or file.parent == repository / "blobs"):
            return True
    return False
