"""Writes the models that only tests need. It runs in Keras 3's environment."""

import os
import sys

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers

os.chdir(sys.argv[1])
keras.utils.set_random_seed(0)

planted = layers.Lambda(lambda x: __import__("planted").double(x), output_shape=(4,), name="double")
inner = keras.Sequential([keras.Input((4,)), planted], name="inner")
keras.Sequential(
    [keras.Input((3,), name="x"), layers.Dense(4, name="first"), inner, layers.Dense(2, name="last")]
).save("planted.keras")

words, image = keras.Input((6,), dtype="int32", name="words"), keras.Input((6, 6, 4), name="image")
text = layers.GRU(3, name="masked")(layers.Embedding(3, 4, mask_zero=True, name="embedding")(words))
head = keras.Sequential([layers.Dense(2, activation="gelu", name="twin")], name="head")
picture = layers.Conv2D(4, 3, groups=2, name="twin")(layers.Resizing(9, 9, "nearest", name="resize")(image))
outputs = {"text": head(text), "picture": keras.ops.abs(picture)}
keras.Model({"words": words, "image": image}, outputs).save("mixed.keras")

keras.Sequential([keras.Input((4, 3)), layers.LSTM(3), layers.Dense(2)]).export("exported_lstm")

x = tf_keras.Input((1,), dtype=tf.string)
tf_keras.Model(x, tf_keras.layers.TimeDistributed(tf_keras.layers.Lambda(lambda x: x, name="inside"))(x[:, None])).save(
    "wrapped_lambda.h5"
)
tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(3,))]).save_weights("weights.h5")
tf_keras.Sequential([tf_keras.layers.LayerNormalization(input_shape=(3,), name="norm")]).save("recent.h5")


def save(name, body):
    module = tf.Module()
    module.weight = tf.Variable(np.float32(2))
    module.serve = tf.function(lambda x: body(x) * module.weight, input_signature=[tf.TensorSpec((3,), name="x")])
    tf.saved_model.save(module, name, module.serve)


def after(operation, x):
    with tf.control_dependencies([operation]):
        return tf.identity(x)


save("writes_file", lambda x: after(tf.io.write_file(os.path.abspath("written.txt"), "text"), x))
checkpoint = {"prefix": os.path.abspath("written"), "tensor_names": ["x"], "shape_and_slices": [""]}
save("writes_checkpoint", lambda x: after(tf.raw_ops.SaveV2(**checkpoint, tensors=[x]), x))
save("lgamma", lambda x: tf.math.lgamma(tf.abs(x) + 1))

with tf.Graph().as_default() as graph:
    tf.compat.v1.py_func(abs, [tf.compat.v1.placeholder(tf.float32, (3,))], tf.float32)
tf.io.write_graph(graph, ".", "py_func.pb", as_text=False)

with tf.Graph().as_default() as graph:
    tf.nn.relu(tf.compat.v1.placeholder(tf.float32, name="x") * 3, name="y")
tf.io.write_graph(graph, ".", "unshaped.pb", as_text=False)
