"""Runs an ONNX model on the onnx package's reference evaluator."""

from typing import Any, Callable, Dict

import onnx
from onnx.reference import ReferenceEvaluator


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": onnx.__version__}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    evaluator = ReferenceEvaluator(onnx.load(path))
    return lambda feeds: evaluator.run(None, feeds)
