"""Runs an MXNet or Gluon model, or a part of it, on MXNet."""

import functools
import json
import os
from typing import Any, Callable, Dict, List, Optional
from unittest import mock

import mxnet as mx
import numpy as np

from .. import float64
from ..cutting import Part
from . import files, parts

_UNOPTIMIZED = {"MXNET_SUBGRAPH_BACKEND": "NONE"}
_NARROW = ("float16", "float32")
_load = functools.lru_cache(maxsize=1)(files.load)
_LOADER = """import os

os.environ.update({variables!r})

import mxnet as mx


def load(path):
    symbol = mx.sym.load(os.path.join(os.path.dirname(path), "part-symbol.json"))
    stored = dict(mx.nd.load(os.path.join(os.path.dirname(path), "part-0000.params")))
    weights = {{key.partition(":")[2]: x for key, x in stored.items()}}

    def run(feeds):
        arrays = {{variable: feeds[name] for name, variable in {inputs!r}.items()}}
        types = {{name: x.dtype for name, x in arrays.items()}}
        shapes = {{name: x.shape for name, x in dict(weights, **arrays).items()}}
        executor = symbol.simple_bind(mx.cpu(), grad_req="null", type_dict=types, **shapes)
        executor.copy_params_from(weights, weights, allow_extra_params=True)
        return [x.asnumpy() for x in executor.forward(is_train=False, **arrays)]

    return run
"""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": mx.__version__}


def prepare(path: str, part: Optional[Part], optimize: bool, request: Dict[str, Any]) -> Callable:
    """A function from the part's inputs to its outputs. With None for `part`, from the model's inputs to its own."""
    saved = _load(path)
    symbol, inputs = (saved.symbol, dict(enumerate(request["inputs"]))) if part is None else parts.cut(saved, part)
    weights = _weights_of(symbol, saved)
    declared = _bound(symbol, weights, inputs, optimize)
    if part is None:
        return declared
    return float64.as_requested(request, declared, functools.partial(_in_float64, symbol, weights, inputs))


def _in_float64(symbol: Any, weights: Dict[str, Any], inputs: Dict[int, str]) -> Callable:
    def widen(x: Any) -> Any:
        return x.astype("float64") if np.dtype(x.dtype).name in _NARROW else x

    graph = json.loads(symbol.tojson())
    for attributes in (node.get("attrs", {}) for node in graph["nodes"]):
        attributes.pop("__dtype__", None)
        if attributes.get("dtype") in _NARROW:
            attributes["dtype"] = "float64"
    wide = _bound(mx.sym.load_json(json.dumps(graph)), {name: widen(x) for name, x in weights.items()}, inputs, False)

    def run(arrays: List[Any]) -> List[Any]:
        _, types, _ = symbol.infer_type(**{name: arrays[position].dtype for position, name in inputs.items()})
        return [x.astype(dtype) for x, dtype in zip(wide(list(map(widen, arrays))), types)]

    return run


def _bound(symbol: Any, weights: Dict[str, Any], inputs: Dict[int, str], optimize: bool) -> Callable:
    """`inputs` gives, by the position of an array, the variable that it is fed to."""

    @functools.lru_cache(maxsize=1)
    def bound(*signature: Any) -> Any:
        types = {name: dtype for name, dtype, _ in signature}
        shapes = dict({name: x.shape for name, x in weights.items()}, **{name: shape for name, _, shape in signature})
        with mock.patch.dict(os.environ, {} if optimize else _UNOPTIMIZED):
            executor = symbol.simple_bind(mx.cpu(), grad_req="null", type_dict=types, **shapes)
        executor.copy_params_from(weights, weights, allow_extra_params=True)
        return executor

    def run(arrays: List[Any]) -> List[Any]:
        fed = {name: arrays[position] for position, name in inputs.items()}
        executor = bound(*((name, x.dtype, x.shape) for name, x in fed.items()))
        return [x.asnumpy() for x in executor.forward(is_train=False, **fed)]

    return run


def save_part(path: str, part: Part, optimize: bool, folder: str, request: Dict[str, Any]) -> str:
    """Save the part in `folder` as a symbol and its weights. Gives the source of a reproducer's `load` for it."""
    saved = _load(path)
    symbol, inputs = parts.cut(saved, part)
    states = set(symbol.list_auxiliary_states())
    weights = {("aux:" if name in states else "arg:") + name: x for name, x in _weights_of(symbol, saved).items()}
    symbol.save(os.path.join(folder, "part-symbol.json"))
    mx.nd.save(os.path.join(folder, "part-0000.params"), weights)
    by_name = {part["inputs"][position]["name"]: variable for position, variable in inputs.items()}
    return _LOADER.format(variables={} if optimize else _UNOPTIMIZED, inputs=by_name)


def _weights_of(symbol: Any, saved: files.Saved) -> Dict[str, Any]:
    return {name: saved.weights[name] for name in symbol.list_inputs() if name in saved.weights}
