"""Runs an ONNX model on OpenCV's dnn module.

It has no optimiser switch: layers are fused while the model is read, and `enableFusion(False)` leaves the net empty.
So an Identity stands guard at each tensor that is exposed, and no fusion reaches across it.
"""

import importlib.metadata
import os
import tempfile
from typing import Any, Callable, Dict, List

import cv2
import numpy as np
import onnx


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    if not options["threads"].isdecimal() or int(options["threads"]) > 1024:
        raise ValueError("threads must be a whole number up to 1024, not {!r}".format(options["threads"]))
    return {"version": _release(), "switches_optimiser": False}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    cv2.setNumThreads(int(options["threads"]) or -1)
    cv2.setUseExactNumpyDtypes(True)  # bfloat16 and float8 would come back as float32
    model = onnx.load(path, load_external_data=False)
    if _guard_exposed_tensors(model.graph, optimize):
        with tempfile.NamedTemporaryFile(suffix=".onnx", dir=os.path.dirname(path)) as file:  # beside its weights
            onnx.save(model, file.name)
            net = _read(file.name)
    else:
        net = _read(path)
    outputs = [info.name for info in model.graph.output]

    def run(feeds: Dict[str, Any]) -> list:
        try:
            for name, array in feeds.items():
                net.setInput(_to_mat(array), name)
            results = list(net.forward(outputs))
        except cv2.error as error:
            raise RuntimeError(_reason(error.err, error.func)) from None
        for name, result in zip(outputs, results):
            if result is None:
                raise RuntimeError("OpenCV gives no value for the output {!r}".format(name))
        return results

    return run


def _release() -> str:
    """A wheel's release has one more number than the library's."""
    for package in importlib.metadata.packages_distributions().get("cv2", ()):
        return importlib.metadata.version(package)
    return cv2.__version__


def _guard_exposed_tensors(graph: onnx.GraphProto, optimize: bool) -> bool:
    """The importer fuses patterns and drops their nodes even if those give outputs. Says if the graph was changed.

    As shipped, only the outputs that have no shape count as exposed: the model's own are left to show that fault.
    """
    read = {name for node in graph.node for name in node.input}
    exposed = read & {info.name for info in graph.output if not (optimize and info.type.tensor_type.HasField("shape"))}
    names = read.union(*(node.output for node in graph.node), (x.name for x in (*graph.input, *graph.initializer)))
    suffix = "_guard"
    while any(name + suffix in names for name in exposed):
        suffix += "_"
    nodes, copied = [], set()
    for node in graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in exposed and node.op_type == "Constant":  # its readers may need it to be one, so it gets a copy
                copied.add(name)
                nodes.append(onnx.helper.make_node("Identity", [name], [name + suffix]))
            elif name in exposed:
                node.output[index] = name + suffix
                nodes.append(onnx.helper.make_node("Identity", [name + suffix], [name]))
    if len(nodes) == len(graph.node):
        return False
    graph.ClearField("node")
    graph.node.extend(nodes)
    for info in graph.output:
        if info.name in copied:
            info.name += suffix
    return True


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
