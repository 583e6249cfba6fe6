"""The parts of the onnx.backend API that ONNX's suite doesn't call."""

import numpy as np
import pytest

from refinterp import BadInput, backend
from tests.models import make_model, node, normal, single_node


def test_outputs_have_their_declared_types_and_names():
    feeds = {"x": np.array([3], np.float16)}
    outputs = backend.run_model(make_model([node("Reciprocal", "x", "1/x")], feeds), feeds)
    assert outputs["1/x"] is outputs[0]
    np.testing.assert_array_equal(outputs[0], np.array([1 / 3], np.float16), strict=True)


def test_changing_an_output_does_not_change_the_model():
    prepared = backend.prepare(make_model([node("Identity", "w", "y")], {}, weights={"w": [1, 2]}))
    prepared.run([])[0][:] = 0
    assert prepared.run([])[0].tolist() == [1, 2]


def test_precision_reaches_the_interpreter():
    feeds = {"x": np.float32(1), "big": np.float32(2**30)}
    model = make_model([node("Add", "x, big", "sum"), node("Sub", "sum, big", "y")], feeds)
    assert [backend.run_model(model, feeds, precision=mode)[0] for mode in ("float64", "declared")] == [1, 0]


@pytest.mark.parametrize(("options", "expected"), [({}, 1 / 2), ({"opset_version": 11}, 1 / 4)])
def test_run_node_follows_the_opset(options, expected):
    [y] = backend.run_node(node("Softmax", "x", "y", axis=1), [np.zeros((1, 2, 2), np.float32)], **options)
    assert (y.dtype, y.max()) == (np.float32, expected)


def test_run_node_takes_absent_inputs_sequences_and_other_domains():
    assert backend.run_node(node("Clip", "x, , top", "y"), [np.array([-5, 5]), np.array(1)])[0].tolist() == [-5, 1]
    assert backend.run_node(node("SequenceLength", "s", "n"), [[normal(1), normal(2)]])[0] == 2
    assert backend.run_node(node("Binarizer", "x", "y", domain="ai.onnx.ml"), [np.array([-5, 5])])[0].tolist() == [0, 1]


def test_run_node_counts_its_inputs():
    with pytest.raises(BadInput, match="2 named inputs, but got 1"):
        backend.run_node(node("Add", "a, b", "y"), [normal(1)])


def test_compatibility():
    known, _ = single_node("Relu", normal(1))
    unknown, _ = single_node("Mystery", normal(1), domain="com.example")
    assert backend.is_compatible(known)
    assert not backend.is_compatible(unknown)
    assert not backend.is_compatible(known, "TPU")
