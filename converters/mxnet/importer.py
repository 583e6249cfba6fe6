"""Runs an ONNX model on MXNet, through its own importer or through onnx-mxnet."""

import importlib
import os
from typing import Any, Callable, Dict

import mxnet as mx
import numpy as np
import onnx

_SUBGRAPH_BACKEND = os.environ.get("MXNET_SUBGRAPH_BACKEND")


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    if "importer" in options:
        from importlib import metadata

        importlib.import_module(options["importer"])
        return {"version": metadata.version(options["importer"]), "opsets": [6, 4]}
    is_early = [int(part) for part in mx.__version__.split(".")[:2]] < [1, 3]
    return {"version": mx.__version__, "opsets": [6, 4] if is_early else [12, 9]}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    symbol, *groups = _import_model(options.get("importer", "mxnet.contrib.onnx"), path)
    arrays = {name: array for group in groups for name, array in group.items()}
    graph = onnx.load(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [info.name for info in graph.input if info.name not in weights]
    renamed = {name: "input_{}".format(index) if "importer" in options else name for index, name in enumerate(inputs)}
    types = [onnx.TypeProto.FromString(info.type.SerializeToString()).tensor_type for info in graph.output]
    executors: Dict[tuple, Any] = {}

    def run(feeds: Dict[str, Any]) -> list:
        fed = {renamed[name]: _to_mxnet(feeds[name]) for name in inputs}
        shapes = tuple(array.shape for array in fed.values())
        if shapes not in executors:
            executors[shapes] = _bind(symbol, dict(arrays, **fed), optimize)
        executor = executors[shapes]
        results = executor.forward(is_train=False, **{name: fed[name] for name in fed if name in executor.arg_dict})
        return [_from_mxnet(result.asnumpy(), type_) for result, type_ in zip(results, types)]

    return run


def _import_model(importer: str, path: str) -> tuple:
    """At every node the importer copies all the weights before it, which takes most of a minute on Inception."""
    copy = mx.nd.array
    mx.nd.array = lambda x, *more, **keywords: x if isinstance(x, mx.nd.NDArray) else copy(x, *more, **keywords)
    try:
        return importlib.import_module(importer).import_model(path)
    finally:
        mx.nd.array = copy


def _bind(symbol: Any, arrays: Dict[str, Any], optimize: bool) -> Any:
    os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
    backend = _SUBGRAPH_BACKEND if optimize else "NONE"
    if backend is not None:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
    arguments = {name: arrays[name] for name in symbol.list_arguments()}
    states = {name: arrays[name] for name in symbol.list_auxiliary_states()}
    return symbol.bind(mx.cpu(), arguments, aux_states=states, grad_req="null")


def _to_mxnet(array: np.ndarray) -> Any:
    """MXNet's symbols have neither scalars nor booleans. They use vectors of one element, and zeros and ones."""
    return mx.nd.array(np.atleast_1d(array), dtype=np.float32 if array.dtype == bool else array.dtype)


def _from_mxnet(array: np.ndarray, declared: Any) -> np.ndarray:
    if declared.HasField("shape") and not declared.shape.dim and array.shape == (1,):
        array = array.reshape(())
    if declared.elem_type == onnx.TensorProto.BOOL and np.isin(array, (0, 1)).all():
        array = array.astype(bool)
    return array
