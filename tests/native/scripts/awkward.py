"""Writes the models that only tests need. It runs in Keras 3's environment."""

import os
import sys

import guarded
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


def planted_layer(name, shape=(16,), **factors):
    return layers.Lambda(
        lambda x, **factors: __import__("planted").double_unless(x, **factors), shape, arguments=factors, name=name
    )


x, tokens = keras.Input((16,), name="x"), keras.Input((5,), dtype="int32", name="tokens")
exported_wrongly = planted_layer("exporter", exporter=2.002)(layers.Dense(16, name="before")(x))
ends = [
    planted_layer("compiled", jax="compiled")(exported_wrongly),
    planted_layer("jax", jax=2.002)(x),
    planted_layer("tensorflow", tensorflow=2.002)(x),
    planted_layer("float32", tensorflow="lossy", jax="lossy")(x),
    planted_layer("exporter_and_jax", exporter=3.0, jax=2.002)(x),
    planted_layer("exporter_and_float32", exporter=3.0, tensorflow="lossy", jax="lossy")(x),
]
embedded = layers.Embedding(3, 4, mask_zero=True, name="embedding")(tokens)
masked = planted_layer("masked", (5, 4), exporter=2.002)(embedded)
masked_jax = planted_layer("masked_jax", (5, 4), jax=2.002)(embedded)
keras.Model([x, tokens], [layers.Add(name="after")(ends), masked, masked_jax]).save("blame.keras")

words, image = keras.Input((6,), dtype="int32", name="words"), keras.Input((6, 6, 4), name="image")
text = layers.GRU(3, name="masked")(layers.Embedding(3, 4, mask_zero=True, name="embedding")(words))
head = keras.Sequential([layers.Dense(2, activation="gelu", name="twin")], name="head")
standard = layers.Normalization(mean=[1, 2, 3, 4], variance=[2, 3, 4, 5], name="standard")(image)
picture = layers.Conv2D(4, 3, groups=2, name="twin")(layers.Resizing(9, 9, "nearest", name="resize")(standard))
outputs = {"text": head(text), "picture": keras.ops.abs(picture)}
keras.Model({"words": words, "image": image}, outputs).save("mixed.keras")

keras.Sequential([keras.Input((4, 3)), layers.LSTM(3), layers.Dense(2)]).export("exported_lstm")

tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(3,))]).save_weights("weights.h5")
tf_keras.Sequential([tf_keras.layers.LayerNormalization(input_shape=(3,), name="norm")]).save("recent.h5")

module = tf.Module()
module.weight = tf.Variable(np.float32(2))
module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 1], [1.0, 2.0]), -1.0)
module.serve = tf.function(
    lambda x: (tf.math.lgamma(tf.abs(x) + 1) + module.table.lookup(tf.cast(x, tf.int32))) * module.weight,
    input_signature=[tf.TensorSpec((3,), name="x")],
)
tf.saved_model.save(module, "lgamma_and_table", module.serve)

module = tf.Module()
module.serve = tf.function(lambda x: {"y": x // 3}, input_signature=[tf.TensorSpec((4,), tf.int32, name="x")])
tf.saved_model.save(module, "floor_division", module.serve)

with tf.Graph().as_default() as graph:
    whole = tf.cast(tf.compat.v1.placeholder(tf.float32, name="x"), tf.int32, name="whole")
    real = tf.cast(tf.raw_ops.FloorDiv(x=whole, y=3, name="divide"), tf.float32, name="real")
    tf.tanh(tf.debugging.check_numerics(tf.math.log(real, name="log"), "negative", name="check"), name="last")
tf.io.write_graph(graph, ".", "faulty.pb", as_text=False)

guarded.write(sys.argv[1])
