"""Runs an MXNet or Gluon model on MXNet."""

import functools
import os
from typing import Any, Callable, Dict, List, Optional
from unittest import mock

import mxnet as mx

from . import files


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": mx.__version__}


def prepare(path: str, tensors: Optional[List[str]], request: Dict[str, Any]) -> Callable:
    symbol, weights, _, _ = files.load(path)
    if tensors is not None:
        internals = symbol.get_internals()
        symbol = mx.sym.Group([internals[name] for name in tensors])

    @functools.lru_cache(maxsize=1)
    def bound(*shapes: Any) -> Any:
        with mock.patch.dict(os.environ, {} if tensors is None else {"MXNET_SUBGRAPH_BACKEND": "NONE"}):
            executor = symbol.simple_bind(mx.cpu(), grad_req="null", **dict(zip(request["inputs"], shapes)))
        executor.copy_params_from(weights, weights, allow_extra_params=True)
        return executor

    def run(inputs: List[Any]) -> Any:
        executor = bound(*(array.shape for array in inputs))
        results = [x.asnumpy() for x in executor.forward(is_train=False, **dict(zip(request["inputs"], inputs)))]
        return results if tensors is None else dict(zip(tensors, results))

    return run
