"""The oracle behind the standard `onnx.backend` API. It computes in float64 and gives outputs in their declared types.

The keyword arguments `precision` and `seed` reach the `Interpreter`. Others are ignored, as the API asks.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from refinterp.errors import BadInput, RefinterpError, UnsupportedOperator
from refinterp.model.graph import canonical_domain, tensor_type
from refinterp.model.load import ModelSource, load_model
from refinterp.model.values import Data, Tensor, map_tensors, narrow, typed
from refinterp.oracle import kernels
from refinterp.oracle.interpreter import Interpreter

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Inputs = Mapping[str, Data] | Sequence[Data] | Tensor


class PreparedModel(BackendRep):
    def __init__(self, interpreter: Interpreter, outputs: Sequence[str]) -> None:
        self._interpreter, self._outputs = interpreter, outputs

    def run(self, inputs: Inputs, **_: Any) -> tuple[Data, ...]:
        """The outputs in the graph's order. They can be indexed by name too."""
        results = self._interpreter.run_typed(inputs)
        values = [map_tensors(np.array, narrow(results[name])) for name in self._outputs]
        return namedtupledict("Outputs", self._outputs)(*values)


def _device_name(device: str) -> str:
    return device.lower().removesuffix(":0")


@cache
def supports_device(device: str) -> bool:
    try:
        kernels.open_device(_device_name(device))
    except RefinterpError:
        return False
    return True


def prepare(model: ModelSource, device: str = "CPU", **options: Any) -> PreparedModel:
    settings = {name: options[name] for name in ("precision", "seed") if name in options}
    loaded = load_model(model)
    return PreparedModel(Interpreter(loaded, _device_name(device), **settings), loaded.outputs)


def is_compatible(model: ModelSource, device: str = "CPU", **options: Any) -> bool:
    """Whether the device is there, and the oracle has every operator of the model."""
    try:
        prepare(model, **options)
    except UnsupportedOperator:
        return False
    return supports_device(device)


def run_model(model: ModelSource, inputs: Inputs, device: str = "CPU", **options: Any) -> tuple[Data, ...]:
    return prepare(model, device, **options).run(inputs)


def _type_of(data: Data) -> onnx.TypeProto:
    if data is None:
        return helper.make_optional_type_proto(_type_of(np.empty(0, np.float32)))
    if isinstance(data, list):
        return helper.make_sequence_type_proto(tensor_type(typed(data).dtype, None))
    return tensor_type(typed(np.asarray(data)).dtype, None)


def run_node(
    node: onnx.NodeProto,
    inputs: Mapping[str, Data] | Sequence[Data],
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> tuple[Data, ...]:
    """One node, at the opset `opset_version` of its domain, else the newest. Give a value for each named input."""
    names, domain = [name for name in node.input if name], canonical_domain(node.domain)
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise BadInput(f"the {node.op_type} node has {len(names)} named inputs, but got {len(inputs)} values")
        inputs = dict(zip(names, inputs, strict=True))
    declared = [helper.make_value_info(name, _type_of(data)) for name, data in inputs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    newest = max((s.since_version for s in onnx.defs.get_all_schemas() if s.domain == domain), default=1)
    opsets = {"": onnx.defs.onnx_opset_version(), domain: options.get("opset_version", newest)}
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    return run_model(model, inputs, device, **options)
