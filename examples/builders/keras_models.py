"""Models that Keras 2 and Keras 3 both build from the same code."""

from typing import Any

import keras
import numpy as np
from keras import layers


def mobilenet() -> keras.Model:
    return keras.applications.MobileNet(input_shape=(32, 32, 3), alpha=0.25, classes=10, weights=None)


def lstm() -> keras.Model:
    series = keras.Input((5, 3), name="series")
    return keras.Model(series, layers.Dense(2, name="dense")(layers.LSTM(4, name="lstm")(series)))


def siamese() -> keras.Model:
    """A nested model that is called twice, and a layer with two outputs."""
    features = keras.Input((6,), name="features")
    embedded = layers.Dropout(0.5, name="dropout")(layers.Dense(8, activation="tanh", name="embed")(features))
    tower = keras.Model(features, layers.BatchNormalization(name="norm")(embedded), name="tower")
    left, right = keras.Input((6,), name="left"), keras.Input((6,), name="right")
    pair = layers.Reshape((2, 8), name="pair")(layers.Concatenate(name="join")([tower(left), tower(right)]))
    sequence, state = layers.SimpleRNN(3, return_sequences=True, return_state=True, name="rnn")(pair)
    return keras.Model([left, right], [sequence, layers.Dense(1, name="score")(state)])


def seeded(name: str) -> keras.Model:
    """Keras starts every gamma at 1 and every bias at 0, which would hide a backend that ignores them."""
    model, generator = globals()[name](), np.random.RandomState(0)

    def draw(weight: Any) -> np.ndarray:
        shape = tuple(int(size) for size in weight.shape)
        if "gamma" in weight.name or "variance" in weight.name:
            return generator.uniform(0.5, 1.5, shape)
        return generator.normal(0, 0.1 if len(shape) == 1 else np.prod(shape[:-1]) ** -0.5, shape)

    model.set_weights([draw(weight) for layer in model.layers for weight in layer.weights])
    return model
