"""Converts an ONNX model with the pnnx program, and runs the result on ncnn's CPU backend.

pnnx embeds onnxruntime, whose telemetry must stay off. It also writes Python files that hold names from the model.
Those are untrusted: one is read as text, and none is ever run.
"""

import contextlib
import importlib.metadata
import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any, Callable, Dict, List

import ncnn
import numpy as np
import onnx

PNNX = str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx"))  # importing the package needs torch
IR_VERSION = 13
"""The newest that the onnxruntime inside pnnx reads."""
SWITCHES = ["use_winograd_convolution", "use_sgemm_convolution", "use_packing_layout"]
CHOICES = {**{key: ["0", "1"] for key in ("fp16", *SWITCHES)}, "storage": ["fp32", "fp16", "bf16"]}
HELD_AS = {"float32": np.float32, "float16": np.float32, "int32": np.int32, "int64": np.int32}
GIVES_UP = re.compile(r"^unsupported .*|.* not supported yet.*", re.MULTILINE)
"""pnnx says this, goes on to write a model that means something else, and exits with 0."""
PROGRESS = re.compile(r"\w+ = |get inputshape|[┌│├└]|.*\dms$|.*Unknown CPU vendor")
LOG_PREFIX = re.compile(r"^#+ |^\w+ \.\.\. +|\S+ [\d:.]+ \[.:onnxruntime:.*?\] ")
FEEDS = re.compile(r'^ +ex\.input\("in(\d+)", .*batch_index=(\d+)\)', re.MULTILINE)
EXTRACTS = re.compile(r'^ +_, \w+ = ex\.extract\("(\w+)"\)\n.*batch_index=(\d+)\)', re.MULTILINE)


class Crashed(Exception):
    """pnnx died. refinterp knows this class by its name."""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    for key, values in CHOICES.items():
        if options[key] not in values:
            raise ValueError(f"{key} must be one of {', '.join(values)}, not {options[key]!r}")
    if not re.fullmatch(r"[1-9][0-9]{0,3}", options["threads"]):
        raise ValueError(f"threads must be a whole number from 1 to 9999, not {options['threads']!r}")
    note = f"converted by pnnx {importlib.metadata.version('pnnx')}"
    return {"version": ncnn.__version__, "ir_version": IR_VERSION, "notes": [note]}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    """pnnx needs the inputs' shapes, so the model is converted for each set of shapes that it meets."""
    model = onnx.load(path)
    graph = model.graph
    outputs, weights = [info.name for info in graph.output], {tensor.name for tensor in graph.initializer}
    inputs = [info.name for info in graph.input if info.name not in weights]
    given = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in outputs}
    # pnnx renames each output in place, so it can't give a tensor twice, or one that no node computes.
    computed = {info.name: info for info in graph.output if info.name not in weights and info.name not in inputs}
    graph.ClearField("output")
    graph.output.extend(computed.values())
    plain = _give_plain_names(graph, {})
    loaded: Dict[tuple, Callable] = {}

    def run(feeds: Dict[str, Any]) -> list:
        results = {**given, **feeds}
        if computed:
            fed = {plain[name]: _held(feeds[name]) for name in inputs}
            shapes = tuple(array.shape for array in fed.values())
            if shapes not in loaded:
                _state_types(model, fed)
                loaded[shapes] = _load(model, optimize, options)
            results.update(zip(computed, loaded[shapes](list(fed.values()))))
        return [results[name] for name in outputs]

    return run


def _give_plain_names(graph: onnx.GraphProto, plain: Dict[str, str]) -> Dict[str, str]:
    """ncnn's files have no way to quote a name, and pnnx takes some names for itself. Gives the new name of each."""

    def renamed(name: str) -> str:
        return name and plain.setdefault(name, f"t{len(plain)}")

    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for item in (*graph.input, *graph.initializer, *sparse, *graph.value_info, *graph.output):
        item.name = renamed(item.name)
    for node in graph.node:
        node.ClearField("name")
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _give_plain_names(attribute.g, plain)
    return plain


def _state_types(model: onnx.ModelProto, fed: Dict[str, np.ndarray]) -> None:
    """Gives the inputs their shapes, and each output that has no type the one that ONNX infers."""
    for info in model.graph.input:
        if info.name in fed:
            elem_type = info.type.tensor_type.elem_type
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(elem_type, fed[info.name].shape))
    for info, inferred in zip(model.graph.output, onnx.shape_inference.infer_shapes(model).graph.output):
        if not info.type.tensor_type.HasField("shape"):
            info.type.CopyFrom(inferred.type)
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()  # the next run may have other sizes


