"""A Keras file as ONNX, with a tensor for each layer's output."""

import functools
import os
from importlib import metadata
from typing import Any, Callable, Dict, List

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
        results, traced = layers.trace(model, list(tensors), conversion.tap)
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
    for part in (layer, getattr(layer, "forward_layer", None), getattr(layer, "backward_layer", None)):
        if getattr(part, "stateful", False):
            part.stateful = False  # the first call after a reset starts from zeros too
        if hasattr(getattr(part, "cell", None), "implementation"):
            part.cell.implementation = 2  # the same sums in the grouping that tf2onnx recognises as LSTM or GRU
    if type(layer).__name__ == "BatchNormalization":
        layer.call = functools.wraps(layer.call)(functools.partial(_batch_normalization, layer, layer.call))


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
