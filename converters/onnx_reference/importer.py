"""Runs an ONNX model on the onnx package's reference evaluator."""

import importlib
from typing import Any, Callable, Dict

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": onnx.__version__}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    evaluator = ReferenceEvaluator(onnx.load(path))
    if not hasattr(onnx.reference, "custom_element_types"):
        return lambda feeds: evaluator.run(None, feeds)
    return lambda feeds: [_untagged(x) for x in evaluator.run(None, {name: _tagged(feeds[name]) for name in feeds})]


def _tagged(data: Any) -> Any:
    """Before onnx 1.19, a type that NumPy lacks is an integer type with a field of its name."""
    if not isinstance(data, np.ndarray) or data.dtype.type.__module__ != "ml_dtypes":
        return data
    name = data.dtype.name.replace("_", "")
    dtype = getattr(importlib.import_module("onnx.reference.custom_element_types"), name)
    return data.astype(np.int8).view(dtype) if name == "int4" else data.view(dtype)


def _untagged(data: Any) -> Any:
    fields = getattr(getattr(data, "dtype", None), "names", None)
    if not fields:
        return data
    import ml_dtypes

    dtype = getattr(ml_dtypes, "float8_" + fields[0] if fields[0].startswith("e") else fields[0])
    return data.view(np.int8).astype(dtype) if fields[0] == "int4" else data.view(dtype)
