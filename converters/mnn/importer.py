"""Converts an ONNX model with MNN's converter, and runs the result on MNN's CPU backend.

Never import `MNN.tools` or anything in it, and never run the `mnnconvert` script. Either one installs a logging client
with pip, which reports to a remote host. `_tools` is the converter itself, without that wrapper.
"""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any, Callable, Dict, Iterator, List, Set

import numpy as np
import onnx

sys.modules["MNN.tools"] = None  # type: ignore[assignment]  # from here on, importing it is an error

import MNN  # noqa: E402

CONVERTER = "import sys; sys.modules['MNN.tools'] = None; import _tools; _tools.mnnconvert(sys.argv)"
FLAGS = {
    "optimizeLevel": ["0", "1", "2"],
    "optimizePrefer": ["0", "1", "2"],
    "convertMatmulToConv": ["0", "1"],
    "useGeluApproximation": ["0", "1"],
}
CHOICES = {**FLAGS, "fp16": ["0", "1"], "precision": ["normal", "high", "low"], "winograd_memory_level": ["0", "3"]}
UNOPTIMISED = {"optimizeLevel": "0", "convertMatmulToConv": "0", "useGeluApproximation": "0"}
WINOGRAD_MEMORY_LEVEL, GEOMETRY_COMPUTE_MASK = 3, 4
"""Two of `Interpreter::HintMode`. The mask says which copies and loops the runtime may fuse."""
PORT_TYPES = [
    (MNN.expr.float, np.float32),
    (MNN.expr.int, np.int32),
    (MNN.expr.int8, np.int8),
    (MNN.expr.uint8, np.uint8),
]
PROGRESS = re.compile(
    r"The device supports|CPU Group|Don't has bizCode|Start to |.*ONNX Model (ir|opset) version|(in|out)putTensors"
)


class Crashed(Exception):
    """The converter died. refinterp knows this class by its name."""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    for key, values in CHOICES.items():
        if options[key] not in values:
            raise ValueError(f"{key} must be one of {', '.join(values)}, not {options[key]!r}")
    if not re.fullmatch(r"[1-9][0-9]{0,3}", options["threads"]):
        raise ValueError(f"threads must be a whole number from 1 to 9999, not {options['threads']!r}")
    return {"version": MNN.version()}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [info.name for info in graph.input if info.name not in weights]
    outputs = [info.name for info in graph.output]
    declared = {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.output, *graph.input)}
    declared.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    distinct = list(dict.fromkeys(outputs))
    if not optimize and _quantised_inside(graph, declared).intersection(outputs):
        raise RuntimeError("MNN keeps a quantised tensor between two nodes in a form of its own, which can't be read")

    with tempfile.TemporaryDirectory() as folder:
        converted = _convert(path, folder, options if optimize else {**options, **UNOPTIMISED})
        with _explained():
            runtime = _runtime(optimize, options)
            module = MNN.nn.load_module_from_file(converted, inputs, distinct, runtime_manager=runtime)
    ports = module.get_info()["inputs"]

    def run(feeds: Dict[str, Any]) -> list:
        fed = [_to_mnn(feeds[name], port) for name, port in zip(inputs, ports)]
        with _explained():
            results = module.onForward(fed)
            if len(results) != len(distinct):
                raise RuntimeError("the run gave no outputs")
            arrays = {name: _from_mnn(result, declared[name]) for name, result in zip(distinct, results)}
        return [arrays[name] for name in outputs]

    return run


def _quantised_inside(graph: onnx.GraphProto, declared: Dict[str, int]) -> Set[str]:
    """The 8-bit tensors that come from a QuantizeLinear and go to another node. On x86, MNN adds 128 to them."""
    found: Set[str] = set()
    for node in graph.node:
        if node.op_type == "QuantizeLinear" or found.intersection(node.input):
            found.update(x for x in node.output if declared.get(x) in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8))
    return found.intersection(name for node in graph.node for name in node.input)


