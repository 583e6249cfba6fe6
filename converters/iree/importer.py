"""Imports an ONNX model into MLIR, compiles it with iree-compile for this CPU, and runs it on IREE's runtime."""

import functools
import hashlib
import io
import re
import shlex
import signal
import subprocess
import sys
from typing import Any, Callable, Dict, List, Optional, Tuple

import iree.runtime
import numpy as np
import onnx
import onnx.parser
from iree.compiler import ir, version
from iree.compiler.extras import onnx_importer
from iree.compiler.tools.binaries import find_tool

Shapes = Tuple[Tuple[int, ...], ...]

CHOICES = {
    "shapes": ("fixed", "symbolic"),
    "opt_level": ("O0", "O1", "O2", "O3"),
    "contractions": ("declared", "bf16", "f16"),
}

TRIAL = '<ir_version: 8, opset_import: ["" : 17]> main (float x) => (float y) {y = Neg (x)}'
"""The model on which the user's flags are tried."""
UNOPTIMISED = [
    "--iree-opt-level=O0",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    "--iree-dispatch-creation-fuse-multi-use=false",
    "--iree-llvmcpu-stack-allocation-limit=1MiB",  # the default of 32 KiB is too little once tensors are exposed
]
NEWER_OPSET = 17
"""IREE lacks the old forms of many operators, and its guide says to raise a refused model's opset to this."""
REMEMBERED_BYTES = 1 << 29
_binaries: Dict[Tuple, bytes] = {}
"""What was compiled lately, the oldest first. A check loads the same model several times."""


class Crashed(Exception):
    """The compiler died. refinterp knows this class by its name."""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    for key, values in CHOICES.items():
        if options[key] not in values:
            raise ValueError("{} must be one of {}, not {!r}".format(key, ", ".join(values), options[key]))
    if options["flags"] or options["cpu"] != "host":
        trial = _run_compiler(_import(onnx.parser.parse_model(TRIAL)), _flags(True, options))
        if trial.returncode:
            raise ValueError("iree-compile rejects cpu or flags: " + _diagnosis(trial.stderr))
    return {"version": version.VERSION.partition("rc")[0], "newer_opset": NEWER_OPSET, "takes_any_shape": True}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    model = onnx.load(path)
    model.graph.name = "main"  # it becomes the name of the function
    _merge_annotations(model.graph)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in weights]

    @functools.lru_cache(maxsize=8)
    def compiled(shapes: Optional[Shapes]) -> Tuple[Callable, List[int]]:
        for info, shape in zip(inputs, shapes or ()):
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shape))
        typed = _typed(model)
        config = iree.runtime.Config("local-sync")
        context = iree.runtime.SystemContext(config=config)
        binary = _binary(_import(typed), _flags(optimize, options))
        context.add_vm_module(iree.runtime.VmModule.copy_buffer(config.vm_instance, binary))
        return context.modules.module["main"], [info.type.tensor_type.elem_type for info in typed.graph.output]

    def run(feeds: Dict[str, Any]) -> list:
        arrays = [feeds[info.name] for info in inputs]
        if not all(isinstance(array, np.ndarray) and array.dtype != object for array in arrays):
            raise TypeError("IREE takes only tensors of numbers as inputs")
        function, types = compiled(tuple(array.shape for array in arrays) if options["shapes"] == "fixed" else None)
        results = function(*arrays)
        return list(map(_to_array, results if isinstance(results, tuple) else [results], types))

    return run


def _merge_annotations(graph: onnx.GraphProto) -> None:
    """An exposed tensor may also be listed in `value_info`. Inference would update only one of its two types."""
    outputs = {info.name for info in graph.output}
    annotations = {info.name: info for info in graph.value_info}
    for info in graph.output:
        if info.name in annotations and not info.type.tensor_type.HasField("shape"):
            info.type.CopyFrom(annotations[info.name].type)
    graph.ClearField("value_info")
    graph.value_info.extend(info for name, info in annotations.items() if name not in outputs)


def _typed(model: onnx.ModelProto) -> onnx.ModelProto:
    """The first step of iree-import-onnx. Its importer takes a tensor of unknown rank for a scalar."""
    typed = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for info in typed.graph.output:
        if not info.type.tensor_type.HasField("shape"):
            raise TypeError("IREE gives only tensors whose rank is known, and {!r} is not one".format(info.name))
    return typed


def _import(model: onnx.ModelProto) -> bytes:
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    module.verify()
    bytecode = io.BytesIO()
    module.write_bytecode(bytecode)
    return bytecode.getvalue()


def _flags(optimize: bool, options: Dict[str, str]) -> List[str]:
    flags = [
        "--iree-input-type=onnx",
        "--iree-input-demote-f64-to-f32=false",
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=" + options["cpu"],
        "--iree-llvmcpu-embedded-linker-path=" + find_tool("iree-lld"),
        "--iree-llvmcpu-debug-symbols=false",
        "--mlir-print-op-on-diagnostic=false",
    ]
    if not optimize:
        return flags + UNOPTIMISED
    if options["contractions"] != "declared":
        flags.append("--iree-global-opt-demote-contraction-inputs-type=" + options["contractions"])
        flags.append("--iree-global-opt-demote-contraction-inputs-operations=all")
    return [*flags, "--iree-opt-level=" + options["opt_level"], *shlex.split(options["flags"])]


def _run_compiler(source: bytes, flags: List[str]) -> subprocess.CompletedProcess:
    return subprocess.run([find_tool("iree-compile"), "-", *flags], input=source, capture_output=True, check=False)


def _binary(source: bytes, flags: List[str]) -> bytes:
    key = (hashlib.sha256(source).digest(), *flags)
    binary = _binaries[key] = _binaries.pop(key, b"") or _compile(source, flags)
    while len(_binaries) > 64 or sum(map(len, _binaries.values())) > REMEMBERED_BYTES:
        del _binaries[next(iter(_binaries))]
    return binary


def _compile(source: bytes, flags: List[str]) -> bytes:
    process = _run_compiler(source, flags)
    sys.stderr.write(process.stderr.decode(errors="replace"))
    if process.returncode < 0:
        reasons = re.findall(rb"(?m)^.*(?:Assertion|LLVM ERROR|UNREACHABLE).*", process.stderr)
        death = "iree-compile was killed by " + signal.Signals(-process.returncode).name
        raise Crashed(": ".join([death, *(line.decode(errors="replace") for line in reasons[:1])]))
    if process.returncode:
        raise RuntimeError(_diagnosis(process.stderr))
    return process.stdout


def _diagnosis(output: bytes) -> str:
    """The first error, which may follow warnings, and is followed by notes and listings."""
    text = output.decode(errors="replace")
    error = re.search(r'\berror: (?:loc\(".*?"\): )?(.*)', text)
    return error[1] if error else text


def _to_array(result: Any, declared: int) -> np.ndarray:
    """MLIR's integers have no sign, so an unsigned one comes back as the signed type of its width."""
    array, dtype = np.array(result.to_host()), onnx.helper.tensor_dtype_to_np_dtype(declared)
    is_signless = (array.dtype.kind, dtype.kind, array.itemsize) == ("i", "u", dtype.itemsize)
    return array.view(dtype) if is_signless else array
