"""ONNX's test layout: `model.onnx` beside `test_data_set_N/input_K.pb` and `output_K.pb`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refinterp.model.graph import Model, tensor_type
from refinterp.model.values import Data, typed
from refinterp.tensors.protos import write_value


def write_data_set(folder: Path, model: Model, inputs: Sequence[Data], outputs: Sequence[Data]) -> None:
    for role, names, values in ("input", model.inputs, inputs), ("output", model.outputs, outputs):
        for position, (name, data) in enumerate(zip(names, values, strict=True)):
            write_value(folder / f"{role}_{position}.pb", name, data, model.types.get(name))


def with_output_types(model: Model, outputs: Sequence[Data]) -> Model:
    """ONNX's checker wants every output's type and rank."""
    proto = model.copy_proto()
    for info, data in zip(proto.graph.output, outputs, strict=True):
        if isinstance(data, np.ndarray):
            info.type.CopyFrom(tensor_type(typed(data).dtype, [None] * data.ndim))
    return Model(proto, model.weights, model.name)
