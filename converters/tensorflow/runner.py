"""Runs a SavedModel or a frozen GraphDef on TensorFlow."""

import os
from typing import Any, Callable, Dict, List, Optional

import tensorflow as tf

from . import files


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": tf.__version__}


def prepare(path: str, tensors: Optional[List[str]], request: Dict[str, Any]) -> Callable:
    if tensors is None and os.path.isdir(path):
        return _served(path, request["inputs"])
    frozen, config = files.freeze(path), tf.compat.v1.ConfigProto()
    fetches: Any = list(frozen.outputs.values())
    if tensors is not None:
        known = {tensor.name for op in frozen.graph.get_operations() for tensor in op.outputs}
        fetches = {name: name for name in tensors if name in known}
        config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.compat.v1.Session(graph=frozen.graph, config=config)
    return lambda inputs: _as_arrays(session.run(fetches, dict(zip(map(frozen.inputs.get, request["inputs"]), inputs))))


def _served(path: str, names: List[str]) -> Callable:
    loaded = files.serving(path)

    def run(inputs: List[Any]) -> List[Any]:
        results = loaded[1](**{name: tf.constant(array) for name, array in zip(names, inputs)})
        return [results[name] for name in sorted(results)]

    return run


def _as_arrays(results: Any) -> Any:
    """A session gives scalars in place of tensors of rank 0."""
    return tf.nest.map_structure(tf.constant, results)
