"""Runs a Keras file, or a part of it, on the backend that KERAS_BACKEND names."""

import functools
import importlib
import os
from typing import Any, Callable, Dict, List, Optional

import numpy as np

from .. import float64
from ..cutting import CannotCut, Part
from . import calls, layers, parts, stand_ins

_load = functools.lru_cache(maxsize=1)(layers.load)
_graph_of = functools.lru_cache(maxsize=1)(calls.Graph)
_LOADER = """import os

for key, value in {variables!r}.items():
    os.environ.setdefault(key, value)

import {library}


def load(path):
    model = {library}.models.load_model(os.path.join(os.path.dirname(path), {file!r}), compile=False{unsafe})

    def run(feeds):
        for layer in model.layers:
            if getattr(layer, "stateful", False):
                layer.reset_states()
        results = {call}([feeds[name] for name in {inputs!r}])
        results = results if isinstance(results, (list, tuple)) else [results]
        return [results[position] for position in {outputs!r}]

    return run
"""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    keras, name = layers.library(options.get("format", "")), os.environ["KERAS_BACKEND"]
    versions = {keras.__name__: keras.__version__, name: importlib.import_module(name).__version__}
    _plain_errors(keras)
    notes = ["tf_keras ran this Keras 2 file, because Keras 3 would change its meaning"]
    return {
        "version": versions[name if layers.is_multi_backend_2(keras) else keras.__name__],
        "settings": versions,
        "notes": notes if keras.__name__ == "tf_keras" else [],
    }


def prepare(path: str, part: Optional[Part], optimize: bool, request: Dict[str, Any]) -> Callable:
    """A function from the part's inputs to its outputs. With None for `part`, from the model's inputs to its own."""
    keras = layers.library(request["format"])
    if part is None:
        model = _load(keras, path, request["allow_code"])
        return functools.partial(_run, model, model.predict_on_batch)
    model, inputs, outputs = parts.cut(_graph(keras, path, request["allow_code"]), part)
    is_eager = _is_eager(keras, optimize)

    def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
        used = [arrays[position] for position in inputs]
        if keras.__name__ == "tf_keras" and not is_eager and len({x.shape[:1] for x in used}) > 1:
            raise CannotCut("the part's inputs differ in their first size, and predict_on_batch takes it for the batch")
        results = _run(model, model if is_eager else model.predict_on_batch, used)
        return [results[position] for position in outputs]

    return float64.as_requested(request, run, functools.partial(_in_float64, keras, model, inputs, outputs))


def _in_float64(keras: Any, model: Any, inputs: List[int], outputs: List[int]) -> Callable:
    """Layers cast to their own types inside, so it is their graph that is widened."""
    if layers.is_multi_backend_2(keras) or os.environ["KERAS_BACKEND"] != "tensorflow":
        raise CannotCut("only TensorFlow 2 runs a Keras model in float64")
    import tensorflow as tf

    from ..tensorflow import widening

    def call(*tensors: Any) -> List[Any]:
        return layers.flattened(model(layers.arguments(model, list(tensors))))

    wide = widening.of_function(call, [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs])

    def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
        results = wide([arrays[position] for position in inputs])
        return [results[position] for position in outputs]

    return run


def save_part(path: str, part: Part, optimize: bool, folder: str, request: Dict[str, Any]) -> str:
    """Save the part in `folder` as a model of its own. Gives the source of a reproducer's `load` for it."""
    keras, file = layers.library(request["format"]), "part.h5" if request["format"] == "Keras 2" else "part.keras"
    model, inputs, outputs = parts.cut(_graph(keras, path, request["allow_code"]), part)
    model.save(os.path.join(folder, file))
    return _LOADER.format(
        variables={key: os.environ[key] for key in ("KERAS_BACKEND", "THEANO_FLAGS") if key in os.environ},
        library=keras.__name__,
        file=file,
        unsafe=", safe_mode=False" if request["allow_code"] and not layers.is_multi_backend_2(keras) else "",
        call="model" if _is_eager(keras, optimize) else "model.predict_on_batch",
        inputs=[part["inputs"][position]["name"] for position in inputs],
        outputs=outputs,
    )


def _plain_errors(keras: Any) -> None:
    """Otherwise a layer's error begins with a line that only names the layer, and the report shows that line."""
    if keras.__name__ == "tf_keras":
        importlib.import_module("tensorflow").debugging.disable_traceback_filtering()
    elif not keras.__version__.startswith("2."):
        keras.config.disable_traceback_filtering()


def _graph(keras: Any, path: str, allow_code: bool) -> calls.Graph:
    if not layers.is_multi_backend_2(keras):
        return _graph_of(keras, _load(keras, path, allow_code))
    model = _load_despite_refusals(keras, path, allow_code)
    if model.stateful:  # models can't share such a layer, because it keeps one list of updates for all its calls
        return calls.Graph(keras, stand_ins.load(keras, path))
    return _graph_of(keras, model)


@functools.lru_cache(maxsize=1)
def _load_despite_refusals(keras: Any, path: str, allow_code: bool) -> Any:
    try:
        return _load(keras, path, allow_code)
    except Exception:
        return stand_ins.load(keras, path)


def _is_eager(keras: Any, optimize: bool) -> bool:
    return not optimize and not layers.is_multi_backend_2(keras)


def _run(model: Any, call: Callable, inputs: List[np.ndarray]) -> List[np.ndarray]:
    for layer in layers.named_layers(model).values():
        if getattr(layer, "stateful", False):
            layer.reset_states()
    return [np.asarray(x) for x in layers.flattened(call(layers.arguments(model, inputs)))]
