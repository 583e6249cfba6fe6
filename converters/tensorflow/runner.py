"""Runs a SavedModel or a frozen GraphDef, or a part of one, on TensorFlow."""

import os
from typing import Any, Callable, Dict, List, Optional

import tensorflow as tf

from .. import float64
from ..cutting import Part
from . import files, parts, widening

_LOADER = """import os

import tensorflow as tf


def load(path):
    with open(os.path.join(os.path.dirname(path), "part.pb"), "rb") as file, tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = {unoptimized!r}
    session = tf.compat.v1.Session(graph=graph, config=config)
    inputs = {inputs!r}
    return lambda feeds: session.run({outputs!r}, {{tensor: feeds[name] for name, tensor in inputs.items()}})
"""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    return {"version": tf.__version__}


def prepare(path: str, part: Optional[Part], optimize: bool, request: Dict[str, Any]) -> Callable:
    """A function from the part's inputs to its outputs. With None for `part`, from the model's inputs to its own."""
    if part is None and os.path.isdir(path):
        return _served(path, request["inputs"])
    frozen = files.freeze(path)
    if part is None:
        inputs = {position: frozen.inputs[name] for position, name in enumerate(request["inputs"])}
        return _in_session(frozen.graph, inputs, list(frozen.outputs.values()), optimize)
    graph_def, inputs = parts.cut(frozen, part)

    def prepare_wide() -> Callable:
        run = widening.of_graph(graph_def, list(inputs.values()), part["outputs"])
        return lambda arrays: run([arrays[position] for position in inputs])

    declared = _in_session(files.imported(graph_def), inputs, part["outputs"], optimize)
    return float64.as_requested(request, declared, prepare_wide)


def save_part(path: str, part: Part, optimize: bool, folder: str, request: Dict[str, Any]) -> str:
    """Save the part in `folder` as a frozen GraphDef. Gives the source of a reproducer's `load` for it."""
    graph_def, inputs = parts.cut(files.freeze(path), part)
    with open(os.path.join(folder, "part.pb"), "wb") as file:
        file.write(graph_def.SerializeToString())
    by_name = {part["inputs"][position]["name"]: tensor for position, tensor in inputs.items()}
    return _LOADER.format(unoptimized=not optimize, inputs=by_name, outputs=part["outputs"])


def _served(path: str, names: List[str]) -> Callable:
    loaded = files.serving(path)

    def run(inputs: List[Any]) -> List[Any]:
        results = loaded[1](**{name: tf.constant(array) for name, array in zip(names, inputs)})
        return [results[name] for name in sorted(results)]

    return run


def _in_session(graph: Any, inputs: Dict[int, Any], outputs: List[Any], optimize: bool) -> Callable:
    """`inputs` gives, by the position of an array, the tensor that it is fed to."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
    session = tf.compat.v1.Session(graph=graph, config=config)

    def run(arrays: List[Any]) -> List[Any]:
        try:
            results = session.run(outputs, {tensor: arrays[position] for position, tensor in inputs.items()})
        except tf.errors.OpError as error:  # the session raises it anew, with the node's origin before the reason
            raise error.__context__ or error from None
        return [tf.constant(x) for x in results]  # a session gives scalars in place of tensors of rank 0

    return run
