"""Tensors as bare little-endian elements, as devices dump them. The model supplies the type and the shape."""

import math
from collections.abc import Mapping
from pathlib import Path

import onnx

from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes
from refinterp.model.dtypes import STRING, to_onnx, type_name
from refinterp.model.foreign import recognise
from refinterp.model.graph import element_type, tensor_type
from refinterp.model.tensors import Shape, bits, declared_shape, from_raw, raw_size, shape_text
from refinterp.model.values import Tensor

ENDINGS = (".bin", ".raw")


def read_raw(path: Path, name: str, type_: onnx.TypeProto) -> Tensor:
    """One dimension may be dynamic, and then follows from the file's size."""
    first_bytes(path, may_be_empty=True)
    dtype, dims, size = element_type(type_), declared_shape(type_), path.stat().st_size
    if dtype is None or dtype == STRING or not type_.HasField("tensor_type"):
        raise BadInput(f"{path} is raw, and {name!r} is not known to be a tensor of numbers; save it as .npy or .pb")
    if dims is None or sum(isinstance(dim, str) for dim in dims) > 1:
        form = "is not known" if dims is None else f"is {shape_text(dims)}"
        raise BadInput(f"{path} is raw, and the shape of {name!r} {form}; pass --shape {name}=DIMS, or save it as .npy")
    fixed = math.prod(dim for dim in dims if isinstance(dim, int))
    shape = [dim if isinstance(dim, int) else 8 * size // bits(dtype) // max(fixed, 1) for dim in dims]
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=to_onnx(dtype))
    if raw_size(tensor) != size:
        hint = f"it looks like {kind.what}; {kind.if_tensors}" if (kind := recognise(path)) else "check its type"
        wanted = f"{type_name(dtype)} of shape {shape_text(dims)}"
        raise BadInput(f"{path} has {size:,} bytes, which is not {wanted} for {name!r}; {hint}")
    return from_raw(tensor, memoryview(path.read_bytes()), copy=False)


def with_shapes(types: Mapping[str, onnx.TypeProto], shapes: Mapping[str, Shape]) -> dict[str, onnx.TypeProto]:
    """The types with the chosen shapes filled in, and with their sizes for every dimension of the same name."""
    declared = {name: declared_shape(type_) for name, type_ in types.items()}
    sizes = {dim: n for name in shapes for dim, n in zip(declared.get(name) or (), shapes[name], strict=False) if dim}
    found = dict(types)
    for name, type_ in types.items():
        dims, dtype = shapes.get(name, declared[name]), element_type(type_)
        if dims is not None and dtype is not None and type_.HasField("tensor_type"):
            found[name] = tensor_type(dtype, [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in dims])
    return found
