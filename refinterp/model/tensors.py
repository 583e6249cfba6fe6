"""ONNX tensors as read-only arrays."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.errors import BadInput
from refinterp.model.dtypes import UNKNOWN_TYPE, from_onnx, is_float, is_native
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor

Shape = tuple[int, ...]
DeclaredShape = tuple[int | str, ...]
"""A dynamic dimension is its name, which may be empty."""


def to_array(tensor: onnx.TensorProto) -> Tensor:
    """Decode a tensor whose data is inline."""
    if is_external(tensor):
        raise BadInput(f"tensor {tensor.name!r} has external data that was not loaded; pass the model as a path")
    dtype, shape = _layout(tensor)
    try:
        return read_only(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, OverflowError) as error:
        raise BadInput(f"tensor {tensor.name!r} does not hold {dtype} data of shape {list(shape)}: {error}") from None


def from_raw(tensor: onnx.TensorProto, data: memoryview, *, copy: bool) -> Tensor:
    """Decode a tensor whose raw data is held apart. Packed and misaligned data is always copied."""
    dtype, shape = raw_layout(tensor, data)
    if bits(dtype) < 8:
        return to_array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data)))
    array = np.frombuffer(data, dtype).reshape(shape)
    return read_only(array.copy() if copy or not array.flags.aligned else array)


def raw_layout(tensor: onnx.TensorProto, data: memoryview) -> tuple[np.dtype, Shape]:
    """A tensor's type and shape, once its raw data is known to have the right size."""
    dtype, shape = _layout(tensor)
    if len(data) != raw_size(tensor):
        raise BadInput(f"tensor {tensor.name!r} has {len(data):,} bytes, which is not {dtype} of shape {list(shape)}")
    return dtype, shape


def raw_size(tensor: onnx.TensorProto) -> int:
    """The number of bytes that the tensor's raw data must have."""
    dtype, shape = _layout(tensor)
    if dtype.hasobject:
        raise BadInput(f"tensor {tensor.name!r} holds strings, which can't be raw or external data")
    return -(-math.prod(shape) * bits(dtype) // 8)


def bits(dtype: np.dtype) -> int:
    if is_native(dtype):
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)).bits)


def sparse_to_array(sparse: onnx.SparseTensorProto) -> Tensor:
    shape = _checked_shape(sparse.values.name, sparse.dims)
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.full(shape, "" if values.dtype == object else 0, values.dtype)
    try:
        if values.shape != indices.shape[:1]:
            raise ValueError(f"there are {values.size} values for indices of shape {list(indices.shape)}")
        coordinates = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
        dense.reshape(-1)[np.ravel_multi_index(coordinates, shape)] = values
    except (ValueError, TypeError) as error:
        raise BadInput(f"sparse tensor {sparse.values.name!r} is malformed: {error}") from None
    return read_only(dense)


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _layout(tensor: onnx.TensorProto) -> tuple[np.dtype, Shape]:
    """A tensor's type and shape, checked before any data is touched."""
    try:
        return from_onnx(tensor.data_type), _checked_shape(tensor.name, tensor.dims)
    except KeyError:
        raise BadInput(
            f"tensor {tensor.name!r} has the unknown element type {tensor.data_type}; {UNKNOWN_TYPE}"
        ) from None


def _checked_shape(name: str, dims: Sequence[int]) -> Shape:
    if any(dim < 0 for dim in dims):
        raise BadInput(f"tensor {name!r} has a negative dimension: {list(dims)}")
    try:
        require_size(dims)
    except BadInput as error:
        raise type(error)(f"tensor {name!r}: {error}") from None
    return tuple(dims)


def declared_shape(type_: onnx.TypeProto) -> DeclaredShape | None:
    """None when even the rank is open. Some exporters write -1 for a dynamic dimension."""
    if not type_.tensor_type.HasField("shape"):
        return None
    dims = type_.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims)


def shape_text(shape: DeclaredShape) -> str:
    return f"[{', '.join(str(dim) or '?' for dim in shape)}]"


def read_only(array: Tensor) -> Tensor:
    """Its base too, so that a cache may rely on the data never changing. The caller must own both."""
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False
    array.flags.writeable = False
    return array