def _load(model: onnx.ModelProto, optimize: bool, options: Dict[str, str]) -> Callable:
    declared = [info.type.tensor_type for info in model.graph.output]
    for dtype in map(_dtype_of, declared):
        if dtype.kind != "f":
            raise TypeError(f"ncnn gives only floats as results, not {dtype}")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, os.path.join(folder, "model.onnx"))
        net = _converted(folder, optimize, options)
        with open(os.path.join(folder, "model_ncnn.py"), encoding="utf-8", errors="replace") as file:
            script = file.read()  # the only place where pnnx says which axis of each tensor is ncnn's batch
    fed, extracted = FEEDS.findall(script), EXTRACTS.findall(script)
    if len(extracted) != len(declared):
        raise RuntimeError(f"pnnx kept only {len(extracted)} of the model's {len(declared)} outputs")

    def run(arrays: List[np.ndarray]) -> list:
        with net.create_extractor() as extractor:
            for position, batch_axis in fed:  # pnnx numbers the inputs, and then drops those that it does not need
                mat = ncnn.Mat(np.atleast_1d(arrays[int(position)]), batch_index=int(batch_axis)).clone()
                if extractor.input(f"in{position}", mat):
                    raise RuntimeError(f"ncnn's model has no input in{position}")
            return [_extract(extractor, blob, int(axis), type_) for (blob, axis), type_ in zip(extracted, declared)]

    return run


def _converted(folder: str, optimize: bool, options: Dict[str, str]) -> Any:
    """Without `optimize`, at the lowest level that gives a model which ncnn loads.

    pnnx's optimiser does part of the conversion. Level 0 leaves even an Add unconverted, and level 1 a Gemm.
    """
    if not optimize:
        with contextlib.suppress(RuntimeError, Crashed):
            _run_pnnx(folder, 1, options)
            return _net(folder, options)
    _run_pnnx(folder, 2, options)
    return _net(folder, options)


def _run_pnnx(folder: str, level: int, options: Dict[str, str]) -> None:
    done = subprocess.run(
        [PNNX, "model.onnx", f"fp16={options['fp16']}", f"optlevel={level}"],
        cwd=folder,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    output = done.stdout.decode(errors="replace")
    if not done.returncode and not GIVES_UP.search(output):
        return
    sys.stderr.write(output)
    said = [LOG_PREFIX.sub("", line) for line in output.splitlines() if line.strip() and not PROGRESS.match(line)]
    if done.returncode < 0:
        raise Crashed("\n".join([f"pnnx was killed by {signal.Signals(-done.returncode).name}", *said[-3:]]))
    if done.returncode:
        raise RuntimeError("\n".join([f"pnnx exited with status {done.returncode}", *said[-3:]]))
    raise RuntimeError("pnnx: " + "\n".join(GIVES_UP.findall(output)))


def _net(folder: str, options: Dict[str, str]) -> Any:
    net = ncnn.Net()
    net.opt.num_threads = int(options["threads"])
    for key in SWITCHES:
        setattr(net.opt, key, options[key] == "1")
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = options["storage"] == "fp16"
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = options["storage"] == "bf16"
    _or_raise(net.load_param, os.path.join(folder, "model.ncnn.param"))
    _or_raise(net.load_model, os.path.join(folder, "model.ncnn.bin"))
    return net


def _or_raise(load: Callable[[str], int], path: str) -> None:
    """ncnn returns a status, and prints the reason to C's standard error."""
    with tempfile.TemporaryFile() as printed, open(os.dup(2), "wb") as original:
        os.dup2(printed.fileno(), 2)
        try:
            status = load(path)
        finally:
            os.dup2(original.fileno(), 2)
        printed.seek(0)
        if status:
            raise RuntimeError(printed.read().decode(errors="replace") or f"loading failed with status {status}")


def _held(array: Any) -> np.ndarray:
    """ncnn's tensors have no type. Its layers read float32, or int32 where they take indices."""
    if not isinstance(array, np.ndarray) or array.dtype.name not in HELD_AS:
        raise TypeError(f"ncnn takes only tensors of {', '.join(HELD_AS)} as inputs")
    if not array.size:
        raise ValueError("ncnn has no empty tensors")
    held = array.astype(HELD_AS[array.dtype.name], order="C")
    if not np.array_equal(held, array, equal_nan=True):
        raise TypeError("ncnn takes an int64 input as int32, which can't hold its values")
    return held


def _dtype_of(declared: Any) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type or onnx.TensorProto.FLOAT)


def _extract(extractor: Any, blob: str, batch_axis: int, declared: Any) -> np.ndarray:
    """Puts the batch axis back where pnnx says it was. ncnn holds a scalar as a vector, and float16 as float32."""
    status, mat = extractor.extract(blob)
    if status or mat.empty():
        raise RuntimeError(f"ncnn gives no result for {blob}, with status {status}")
    array = mat.numpy(batch_index=batch_axis).astype(_dtype_of(declared))
    is_scalar = declared.HasField("shape") and not declared.shape.dim
    return array.reshape(()) if is_scalar and array.shape == (1,) else array
