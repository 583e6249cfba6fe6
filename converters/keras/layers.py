"""Loading a Keras model, and watching its layers. The exporter and every backend share this, so their names agree."""

import collections
import contextlib
import functools
import importlib
import os
import tempfile
from typing import Any, Callable, Dict, Iterator, List, Tuple

from ..naming import tensor_name

# Keras writes its backend into the settings that it finds here, and the user's own Keras would then read them.
os.environ["KERAS_HOME"] = tempfile.gettempdir()

Tap = Callable[[Any, str], Any]
"""From a layer's output and its name to the tensor that later layers get."""


def library(format_: str) -> Any:
    """Keras 3 loads a Keras 2 file without complaint and computes something else: hard_sigmoid has changed."""
    keras = importlib.import_module("keras")
    is_too_new = format_ == "Keras 2" and not keras.__version__.startswith("2.")
    return importlib.import_module("tf_keras") if is_too_new else keras


def is_multi_backend_2(keras: Any) -> bool:
    """These only build symbolic graphs."""
    return keras.__version__.split(".")[:2] in (["2", minor] for minor in "0123")


def load(keras: Any, path: str, allow_code: bool) -> Any:
    unsafe = {"safe_mode": False} if allow_code and not is_multi_backend_2(keras) else {}
    model = keras.models.load_model(path, compile=False, **unsafe)
    if not getattr(model, "inputs", None):
        raise ValueError("the model does not state its inputs; start it with keras.Input")
    return model


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """Visits the tensors in the order in which Keras flattens them."""
    if isinstance(nest, dict):
        return {key: mapped(function, nest[key]) for key in sorted(nest)}
    if isinstance(nest, (list, tuple)):
        return (list if isinstance(nest, list) else tuple)(mapped(function, item) for item in nest)
    return None if nest is None else function(nest)


def flattened(nest: Any) -> List[Any]:
    found: List[Any] = []
    mapped(found.append, nest)
    return found


def arguments(model: Any, inputs: List[Any]) -> Any:
    """The inputs, nested as the model takes them."""
    remaining = iter(inputs)
    return mapped(lambda _: next(remaining), getattr(model, "_inputs_struct", model.inputs))


def input_names(model: Any) -> List[str]:
    return [tensor._keras_history[0].name for tensor in model.inputs]


def named_layers(model: Any) -> Dict[str, Any]:
    """The layers of nested models too. One whose name is not unique is called `inner_model/name`."""
    paths = {id(layer): (path, layer) for path, layer in _walk(model, "")}.values()
    uses = collections.Counter([*input_names(model), *(layer.name for _, layer in paths)])
    return {layer.name if uses[layer.name] == 1 else path: layer for path, layer in paths}


def _walk(model: Any, prefix: str) -> Iterator[Tuple[str, Any]]:
    for layer in getattr(model, "operations", model.layers):  # Keras 3 also has bare operations, such as x + y
        if hasattr(layer, "layers"):
            yield from _walk(layer, prefix + layer.name + "/")
        elif type(layer).__name__ != "InputLayer":
            yield prefix + layer.name, layer


def trace(model: Any, inputs: List[Any], tap: Tap) -> Tuple[List[Any], Dict[str, Dict[str, Any]]]:
    """Call the model. Gives its outputs, and by layer and tensor name what each call of each layer gave."""
    traced: Dict[str, Dict[str, Any]] = collections.OrderedDict()
    running: List[str] = []

    def record(name: str, tensor: Any) -> Any:
        tensors = traced.setdefault(name, collections.OrderedDict())
        key = tensor_name(name, len(tensors))
        tensors[key] = tap(tensor, key)
        return tensors[key]

    def watched(_name: str, _call: Callable, *args: Any, **kwargs: Any) -> Any:  # a TFOpLambda is passed `name`
        running.append(_name)
        result = _call(*args, **kwargs)
        running.pop()
        # A layer that a wrapper calls is part of the wrapper, and may be inside a loop.
        return result if running else mapped(functools.partial(record, _name), result)

    with contextlib.ExitStack() as hooks:
        for name, layer in named_layers(model).items():
            method = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
            call = getattr(layer, method)
            hooks.callback(setattr, layer, method, call)
            setattr(layer, method, in_place_of(call, functools.partial(watched, name, call)))
        return flattened(model(arguments(model, inputs))), traced


def in_place_of(call: Callable, replacement: Callable) -> Callable:
    """Keras reads the signature of `call`, to know whether to pass a mask."""

    @functools.wraps(call)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(*args, **kwargs)

    return wrapper
