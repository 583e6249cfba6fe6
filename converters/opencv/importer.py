"""Runs an ONNX model on OpenCV's dnn module.

It has no optimiser switch: layers are fused while the model is read, and `enableFusion(False)` leaves the net empty.
A tensor that is an output is not fused away.
"""

import importlib.metadata
from typing import Any, Callable, Dict, List

import cv2
import numpy as np
import onnx


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    if not options["threads"].isdecimal() or int(options["threads"]) > 1024:
        raise ValueError("threads must be a whole number up to 1024, not {!r}".format(options["threads"]))
    if options["winograd"] not in ("0", "1"):
        raise ValueError("winograd must be 0 or 1, not {!r}".format(options["winograd"]))
    return {"version": _release(), "switches_optimiser": False}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    cv2.setNumThreads(int(options["threads"]) or -1)
    cv2.setUseExactNumpyDtypes(True)  # bfloat16 and float8 would come back as float32
    outputs = [info.name for info in onnx.load(path, load_external_data=False).graph.output]
    net = _read(path)
    if options["winograd"] == "0":
        net.enableWinograd(False)

    def run(feeds: Dict[str, Any]) -> list:
        try:
            for name, array in feeds.items():
                net.setInput(_to_mat(array), name)
            return list(net.forward(outputs))
        except cv2.error as error:
            raise RuntimeError(_reason(error.err, error.func)) from None

    return run


def _release() -> str:
    """A wheel's release has one more number than the library's."""
    for package in importlib.metadata.packages_distributions().get("cv2", ()):
        return importlib.metadata.version(package)
    return cv2.__version__


def _read(path: str) -> Any:
    """When a node can't be imported, OpenCV drops the error and returns an empty net, so errors are collected here."""
    reasons: List[str] = []
    cv2.redirectError(lambda status, function, text, file, line: reasons.append(_reason(text, function)))
    try:
        net = cv2.dnn.readNetFromONNX(path)
        if net.empty():
            net.setInput(np.zeros(1, np.float32))  # raises an error that lists the unknown operators
    except cv2.error as error:
        reason = reasons[0] if reasons else str(error)
        raise RuntimeError(reason.replace(" '{}'".format(path), "")) from None
    finally:
        cv2.redirectError(None)
    return net


def _reason(text: str, function: str) -> str:
    return "{} (in {})".format(" ".join(line.lstrip("> \t") for line in text.strip().splitlines()), function)


def _to_mat(array: Any) -> Any:
    """A plain array of rank 3 would be taken for an image whose last axis is its channels."""
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise TypeError("OpenCV takes only tensors of numbers as inputs")
    return cv2.Mat(array, wrap_channels=False)
