"""Loading a model in Keras 2.2 although the backend refuses some of its layers. Loading calls every layer there."""

import contextlib
from typing import Any
from unittest import mock

from . import layers


def load(keras: Any, path: str) -> Any:
    """A refused layer gives placeholders while the model loads. The model can't run, but its other layers can."""
    original = keras.layers.Layer.__call__

    def tolerant(layer: Any, inputs: Any, **kwargs: Any) -> Any:
        try:
            return original(layer, inputs, **kwargs)
        except Exception:
            shapes = layer.compute_output_shape(layers.mapped(keras.backend.int_shape, inputs))

            def placeholders(*args: Any, **kwargs: Any) -> Any:
                made = [
                    keras.backend.placeholder(shape) for shape in (shapes if isinstance(shapes, list) else [shapes])
                ]
                return made if made[1:] else made[0]

            patches.enter_context(mock.patch.object(layer, "call", placeholders))
            return original(layer, inputs, **kwargs)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(keras.layers.Layer, "__call__", tolerant))
        # On MXNet a new model checks here that its outputs depend on all its inputs. Predicting does this again.
        patches.enter_context(mock.patch.object(keras.Model, "_create_predict_module", create=True))
        return layers.load(keras, path, False)
