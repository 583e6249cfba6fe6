"""Models that are described by the types of their inputs, and files that are no models."""

import io
import zipfile

import numpy as np
import onnx
from onnx import helper

from refinterp.model.load import load_model
from tests.models import make_model, node


def tensor(dtype, *shape):
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


FLOATS = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOATS)
OPTIONAL = helper.make_optional_type_proto(FLOATS)
MAP = helper.make_map_type_proto(onnx.TensorProto.INT64, FLOATS)


def taking(nodes=None, weights=None, **types):
    proto = make_model(
        nodes or [node("Identity", next(iter(types)), "y")], {}, weights=weights, domains={"ai.onnx.ml": 2}
    )
    proto.graph.input.extend(helper.make_value_info(name, type_) for name, type_ in types.items())
    return load_model(proto)


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, "content")
    return file.getvalue()
