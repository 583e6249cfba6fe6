"""A Keras file as ONNX, with a tensor for each layer's output."""

import functools
import os
from importlib import metadata
from typing import Any, Callable, Dict, List
from unittest import mock

from . import files, layers

os.environ["KERAS_BACKEND"] = "tensorflow"
inspect = files.inspect


def describe() -> str:
    return "tf2onnx " + metadata.version("tf2onnx")


def unshaped(path: str) -> List[str]:
    return []


def export(path: str, destination: str, request: Dict[str, Any]) -> Dict[str, Any]:
    import tensorflow as tf  # not before the file has been inspected

    from ..tensorflow import conversion

    model = layers.load(layers.library(request["format"]), path, request["allow_code"])
    named, inputs = layers.named_layers(model), layers.input_names(model)
    for layer in named.values():
        _make_exportable(layer)
    found: List[Any] = []
    outputs: List[str] = []
    tapped: List[str] = []

    @tf.function(autograph=False)
    def everything(*tensors: Any) -> List[Any]:
        tf.config.run_functions_eagerly(True)  # inlines those marked for XLA, such as a grouped convolution
        results, traced = layers.trace(model, list(tensors), conversion.tap)
        tf.config.run_functions_eagerly(False)
        taps = {key: tensor for own in traced.values() for key, tensor in own.items()}
        names = {id(tensor): name for name, tensor in [*zip(inputs, tensors), *taps.items()]}
        found[:] = [[name, type(named[name]).__name__, {key: key for key in own}] for name, own in traced.items()]
        outputs[:], tapped[:] = [names[id(result)] for result in results], taps
        return list(taps.values())

    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]
    converted = conversion.from_function(everything, signature)
    for info in converted.graph.input:
        for size in info.type.tensor_type.shape.dim[:1]:
            if size.dim_param:
                size.dim_param = "batch"
    return dict(conversion.save(converted, destination, inputs, tapped, outputs), layers=found)


def _make_exportable(layer: Any) -> None:
    for part in (layer, getattr(layer, "forward_layer", layer), getattr(layer, "backward_layer", layer)):
        if getattr(part, "stateful", False):
            part.stateful = False  # the first call after a reset starts from zeros too
        if hasattr(getattr(part, "cell", None), "implementation"):
            part.cell.implementation = 2  # the same sums in the grouping that tf2onnx recognises as an LSTM
    forms: Dict[str, Callable] = {"BatchNormalization": _batch_normalization, "Embedding": _embedding, "LSTM": _lstm}
    if type(layer).__name__ in forms:
        layer.call = layers.in_place_of(layer.call, functools.partial(forms[type(layer).__name__], layer, layer.call))


def _embedding(layer: Any, _: Callable, inputs: Any) -> Any:
    """As a bare Gather, from which generated inputs learn their range. Keras 3 first wraps negative indices."""
    import tensorflow as tf

    indices = inputs if inputs.dtype.is_integer else tf.cast(inputs, tf.int32)
    return tf.cast(tf.gather(tf.convert_to_tensor(layer.embeddings), indices), layer.compute_dtype)


def _lstm(layer: Any, original: Callable, *args: Any, **kwargs: Any) -> Any:
    """The last output as the final state, which is ONNX's Y_h. An explanation can then tell it from Y_c."""
    if layer.return_sequences or layer.return_state or layers.flattened(kwargs.get("mask")):
        return original(*args, **kwargs)
    with mock.patch.object(layer, "return_state", True):
        return original(*args, **kwargs)[1]


def _batch_normalization(layer: Any, original: Callable, x: Any, *args: Any, **kwargs: Any) -> Any:
    """As one operator. Keras' own form is folded into a Mul and an Add, where no explanation could name the scale."""
    import tensorflow as tf

    rank, axes = len(x.shape), layers.flattened(layer.axis)
    if rank > 4 or [axis % rank for axis in axes] != [rank - 1] or x.dtype != tf.float32 or kwargs.get("training"):
        return original(x, *args, **kwargs)
    mean, variance = tf.convert_to_tensor(layer.moving_mean), tf.convert_to_tensor(layer.moving_variance)
    for _ in range(4 - rank):
        x = tf.expand_dims(x, 1)
    y = tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=layer.gamma if layer.scale else tf.ones_like(mean),
        offset=layer.beta if layer.center else tf.zeros_like(mean),
        mean=mean,
        variance=variance,
        epsilon=layer.epsilon,
        is_training=False,
    )[0]
    return tf.squeeze(y, list(range(1, 5 - rank))) if rank < 4 else y
