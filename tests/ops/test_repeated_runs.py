"""One Interpreter, run again on other inputs. It keeps the sizes that it has worked out."""

import numpy as np
import onnx

import refinterp
from tests.models import make_model, node


def flattening():
    """y is x as [first dimension * factor, the rest]. `factor` is an initializer that a feed may replace."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape, zero", "first"),
        node("Mul", "first, factor", "rows"),
        node("Concat", "rows, rest", "size", axis=0),
        node("Reshape", "x, size", "y"),
    ]
    weights = {"zero": np.int64([0]), "factor": np.int64([1]), "rest": np.int64([-1])}
    model = make_model(nodes, {"x": np.zeros((2, 2, 6), np.float32)}, ["y", "size"], weights)
    model.graph.input.append(onnx.helper.make_tensor_value_info("factor", onnx.TensorProto.INT64, [1]))
    for info in (model.graph.input[0], model.graph.output[0]):
        info.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return refinterp.Interpreter(model)


def test_sizes_follow_each_runs_shapes():
    interpreter = flattening()
    for first in (2, 2, 3, 2):
        assert interpreter.run({"x": np.zeros((first, 2, 6), np.float32)})["y"].shape == (first, 12)


def test_sizes_follow_a_feed_that_is_changed_in_place():
    interpreter, feeds = flattening(), {"x": np.zeros((2, 2, 6), np.float32), "factor": np.int64([1])}
    for factor in (2, 3, 1):
        feeds["factor"][0] = factor
        assert interpreter.run(feeds)["y"].shape == (2 * factor, 12 // factor)


def test_writing_to_an_output_changes_no_later_run():
    interpreter, feeds = flattening(), {"x": np.zeros((2, 2, 6), np.float32)}
    for _ in range(3):
        size = interpreter.run(feeds)["size"]
        assert size.tolist() == [2, -1]
        size[0] = 4
