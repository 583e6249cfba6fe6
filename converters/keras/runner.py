"""Runs a Keras file on the backend that KERAS_BACKEND names."""

import contextlib
import functools
import importlib
import os
import traceback
from typing import Any, Callable, Dict, Iterator, List, Optional

import numpy as np

from . import layers

_load = functools.lru_cache(maxsize=1)(layers.load)
_LOADER = """import os

for key, value in {variables!r}.items():
    os.environ.setdefault(key, value)

import {library}


def load(path):
    model = {library}.models.load_model(os.path.join(os.path.dirname(path), {file!r}), compile=False)

    def run(feeds):
        results = model.predict_on_batch(feeds["input"])
        return results if isinstance(results, (list, tuple)) else [results]

    return run
"""


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    keras, name = layers.library(options.get("format", "")), os.environ["KERAS_BACKEND"]
    versions = {keras.__name__: keras.__version__, name: importlib.import_module(name).__version__}
    notes = ["tf_keras ran this Keras 2 file, because Keras 3 would change its meaning"]
    return {
        "version": versions[name if layers.is_multi_backend_2(keras) else keras.__name__],
        "settings": versions,
        "notes": notes if keras.__name__ == "tf_keras" else [],
    }


def prepare(path: str, tensors: Optional[List[str]], request: Dict[str, Any]) -> Callable:
    keras = layers.library(request["format"])
    if hasattr(keras, "config"):
        keras.config.disable_traceback_filtering()  # it would drop the frames that name the layer
    with _naming_the_layer():
        model = _load(keras, path, request["allow_code"])
        if tensors is None:
            call: Callable = functools.partial(_predict, model)
        else:
            call = _symbolic(keras, model) if layers.is_multi_backend_2(keras) else functools.partial(_eager, model)

    def run(inputs: List[np.ndarray]) -> Any:
        for layer in layers.named_layers(model).values():
            if getattr(layer, "stateful", False):
                layer.reset_states()
        with _naming_the_layer():
            return layers.mapped(np.asarray, call(inputs))

    return run


def isolate(path: str, name: str, x: np.ndarray, folder: str, request: Dict[str, Any]) -> Dict[str, Any]:
    """Save one layer as a model. Gives what that model computes from `x`, and source that defines `load` for it."""
    keras, file = layers.library(request["format"]), "layer.h5" if request["format"] == "Keras 2" else "layer.keras"
    original = layers.named_layers(_load(keras, path, request["allow_code"]))[name]
    layer, entry = type(original).from_config(original.get_config()), keras.Input(x.shape[1:], dtype=x.dtype.name)
    model = keras.Model(entry, layer(entry))
    layer.set_weights(original.get_weights())
    model.save(os.path.join(folder, file))
    variables = {key: os.environ[key] for key in ("KERAS_BACKEND", "THEANO_FLAGS") if key in os.environ}
    return {
        "outputs": _predict(layers.load(keras, os.path.join(folder, file), False), [x]),
        "loader": _LOADER.format(variables=variables, library=keras.__name__, file=file),
    }


def _predict(model: Any, inputs: List[np.ndarray]) -> List[Any]:
    return layers.flattened(model.predict_on_batch(layers.arguments(model, inputs)))


def _eager(model: Any, inputs: List[Any]) -> Dict[str, Any]:
    return {key: tensor for own in layers.trace(model, inputs)[1].values() for key, tensor in own.items()}


def _symbolic(keras: Any, model: Any) -> Callable:
    """A second model, whose outputs are the first one's layers. New inputs get round the cache of earlier calls."""
    shape_of = keras.backend.int_shape
    inputs = [keras.Input(batch_shape=shape_of(x), dtype=x._keras_history[0].dtype) for x in model.inputs]
    traced = _eager(model, inputs)
    distinct = list({id(tensor): tensor for tensor in traced.values()}.values())  # Dropout may return its input
    gather = keras.layers.Lambda(lambda _: distinct, output_shape=lambda _: [shape_of(x) for x in distinct])
    exposed = keras.Model(inputs, gather(inputs))

    def call(arrays: List[np.ndarray]) -> Dict[str, Any]:
        results = dict(zip(map(id, distinct), _predict(exposed, arrays)))
        return {key: results[id(tensor)] for key, tensor in traced.items()}

    return call


@contextlib.contextmanager
def _naming_the_layer() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            layer: Any = frame.f_locals.get("self")
            if hasattr(layer, "compute_mask") and hasattr(layer, "name") and not hasattr(layer, "layers"):
                raise RuntimeError("in layer {!r}: {}".format(layer.name, error)) from error
        raise
