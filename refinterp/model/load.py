"""Reading an ONNX model."""

import os
from typing import TypeAlias

import onnx

from refinterp.model.graph import Model
from refinterp.model.tensors import sparse_to_array, to_array

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | Model


def load_model(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return _split(source, source.graph.name or "model")
    return _split(onnx.load(os.fspath(source)), os.fspath(source))


def _split(original: onnx.ModelProto, name: str) -> Model:
    weights = {tensor.name: to_array(tensor) for tensor in original.graph.initializer}
    weights |= {tensor.values.name: sparse_to_array(tensor) for tensor in original.graph.sparse_initializer}
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    proto.graph.ClearField("initializer")
    return Model(onnx.ModelProto.FromString(proto.SerializeToString()), weights, name)
