"""Models as files for a worker. Large weights are written once, however many models share them."""

import itertools
import weakref
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.model.dtypes import STRING, is_native, to_onnx
from refinterp.model.graph import Model
from refinterp.targets.interface import Refused

LARGEST_INLINE_BYTES = 1 << 14
PROTOBUF_LIMIT = (1 << 31) - (1 << 20)


class ModelFiles:
    """Files are numbered, never named after anything in the model."""

    def __init__(self, folder: Path, *, external_data: bool) -> None:
        self._folder, self._external_data = folder, external_data
        self._numbers = itertools.count()
        self._written: dict[int, Path] = {}

    def write(self, model: Model) -> Path:
        """The file is valid while the model lives, and is the caller's to delete."""
        if not self._external_data and sum(array.nbytes for array in model.weights.values()) > PROTOBUF_LIMIT:
            raise Refused("the model is over 2 GB, and this framework can't read external data")
        proto = model.copy_proto()
        proto.graph.initializer.extend(self._tensor(name, array) for name, array in model.dense_weights.items())
        path = self._folder / f"{next(self._numbers)}.onnx"
        path.write_bytes(proto.SerializeToString())
        return path

    def _tensor(self, name: str, array: np.ndarray) -> onnx.TensorProto:
        if not self._external_data or array.nbytes <= LARGEST_INLINE_BYTES or array.dtype == STRING:
            return numpy_helper.from_array(array, name)
        path = self._written.get(id(array)) or self._write_weight(array)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=to_onnx(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=path.name)
        return tensor

    def _write_weight(self, array: np.ndarray) -> Path:
        path = self._folder / f"{next(self._numbers)}.weight"
        if is_native(array.dtype) or array.itemsize > 1:
            path.write_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        else:  # ONNX packs the types that are narrower than a byte
            path.write_bytes(numpy_helper.from_array(array).raw_data)
        self._written[id(array)] = path
        weakref.finalize(array, _forget, self._written, id(array)).atexit = False
        return path


def _forget(written: dict[int, Path], key: int) -> None:
    written.pop(key).unlink(missing_ok=True)
