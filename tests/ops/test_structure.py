"""Constants, shapes, slices and selections, at the versions and edges that ONNX's own tests leave out."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import refinterp
from refinterp import backend
from refinterp.errors import InvalidNode, LimitExceeded
from tests.models import evaluate, make_model, node, normal, single_node
from tests.ops.statuses import verdicts

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WORDS = np.array([["b", "a"], ["", "c"], ["b", "a"]], object)


def f32(*values):
    return [np.float32(value) for value in values]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "expected"),
    [
        ("Reshape", [X], {"opset": 1, "shape": [0, -1, 1]}, [[[0], [1], [2]], [[3], [4], [5]]]),
        ("Concat", [X, X[:, :1]], {"opset": 1}, [[0, 1, 2, 0], [3, 4, 5, 3]]),
        ("Tile", [X[:, :2], *f32(2, 1)], {"opset": 1}, [[0, 1, 0, 1], [3, 4, 3, 4]]),
        ("Slice", [X], {"opset": 1, "starts": [-2], "ends": [99], "axes": [1]}, [[1, 2], [4, 5]]),
        ("Slice", [X[0], [-9], [-9], [0], [-1]], {}, [0]),
        ("Squeeze", [X[None, :1]], {"opset": 1, "axes": [1]}, [[0, 1, 2]]),
        ("Unsqueeze", [X[0]], {"opset": 11, "axes": [-1, 0]}, [[[0], [1], [2]]]),
        ("Flatten", [X], {"axis": 2}, [[0], [1], [2], [3], [4], [5]]),
        ("OneHot", [[-1, 1], 2, f32(5, 7)], {"opset": 9}, [[5, 5], [5, 7]]),
        ("OneHot", [f32(-1.5, 0.9, 2), 2, f32(5, 7)], {"opset": 11}, [[5, 7], [7, 5], [5, 5]]),
        ("NonZero", [np.float32(3)], {}, np.empty((0, 1))),
        ("NonZero", [WORDS[1]], {}, [[1]]),
        ("Trilu", [WORDS], {}, [["b", "a"], ["", "c"], ["", ""]]),
        ("Unique", [WORDS], {"axis": 0}, [["", "c"], ["b", "a"]]),
        ("Range", [2**62, 2**62 + 3, 2], {}, [2**62, 2**62 + 2]),
        ("Range", [np.int16(-30000), np.int16(30000), np.int16(25000)], {}, [-30000, -5000, 20000]),
        ("Gather", [WORDS[0], 1], {}, "a"),
        ("Constant", [], {"value_strings": ["é", ""]}, ["é", ""]),
        ("ConstantOfShape", [np.empty(0, np.int64)], {}, 0),
    ],
)
def test_result(op_type, inputs, options, expected):
    result = evaluate(op_type, *inputs, **options)
    assert (result.shape, result.tolist()) == (np.shape(expected), np.asarray(expected).tolist())


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Reshape", [X, [-2, 3]], {}),
        ("Reshape", [X, [6, 1, 0]], {}),
        ("Flatten", [X], {"axis": 3}),
        ("Squeeze", [X, [0]], {}),
        ("Unsqueeze", [X, [1, 1]], {}),
        ("Transpose", [X], {"perm": [-1, 0]}),
        ("Tile", [X, [2]], {}),
        ("Concat", [X, X.astype(np.int32)], {"axis": 0}),
        ("Split", [X], {"opset": 13, "axis": 1, "outputs": 2}),
        ("Split", [X, [1, 1]], {"axis": 1, "outputs": 2}),
        ("Slice", [X, [0], [1], [0], [0]], {}),
        ("Range", [0, 5, 0], {}),
        ("DepthToSpace", [normal(1, 6, 2, 2)], {"blocksize": 2}),
        ("ReverseSequence", [X, [3, 1, 1]], {}),
        ("Constant", [], {"value_int": 1, "value_float": 1.0}),
    ],
)
def test_invalid_node_is_named(op_type, inputs, options):
    with pytest.raises(InvalidNode, match=f"{op_type} node 'node'"):
        evaluate(op_type, *inputs, **options)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("ConstantOfShape", [[2**20, 2**20]]),
        ("Expand", [X[:1, :1], [2**20, 2**20]]),
        ("Tile", [X, [2**20, 2**20]]),
        ("Range", [0, 2**40, 1]),
        ("SplitToSequence", [np.empty((2**40, 0), np.float32)]),
        ("OneHot", [[0], 2**40, f32(0, 1)]),
    ],
)
def test_huge_result_is_refused(op_type, inputs):
    with pytest.raises(LimitExceeded):
        evaluate(op_type, *inputs)


def test_split_lengths_in_opset_1_come_from_either_place():
    for parts in (
        evaluate("Split", X[0], f32(1, 2), opset=1, outputs=2),
        evaluate("Split", X[0], split=[1, 2], opset=1, outputs=2),
    ):
        assert [part.tolist() for part in parts] == [[0], [1, 2]]


@given(st.integers(0, 5), st.integers(-8, 8), st.integers(-8, 8), st.integers(-3, 3).filter(bool))
def test_slice_clamps_as_the_spec_says(size, start, end, step):
    first, last = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        first, last = min(max(first, 0), size), min(max(last, 0), size)
    else:
        first, last = min(max(first, 0), size - 1), min(max(last, -1), size - 1)
    assert evaluate("Slice", np.arange(size), [start], [end], [0], [step]).tolist() == list(range(first, last, step))


@given(st.integers(0, 99), st.sampled_from([None, 0, 1, -1]), st.booleans())
def test_unique_agrees_with_onnxruntime(seed, axis, ordered):
    x = np.random.default_rng(seed).integers(-1, 1, (4, 2, 3)).astype(np.float32)
    assert verdicts(*single_node("Unique", x, outputs=4, axis=axis, sorted=int(ordered))) == {"right"}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_stored_weights_mix_with_computed_values(dtype):
    weight = np.array([1, 2], dtype)
    nodes = [
        node("Cast", "x", "c", to=helper.np_dtype_to_tensor_dtype(weight.dtype)),
        node("Concat", "w, c", "y", axis=0),
    ]
    feeds = {"x": np.array([4], np.float32)}
    [y] = backend.run_model(make_model(nodes, feeds, weights={"w": weight}, opset=21), feeds)
    assert (y.dtype, y.tolist()) == (dtype, [1, 2, 4])


def test_scatter_into_a_weight_keeps_float64():
    feeds = {"x": np.array([3], np.float32)}
    nodes = [node("Reciprocal", "x", "third"), node("ScatterElements", "w, i, third", "y")]
    model = make_model(nodes, feeds, weights={"w": X[0], "i": [1]})
    assert refinterp.Interpreter(model).run(feeds)["y"].tolist() == [0, 1 / 3, 2]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constant_and_initializer(indices):
    values = numpy_helper.from_array(np.array([7, 9], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model = make_model([node("Constant", "", "c", sparse_value=sparse), node("Add", "c, w", "y")], {})
    model.graph.sparse_initializer.append(sparse)
    assert_array_equal(refinterp.Interpreter(model).run({})["y"], [[0, 14, 0], [0, 0, 18]])


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0, 1000, 0.1), (5, -3, -0.37), (-40, 40, 0.01), (0, 2.1, 0.3)])
def test_range_by_repeated_addition_passes(bounds):
    assert verdicts(*single_node("Range", *f32(*bounds))) == {"right"}


@pytest.mark.parametrize(("stop", "delta"), [(100_000, 1), (100, 0.37)])
def test_range_a_little_off_is_wrong(stop, delta):
    model, feeds = single_node("Range", *f32(0, stop, delta))
    assert verdicts(model, feeds, {"y0": np.arange(0, stop, delta, np.float32) * np.float32(1.001)}) == {"wrong"}


def test_both_readings_of_an_empty_squeeze_pass():
    model, feeds = single_node("Squeeze", X[None], np.empty(0, np.int64))
    assert [verdicts(model, feeds, {"y0": y}) for y in (X, X[None], X.ravel())] == [{"right"}, {"right"}, {"wrong"}]
