"""Runs an ONNX model on OpenVINO."""

import sys
from typing import Any, Callable, Dict

import numpy as np

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # where it is installed, importing starts it

import openvino as ov  # noqa: E402


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    core, device = ov.Core(), options["device"]
    try:
        core.set_property(device, _properties(options))
        core.get_property(device, "SUPPORTED_PROPERTIES")
    except RuntimeError as error:
        raise ValueError(str(error)) from error
    return {"version": ov.__version__.partition("-")[0]}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    core = ov.Core()
    model = core.read_model(path)
    compiled = core.compile_model(model, options["device"], _properties(options))
    request = compiled.create_infer_request()

    def run(feeds: Dict[str, Any]) -> list:
        for index, port in enumerate(compiled.inputs):
            names = [name for name in sorted(port.get_names()) if name in feeds]
            if not names:
                raise RuntimeError("OpenVINO has lost the name of an input, and calls it {!r}".format(port.any_name))
            request.set_input_tensor(index, _to_tensor(feeds[names[0]], port.get_element_type()))
        request.infer()
        return [_to_array(request.get_output_tensor(index)) for index in range(len(compiled.outputs))]

    return run


def _properties(options: Dict[str, str]) -> Dict[str, str]:
    return {key: value for key, value in options.items() if key != "device"}


NARROW_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}
"""The types that NumPy lacks. They pass as bytes, two elements to a byte if they have four bits."""


def _to_tensor(array: Any, element_type: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise TypeError("OpenVINO takes only tensors as inputs")
    if array.dtype == object:
        return ov.Tensor(array.astype(str))
    tensor = ov.Tensor(element_type, ov.Shape(list(array.shape)))
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if element_type.bitwidth == 4:
        nibbles = np.pad(data & 15, (0, data.size % 2))
        data = nibbles[::2] | nibbles[1::2] << 4
    if data.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = data
    return tensor


def _to_array(tensor: Any) -> np.ndarray:
    kind, shape = tensor.element_type.get_type_name(), tuple(tensor.shape)
    if kind == "string":
        return tensor.str_data.astype(object)
    if kind not in NARROW_TYPES:
        return tensor.data.reshape(shape).copy()
    import ml_dtypes

    data = tensor.data.reshape(-1).view(np.uint8)
    if tensor.element_type.bitwidth == 4:
        data = np.stack([data & 15, data >> 4], axis=1).reshape(-1)[: tensor.size]
    return data.view(getattr(ml_dtypes, NARROW_TYPES[kind])).reshape(shape).copy()