def _convert(path: str, folder: str, options: Dict[str, str]) -> str:
    """The converter gets a process of its own, because it keeps global state and writes to the current folder."""
    converted = os.path.join(folder, "model.mnn")
    command = [sys.executable, "-u", "-c", CONVERTER, "-f", "ONNX"]
    command += ["--modelFile", os.path.abspath(path), "--MNNModel", converted]
    command += [f"--{flag}={options[flag]}" for flag in FLAGS] + ["--fp16"] * int(options["fp16"])
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if not done.returncode and os.path.exists(converted):
        return converted
    sys.stderr.write(done.stdout.decode(errors="replace"))
    said = _complaints(done.stdout)
    if done.returncode < 0:
        raise Crashed("\n".join([f"the converter was killed by {signal.Signals(-done.returncode).name}", *said]))
    raise RuntimeError("\n".join(said) or "the converter wrote no model")


def _runtime(optimize: bool, options: Dict[str, str]) -> Any:
    config = {"backend": 0, "numThread": int(options["threads"]), "precision": options["precision"]}
    runtime = MNN.nn.create_runtime_manager((config,))
    runtime.set_hint(WINOGRAD_MEMORY_LEVEL, int(options["winograd_memory_level"]))
    if not optimize:
        runtime.set_hint(GEOMETRY_COMPUTE_MASK, 0)
    return runtime


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """MNN prints the reason for a failure to C's standard output. This puts it into the error."""
    flush = ctypes.CDLL(None).fflush
    flush(None)
    with tempfile.TemporaryFile() as printed, open(os.dup(1), "wb") as original:
        os.dup2(printed.fileno(), 1)
        try:
            yield
        except Exception as error:
            flush(None)
            printed.seek(0)
            raise RuntimeError("\n".join(_complaints(printed.read())) or str(error.__cause__ or error)) from None
        finally:
            flush(None)
            os.dup2(original.fileno(), 1)
            printed.seek(0)
            original.write(printed.read())


def _complaints(output: bytes) -> List[str]:
    """The last lines that are no report of progress, without the time and line number in front of them."""
    lines = (re.sub(r"^\[[\d:]+\] \S*:\d+: ", "", line) for line in output.decode(errors="replace").splitlines())
    return [line for line in lines if line.strip() and not PROGRESS.match(line)][-6:]


def _to_mnn(array: Any, port: Any) -> Any:
    """MNN holds most types as float32 or int32. A tensor that would not survive that is refused."""
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise TypeError("MNN takes only tensors of numbers as inputs")
    dtype = np.dtype(next(theirs for its, theirs in PORT_TYPES if its == port.dtype))
    held = array.astype(dtype, order="C")
    if array.dtype == np.float64 or not np.array_equal(held, array, equal_nan=True):
        raise TypeError(f"MNN takes this input as {dtype}, which can't hold its {array.dtype} values")
    if not held.size:
        return MNN.expr.placeholder(list(held.shape), MNN.expr.NCHW, port.dtype)
    if dtype != np.int8:
        return MNN.expr.const(held.reshape(-1), list(held.shape), MNN.expr.NCHW, port.dtype)
    wide = MNN.expr.const(held.reshape(-1).astype(np.int32), list(held.shape), MNN.expr.NCHW, MNN.expr.int)
    narrow = MNN.expr.cast(wide, MNN.expr.int8)  # the Python API has no other way to make an int8 tensor
    narrow.fix_as_const()
    return narrow


def _from_mnn(result: Any, declared: int) -> np.ndarray:
    """Undoes the packing of channels, and gives the declared type to a result that was held as float32 or int32."""
    if result.data_format == MNN.expr.NC4HW4:
        result = MNN.expr.convert(result, MNN.expr.NCHW)
    if result.size:
        array = result.read().copy()
    else:
        array = np.empty(result.shape, next(theirs for its, theirs in PORT_TYPES if its == result.dtype))
    if not declared:
        return array
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared)
    if array.dtype == np.float32 and dtype.name in ("float16", "bfloat16", "float64"):
        return array.astype(dtype)
    if array.dtype == np.int32 and dtype.kind in "biu" and np.array_equal(array.astype(dtype), array):
        return array.astype(dtype)
    return array
