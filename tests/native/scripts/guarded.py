"""Writes files that must be refused, and ordinary ones that must not. They name no file outside the folder."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import keras
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

v1 = tf.compat.v1


def write(folder: str) -> None:
    marker, words = Path(folder, "marker"), Path(folder, "words.txt")
    words.write_text("one\ntwo\n")
    ordinary_keras()
    refused_keras(str(marker), str(words))
    saved_models(str(marker), str(words))
    graphs(str(marker), str(words))
    marker.unlink(missing_ok=True)  # building a Keras model calls its layers


def ordinary_keras() -> None:
    for library, name in ((keras, "text.keras"), (tf_keras, "text_2.keras")):
        layers = library.layers
        head = library.Sequential([library.Input((4,)), layers.Dense(2, "softmax", kernel_regularizer="l2")])
        head.compile("adam", library.losses.CategoricalCrossentropy(), metrics=["accuracy", library.metrics.AUC()])
        x = library.Input((1,), dtype="string")
        y = layers.Embedding(4, 4)(layers.TextVectorization(vocabulary=["one", "two"], output_sequence_length=3)(x))
        y = layers.MultiHeadAttention(1, 2)(y, y)[:, ::-1] * 2
        model = library.Model(x, head(layers.Bidirectional(layers.GRU(2))(y)))
        model.compile("sgd", lambda truth, guess: guess - truth)
        model.save(name)
    x = tf_keras.Input((4,))
    y = tf.nn.gelu(tf.reduce_mean(x[:, None, 1:] * 2 + 1, axis=1)) + tf.random.uniform(tf.shape(x[:, :1]))
    tf_keras.Model(x, tf.concat([tf.cast(y > 0, "float32"), y], -1)).save("arithmetic.h5")


def refused_keras(marker: str, words: str) -> None:
    layers, text = tf_keras.layers, tf_keras.Input((1,), dtype=tf.string, name="text")
    inside = layers.Lambda(lambda x: (open(marker, "w").close(), x)[1], name="inside")
    tf_keras.Model(text, layers.TimeDistributed(inside)(text[:, None])).save("wrapped_lambda.h5")
    tf_keras.Model(text, layers.StringLookup(vocabulary=words, name="lookup")(text)).save("vocabulary.h5")
    column = tf.feature_column.categorical_column_with_vocabulary_file("text", words)
    features = layers.DenseFeatures([tf.feature_column.indicator_column(column)], name="features")
    tf_keras.Model(text, features({"text": text})).save("vocabulary_file.h5")

    flat, ragged = tf_keras.Input(()), tf_keras.Input((None,), ragged=True)
    tf_keras.Model(flat, tf.RaggedTensor.from_uniform_row_length(flat, 1)).save("class_method.h5")
    tf_keras.Model(ragged, ragged.to_tensor()).save("instance_method.h5")
    tf_keras.Model(ragged, ragged.values).save("instance_property.h5")
    classes = tf_keras.Input((1,), dtype=tf.int64)
    sampled = tf.random.fixed_unigram_candidate_sampler(classes, 1, 1, False, 2, vocab_file=words)
    tf_keras.Model(classes, sampled[0]).save("sampler.h5")

    plain = tf_keras.Sequential([layers.Dense(2, input_shape=(3,))])
    plain.save("linked.h5")
    plain.save("plain.h5")
    with h5py.File("linked.h5", "a") as file:
        file["outside"] = h5py.ExternalLink("plain.h5", "model_weights")
    tf_keras.Model(text, inside(text)).save("lambda.keras")
    Path("twofold.keras").write_bytes(Path("plain.h5").read_bytes() + Path("lambda.keras").read_bytes())
    plain.save("npz.keras")
    with zipfile.ZipFile("npz.keras", "a") as archive:
        archive.writestr("model.weights.npz", "")


def saved_models(marker: str, words: str) -> None:
    def save(name: str, effect: Callable) -> None:
        module = tf.Module()
        module.weight, module.generator = tf.Variable(2.0), tf.random.Generator.from_seed(0)
        module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

        @tf.function(input_signature=[tf.TensorSpec((3,), name="x")], autograph=False)
        def serve(x: tf.Tensor) -> tf.Tensor:
            effect(module, x)
            return x * module.weight

        tf.saved_model.save(module, name, serve)

    save("writes_file", lambda _, x: tf.io.write_file(marker, "text"))
    checkpoint = {"prefix": marker, "tensor_names": ["x"], "shape_and_slices": [""]}
    save("writes_checkpoint", lambda _, x: tf.raw_ops.SaveV2(**checkpoint, tensors=[x]))
    save(
        "stateful",
        lambda module, x: module.table.insert(
            tf.cast(x, tf.int64), tf.debugging.check_numerics(module.generator.normal([3]) + tf.random.uniform([3]), "")
        ),
    )

    for name in ("version_1", "reads_checkpoint"):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, (3,))
            y = x * v1.get_variable("weight", initializer=2.0)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, name, {"x": x}, {"y": y})
    path = Path("reads_checkpoint/saved_model.pb")
    saved = SavedModel.FromString(path.read_bytes())
    graph = saved.meta_graphs[0].graph_def
    constant = graph.node.add(name="elsewhere", op="Const")
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(words))
    constant.attr["dtype"].type = tf.string.as_datatype_enum
    next(node for node in graph.node if node.op == "RestoreV2").input[0] = "elsewhere"
    path.write_bytes(saved.SerializeToString())


def graphs(marker: str, words: str) -> None:
    from tensorflow.compiler.tf2xla.python import xla

    message = {"message_type": "Message", "field_names": [], "descriptor_source": words}
    operations = {
        "PyFunc": lambda x: v1.py_func(lambda _: os.mkdir(marker), [x], []),
        "GenerateVocabRemapping": lambda _: tf.raw_ops.GenerateVocabRemapping(
            new_vocab_file=words, old_vocab_file=words, new_vocab_offset=0, num_new_vocab=2
        ),
        "DecodeProtoV2": lambda x: tf.raw_ops.DecodeProtoV2(bytes=tf.as_string(x), output_types=[], **message),
        "EncodeProto": lambda x: tf.raw_ops.EncodeProto(
            sizes=[[1]], values=[x[None]], **dict(message, field_names=["a"])
        ),
        "XlaCustomCall": lambda x: xla.custom_call([x], "name", "", tf.float32, [3]),
        "PrintV2": lambda x: tf.print(x, output_stream="file://" + marker),
    }
    for name, operation in operations.items():
        with tf.Graph().as_default() as graph:
            operation(v1.placeholder(tf.float32, (3,)))
        tf.io.write_graph(graph, ".", name + ".pb", as_text=False)
