"""ONNX tensors as read-only arrays."""

import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.errors import BadInput
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor


def to_array(tensor: onnx.TensorProto) -> Tensor:
    """Decode a tensor whose data is inline."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise BadInput(f"tensor {tensor.name!r} has external data that was not loaded; pass the model as a path")
    require_size(tensor.dims)
    return read_only(numpy_helper.to_array(tensor))


def sparse_to_array(sparse: onnx.SparseTensorProto) -> Tensor:
    require_size(sparse.dims)
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return read_only(dense)


def read_only(array: Tensor) -> Tensor:
    array.flags.writeable = False
    return array
