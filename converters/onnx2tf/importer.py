"""Converts an ONNX model with onnx2tf, and runs the result on LiteRT.

onnx2tf may move the channels of any input or output last, and does not say when it has. So inputs are converted as
they stand, and each output of rank 3 or more leaves flat, with its shape beside it: a vector has only one layout.
"""

import os
import tempfile
import traceback
from typing import Any, Callable, Dict, List

import numpy as np
import onnx
import onnx2tf.onnx2tf
import onnxsim
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    note = "outputs of rank 3 or more were read flat, to keep ONNX's layout"
    return {"version": onnx2tf.__version__, "ir_version": onnx.IR_VERSION, "notes": [note]}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [info.name for info in model.graph.input if info.name not in weights]
    outputs = _flatten_outputs(model.graph)
    resolver = OpResolverType.AUTO if optimize else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=_convert(model, inputs), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()

    def run(feeds: Dict[str, Any]) -> list:
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feeds[port["name"]].astype(port["dtype"]).reshape(port["shape"]))
        interpreter.invoke()
        results = {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}
        return [_restore(results, info) for info in outputs]

    return run


def _convert(model: onnx.ModelProto, inputs: List[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source = os.path.join(folder, "model.onnx")  # onnx2tf overwrites its input
        onnx.save(_simplified(model), source)
        try:
            onnx2tf.convert(
                source,
                output_folder_path=folder,
                keep_shape_absolutely_input_names=inputs or None,
                not_use_onnxsim=True,
                verbosity="error",
            )
        except SystemExit as error:
            raise RuntimeError("onnx2tf gave up with status {}".format(error.code)) from error
        with open(os.path.join(folder, "model_float32.tflite"), "rb") as file:
            return file.read()


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx2tf's own first step, without its three subprocesses. It always runs: onnx2tf needs shapes folded."""
    try:
        for _ in range(3):
            model, _ = onnxsim.simplify(model)
    except Exception:  # onnx2tf goes on too
        traceback.print_exc()
    return model


def _flatten_outputs(graph: onnx.GraphProto) -> List[onnx.ValueInfoProto]:
    """Returns the outputs as they were."""
    outputs = [onnx.ValueInfoProto.FromString(info.SerializeToString()) for info in graph.output]
    del graph.output[:]
    for info in {info.name: info for info in outputs}.values():
        name, declared = info.name, info.type.tensor_type
        if declared.HasField("shape") and len(declared.shape.dim) < 3:
            graph.output.append(info)
            continue
        graph.node.append(
            helper.make_node("Constant", [], [name + "__all"], value=numpy_helper.from_array(np.array([-1])))
        )
        graph.node.append(helper.make_node("Reshape", [name, name + "__all"], [name + "__flat"]))
        graph.node.append(helper.make_node("Shape", [name], [name + "__shape"]))
        graph.output.append(helper.make_tensor_value_info(name + "__flat", declared.elem_type, [None]))
        graph.output.append(helper.make_tensor_value_info(name + "__shape", onnx.TensorProto.INT64, [None]))
    return outputs


def _restore(results: Dict[str, np.ndarray], info: onnx.ValueInfoProto) -> np.ndarray:
    """onnx2tf also holds int64 as int32, and scalars as vectors. Undoing that changes no value."""
    declared = info.type.tensor_type
    if info.name in results:
        array = results[info.name]
        shape = array.shape if declared.shape.dim else ()
    else:
        array, shape = results[info.name + "__flat"], tuple(results[info.name + "__shape"])
    if array.size == np.prod(shape):
        array = array.reshape(shape)
    return array.astype(np.int64) if (array.dtype, declared.elem_type) == (np.int32, onnx.TensorProto.INT64) else array
