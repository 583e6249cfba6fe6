"""Models as files for a worker. Large weights are written once, however many models share them."""

import copy
import itertools
import weakref
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.model.dtypes import STRING
from refinterp.model.graph import Model
from refinterp.model.save import INLINE_BYTES, append_external
from refinterp.targets.interface import Refused

LARGEST_INLINE_BYTES = 1 << 14


class ModelFiles:
    """Files are numbered, never named after anything in the model."""

    def __init__(self, folder: Path, *, external_data: bool) -> None:
        self._folder, self._external_data = folder, external_data
        self._numbers = itertools.count()
        self._written: dict[int, onnx.TensorProto] = {}

    def write(self, model: Model) -> Path:
        """The file is valid while the model lives, and is the caller's to delete."""
        if not self._external_data and sum(array.nbytes for array in model.weights.values()) > INLINE_BYTES:
            raise Refused("the model is over 2 GB, and this framework can't read external data")
        proto = model.copy_proto()
        proto.graph.initializer.extend(self._tensor(name, array) for name, array in model.dense_weights.items())
        path = self._folder / f"{next(self._numbers)}.onnx"
        path.write_bytes(proto.SerializeToString())
        return path

    def _tensor(self, name: str, array: np.ndarray) -> onnx.TensorProto:
        if not self._external_data or array.nbytes <= LARGEST_INLINE_BYTES or array.dtype == STRING:
            return numpy_helper.from_array(array, name)
        if id(array) not in self._written:
            self._write_weight(array)
        tensor = copy.copy(self._written[id(array)])
        tensor.name = name
        return tensor

    def _write_weight(self, array: np.ndarray) -> None:
        """The file lasts as long as the array."""
        path = self._folder / f"{next(self._numbers)}.weight"
        with path.open("wb") as file:
            self._written[id(array)] = append_external(file, path.name, "", array)
        weakref.finalize(array, _forget, self._written, id(array), path).atexit = False


def _forget(written: dict[int, onnx.TensorProto], key: int, path: Path) -> None:
    del written[key]
    path.unlink(missing_ok=True)
