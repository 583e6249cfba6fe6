"""Models as files for a worker.

Large weights stay in the user's files if the framework can read them there. Otherwise they are written once, however
many models share them. No link to a user's file is ever made, so nothing that writes into the folder can reach one.
"""

import copy
import itertools
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import numpy_helper

from refinterp.model.dtypes import STRING
from refinterp.model.graph import Model
from refinterp.model.origins import Origin, origin_of, require_intact
from refinterp.model.save import INLINE_BYTES, append_external, external_tensor
from refinterp.model.weights import Stored, unpacked
from refinterp.targets.interface import Refused

LARGEST_INLINE_BYTES = 1 << 14


class Written(NamedTuple):
    path: Path
    options: Mapping[str, str]
    """What the framework must be told besides, in order to find the weights."""


class ModelFiles:
    """Files are numbered, never named after anything in the model."""

    def __init__(self, folder: Path, *, external_data: bool) -> None:
        self._folder, self._external_data = folder, external_data
        self._numbers = itertools.count()
        self._written: dict[int, onnx.TensorProto] = {}

    def write(self, model: Model, description: Mapping[str, Any]) -> Written:
        """The file is valid while the model lives, and is the caller's to delete.

        The framework's description may have `reads_any_folder`: the path of external data may leave the model's folder.
        Or it may have `folder_option`, the option that names another folder for all external data.
        """
        if not self._external_data and model.weight_bytes > INLINE_BYTES:
            raise Refused("the model is over 2 GB, and this framework can't read external data")
        require_intact(model.source_files)
        large = {name: weight for name, weight in model.dense_weights.items() if self._is_large(weight)}
        option = description.get("folder_option")
        origins = _usable_origins(large) if option or description.get("reads_any_folder") else {}
        rest = model.weight_bytes - sum(large[name].nbytes for name in origins)
        if option and origins and rest + model.proto.ByteSize() <= INLINE_BYTES:
            folder = os.path.commonpath({origin.file.path.parent for origin in origins.values()})
            options, external = {option: folder}, _lend(large, origins, folder)
        else:
            options, external = {}, _lend(large, {} if option else origins, str(self._folder))
            external |= {name: self._copied(name, weight) for name, weight in large.items() if name not in external}
        proto = model.copy_proto()
        proto.graph.initializer.extend(
            external[name] if name in external else numpy_helper.from_array(unpacked(weight), name)
            for name, weight in model.dense_weights.items()
        )
        path = self._folder / f"{next(self._numbers)}.onnx"
        path.write_bytes(proto.SerializeToString())
        return Written(path, options)

    def _is_large(self, weight: Stored) -> bool:
        return self._external_data and weight.nbytes > LARGEST_INLINE_BYTES and weight.dtype != STRING

    def _copied(self, name: str, weight: Stored) -> onnx.TensorProto:
        """The copy lasts as long as the weight."""
        if id(weight) not in self._written:
            path = self._folder / f"{next(self._numbers)}.weight"
            with path.open("wb") as file:
                self._written[id(weight)] = append_external(file, path.name, "", unpacked(weight))
            weakref.finalize(weight, _forget, self._written, id(weight), path).atexit = False
        tensor = copy.copy(self._written[id(weight)])
        tensor.name = name
        return tensor


def _usable_origins(weights: Mapping[str, Stored]) -> dict[str, Origin]:
    """Those in files that still hold what was loaded. ONNX can name a file only in UTF-8."""
    origins = {name: origin for name, weight in weights.items() if (origin := origin_of(weight))}
    files = {origin.file for origin in origins.values()}
    usable = {file for file in files if file.is_unchanged() and str(file.path).isprintable()}
    return {name: origin for name, origin in origins.items() if origin.file in usable}


def _lend(weights: Mapping[str, Stored], origins: Mapping[str, Origin], folder: str) -> dict[str, onnx.TensorProto]:
    for origin in origins.values():
        origin.file.is_lent = True
    return {
        name: external_tensor(name, weights[name], os.path.relpath(at.file.path, folder), at.offset, at.length)
        for name, at in origins.items()
    }


def _forget(written: dict[int, onnx.TensorProto], key: int, path: Path) -> None:
    del written[key]
    path.unlink(missing_ok=True)
