"""Writes each NAME.keras with Keras 3, and a small image classifier as a SavedModel or a frozen .pb."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from keras_models import seeded
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


class Classifier(tf.Module):
    def __init__(self) -> None:
        generator, shapes = np.random.default_rng(0), [(3, 3, 3, 8), (8,), (8, 10)]
        self.kernel, self.bias, self.dense = (tf.Variable(generator.normal(0, 0.3, s), dtype="float32") for s in shapes)

    @tf.function(input_signature=[tf.TensorSpec((None, 16, 16, 3), name="image")])
    def __call__(self, image: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(image, self.kernel, 2, "SAME"), self.bias))
        scores = tf.nn.softmax(tf.reduce_mean(tf.nn.max_pool2d(features, 2, 2, "VALID"), (1, 2)) @ self.dense)
        return {"scores": scores, "label": tf.argmax(scores, 1)}


for path in map(Path, sys.argv[1:]):
    if path.suffix == ".keras":
        seeded(path.stem).save(path)
    elif path.suffix == ".pb":
        model = Classifier()
        frozen = convert_variables_to_constants_v2(model.__call__.get_concrete_function())
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    else:
        tf.saved_model.save(Classifier(), str(path))
