"""Imports an ONNX model into TVM's Relax, compiles it with LLVM, and runs it on TVM's virtual machine."""

import functools
from typing import Any, Callable, Dict, List, Optional, Tuple

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

Shapes = Tuple[Tuple[int, ...], ...]


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    if options["shapes"] not in ("fixed", "symbolic"):
        raise ValueError("shapes must be fixed or symbolic, not {!r}".format(options["shapes"]))
    if options["cpu"] not in ("generic", "host", *tvm.target.codegen.llvm_get_cpu_archlist(tvm.target.Target("llvm"))):
        raise ValueError("cpu must be generic, host or LLVM's name for a processor, not {!r}".format(options["cpu"]))
    _extra_passes(options)
    return {"version": tvm.__version__}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [info.name for info in model.graph.input if info.name not in weights]

    @functools.lru_cache(maxsize=8)
    def machine(shapes: Optional[Shapes]) -> Any:
        module = from_onnx(model, shape_dict=None if shapes is None else dict(zip(inputs, map(list, shapes))))
        return relax.VirtualMachine(_compile(module, _trains(model), optimize, options), tvm.cpu())

    def run(feeds: Dict[str, Any]) -> list:
        tensors = [_to_tensor(feeds[name]) for name in inputs]
        shapes = tuple(tuple(tensor.shape) for tensor in tensors) if options["shapes"] == "fixed" else None
        results = _to_data(machine(shapes)["main"](*tensors))
        return [results] if len(model.graph.output) == 1 else results

    return run


def _compile(module: Any, trains: bool, optimize: bool, options: Dict[str, str]) -> Any:
    """Follows TVM's tutorial on importing. The pipeline named "zero" folds constants and fuses operators."""
    passes = _extra_passes(options) if optimize else []
    if not trains:  # this pass would put the stored statistics in the place of the batch's
        passes.append(relax.transform.DecomposeOpsForInference())
    passes.append(relax.get_pipeline("zero") if optimize else relax.transform.LegalizeOps())
    target = _target(optimize, options["cpu"])
    with target:
        for transform in passes:
            module = transform(module)
    return tvm.compile(module, target)


def _target(optimize: bool, cpu: str) -> Any:
    settings: Dict[str, Any] = {"kind": "llvm"}
    if cpu != "generic":
        settings["mcpu"] = tvm.target.codegen.llvm_get_system_cpu() if cpu == "host" else cpu
    if not optimize:
        settings["opt-level"] = 1  # level 0 compiles little faster, and its code is six times as slow
    return tvm.target.Target(settings)


def _extra_passes(options: Dict[str, str]) -> List[Any]:
    passes = []
    for name in filter(None, options["passes"].split(",")):
        try:
            transform = getattr(relax.transform, name)()
        except (AttributeError, TypeError):
            transform = None
        if not isinstance(transform, tvm.transform.Pass):
            raise ValueError("{!r} is not a pass of tvm.relax.transform that takes no arguments".format(name))
        passes.append(transform)
    return passes


def _trains(model: onnx.ModelProto) -> bool:
    return any(item.name == "training_mode" and item.i for node in model.graph.node for item in node.attribute)


def _to_tensor(data: Any) -> Any:
    if not isinstance(data, np.ndarray) or data.dtype == object:
        raise TypeError("TVM takes only tensors of numbers as inputs")
    return tvm.runtime.tensor(data)


def _to_data(result: Any) -> Any:
    """Relax keeps what Shape gives as a shape, and one element of that as a Python integer."""
    if isinstance(result, tvm.runtime.Tensor):
        return result.numpy()
    if isinstance(result, tvm_ffi.Shape):
        return np.array(list(result), np.int64)
    if isinstance(result, (int, float)):
        return np.array(result)
    return [_to_data(item) for item in result]
