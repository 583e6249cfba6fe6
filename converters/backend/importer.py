"""Runs an ONNX model on a module that has the `onnx.backend` API."""

import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any, Callable, Dict

import numpy as np
import onnx

# Most backends start with ONNX's checker, which demands a shape for every output. Exposed tensors have none.
onnx.checker.check_model = lambda *arguments, **keywords: None


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    name = options["module"]
    try:
        module = _import(name)
    except (Exception, SystemExit) as error:
        message = "can't import {} from PYTHONPATH or the current folder: {}: {}"
        raise ValueError(message.format(name, type(error).__name__, error)) from error
    if not callable(getattr(module, "prepare", None)):
        raise ValueError("module {} has no function prepare(model), which the onnx.backend API requires".format(name))
    package = sys.modules[name.partition(".")[0]]
    return {
        "version": str(getattr(module, "__version__", None) or getattr(package, "__version__", "")),
        "switches_optimiser": "optimize" in inspect.signature(module.prepare).parameters and "optimize" not in options,
    }


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    inputs = [info.name for info in model.graph.input if info.name not in weights]
    outputs = [info.name for info in model.graph.output]
    keywords: Dict[str, Any] = {key: value for key, value in options.items() if key != "module"}
    function = _import(options["module"]).prepare
    parameters = inspect.signature(function).parameters
    if "optimize" in parameters:  # only by name: a module that takes any keyword may hand it on to one that doesn't
        keywords.setdefault("optimize", optimize)
    device = parameters.get("device")
    if device is not None and device.default is device.empty:
        keywords.setdefault("device", "CPU")
    prepared = function(model, **keywords)

    def run(feeds: Dict[str, Any]) -> list:
        results = prepared.run([feeds[name] for name in inputs])
        if isinstance(results, Mapping):
            results = [results[name] for name in outputs]
        return [results] if isinstance(results, (np.ndarray, np.generic)) else list(map(_unless_plain, results))

    return run


def _unless_plain(result: Any) -> Any:
    item = result
    while isinstance(item, list) and item:
        item = item[0]
    if type(item) in (bool, int, float):
        raise ValueError("run() gave Python numbers, which have no element type; return NumPy arrays")
    return result


def _import(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)
