"""Writing a model to a file that stands alone."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.model.disk import PathLike, replacing
from refinterp.model.dtypes import STRING, is_native, to_onnx
from refinterp.model.graph import SMALL_WEIGHT, Model
from refinterp.model.values import Tensor
from refinterp.model.weights import Stored, unpacked

INLINE_BYTES = 2**31 - 2**24
"""Protobuf holds under 2 GiB. The margin is for the weights' names and shapes."""

_ALIGNMENT = 4096


def save_model(model: Model, path: PathLike, *, inline_bytes: int = INLINE_BYTES) -> None:
    """Write atomically, the same bytes for the same model. A larger one keeps its weights beside it, in PATH.data."""
    size = model.proto.ByteSize() + sum(array.nbytes for array in model.dense_weights.values())
    with replacing(path) as file:
        proto = model.to_proto() if size <= inline_bytes else _with_external_data(model, Path(f"{path}.data"))
        file.write(proto.SerializeToString(deterministic=True))


def _with_external_data(model: Model, path: Path) -> onnx.ModelProto:
    proto = model.copy_proto()
    with replacing(path) as file:
        for name, weight in model.dense_weights.items():
            array = unpacked(weight)
            inline = array.size <= SMALL_WEIGHT or array.dtype == STRING
            tensor = numpy_helper.from_array(array, name) if inline else append_external(file, path.name, name, array)
            proto.graph.initializer.append(tensor)
    return proto


def append_external(file: BinaryIO, location: str, name: str, array: Tensor) -> onnx.TensorProto:
    """Write the array to `file`, and give the tensor that refers to it there."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    # NumPy's own types are written without a copy. The others may have to be packed.
    length = file.write(
        np.ascontiguousarray(array).data if is_native(array.dtype) else numpy_helper.from_array(array).raw_data
    )
    return external_tensor(name, array, location, offset, length)


def external_tensor(name: str, weight: Stored, location: str, offset: int, length: int) -> onnx.TensorProto:
    tensor = onnx.TensorProto(
        name=name, dims=weight.shape, data_type=to_onnx(weight.dtype), data_location=onnx.TensorProto.EXTERNAL
    )
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
