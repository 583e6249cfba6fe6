"""Tensors that were recorded elsewhere, here by NumPy in float32."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import refinterp
from tests.checking.graphs import found
from tests.models import make_model, node, normal, single_node

X, W = normal(8, 32), normal(32, 32) / 4
NODES = [node("MatMul", "x, w", "a"), node("Relu", "a", "b"), node("MatMul", "b, w", "c"), node("Tanh", "c", "y")]
MODEL = make_model(NODES, {"x": X}, weights={"w": W})


@pytest.fixture
def check_recording(tmp_path):
    def run(model, inputs, **tensors):
        np.savez(tmp_path / "recording.npz", **tensors)
        return refinterp.check(model, f"recorded:{tmp_path / 'recording.npz'}", inputs).results[0]

    return run


def tensors(fault=1.0):
    b = np.maximum(X @ W, 0)
    c = b @ W * np.float32(fault)
    return {"a": X @ W, "b": b, "c": c, "y": np.tanh(c)}


@pytest.mark.parametrize("names", ["abcy", "by", "y"])
def test_any_part_of_a_right_run_passes(check_recording, names):
    result = check_recording(MODEL, X, **{name: tensors()[name] for name in names})
    assert (result.verdict, result.judged) == ("pass", 4)


@pytest.mark.parametrize(("names", "culprits"), [("abcy", "c"), ("by", "cy"), ("y", "abcy")])
def test_a_fault_is_narrowed_to_the_nodes_between_recorded_tensors(check_recording, names, culprits):
    result = check_recording(MODEL, X, **{name: tensors(1.001)[name] for name in names})
    assert found(result) == [("wrong", *culprits)]


def test_what_was_not_recorded_does_not_pass(check_recording):
    result = check_recording(MODEL, X, b=tensors()["b"])
    assert (result.verdict, result.judged, found(result)) == ("incomplete", 2, [("unchecked", "c", "y")])


def test_inputs_may_be_in_the_recording_but_are_never_made_up(check_recording):
    assert check_recording(MODEL, None, x=X, **tensors()).verdict == "pass"
    with pytest.raises(refinterp.BadInput, match="does not hold the input 'x'"):
        check_recording(MODEL, None, **tensors())


def test_a_recording_of_another_model_is_bad_input(check_recording):
    with pytest.raises(refinterp.BadInput, match="no tensor that the model computes"):
        check_recording(MODEL, X, other=X)


def test_a_model_zoo_folder_has_its_stored_outputs_judged(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    np.savez(tmp_path / "test_data_0.npz", inputs=[X], outputs=[tensors(1.01)["y"]])
    assert [result.verdict for result in refinterp.check(tmp_path).results] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("got", "message"),
    [(np.exp(X).astype(np.float64), "got type float64"), (np.exp(X).ravel(), "got shape [256]")],
)
def test_type_and_shape_are_judged(check_recording, got, message):
    [finding] = check_recording(*single_node("Exp", X), y0=got).findings
    assert finding.message.startswith(message)


@pytest.mark.parametrize(
    ("op_type", "inputs", "got", "verdict"),
    [
        ("Sqrt", [[-1, 4]], [np.nan, 2], "pass"),
        ("Sqrt", [[-1, 4]], [0, 2], "fail"),
        ("Sqrt", [[1, 4]], [np.nan, 2], "fail"),
        ("Div", [[1, 4], [0, 2]], [np.inf, 2], "pass"),
        ("Div", [[1, 4], [0, 2]], [3e38, 2], "fail"),
        ("Div", [[1, 4], [0, 2]], [-np.inf, 2], "fail"),
        ("Mul", [[1e30, 4], [1e30, 2]], [np.inf, 8], "pass"),
        ("Mul", [[1e-20, 4], [1e-20, 2]], [0, 8], "pass"),  # a flushed result
        ("Mul", [[1e-40, 4], [1e30, 2]], [0, 8], "pass"),  # a flushed input
        ("Mul", [[1e-30, 4], [1, 2]], [0, 8], "fail"),
        ("Relu", [[1, 4]], [1 + 2**-23, 4], "fail"),
    ],
)
def test_special_values(check_recording, op_type, inputs, got, verdict):
    assert check_recording(*single_node(op_type, *np.float32(inputs)), y0=np.float32(got)).verdict == verdict


def test_integers_are_compared_exactly_beyond_float64(check_recording):
    x = np.int64([2**62 + 1, 5])
    assert check_recording(*single_node("Neg", x), y0=-x).verdict == "pass"
    assert check_recording(*single_node("Neg", x), y0=-x + [1, 0]).verdict == "fail"


@pytest.mark.parametrize(
    ("step", "verdict"),
    [([0, 0, 0], "pass"), ([1, 0, 0], "pass"), ([2, 0, 0], "fail"), ([0, 1, 0], "fail"), ([0, 0, -1], "fail")],
)
def test_a_discrete_result_may_move_only_where_rounding_could_move_it(check_recording, step, verdict):
    """The products are 6.99999988, which float32 may round to 7, then 3.5, then exactly 6."""
    feeds = {"a": np.float32([0.7, 0.35, 2]), "b": np.float32([10, 10, 3])}
    model = make_model([node("Mul", "a, b", "product"), node("Floor", "product", "y")], feeds)
    assert check_recording(model, feeds, y=np.float32([6, 3, 6]) + np.float32(step)).verdict == verdict


def test_a_skipped_cast_is_extra_precision_unless_it_changes_an_overflow_or_an_integer(check_recording):
    def verdict(x, to):
        nodes = [node("Cast", "x", "half", to=onnx.TensorProto.FLOAT16), node("Cast", "half", "y", to=to)]
        skipped = x.astype(onnx.helper.tensor_dtype_to_np_dtype(to))
        return check_recording(make_model(nodes, {"x": x}), x, y=skipped).verdict

    assert verdict(np.float32([0.1, 2049]), onnx.TensorProto.FLOAT) == "pass"
    assert verdict(np.float32([0.1, 1e6]), onnx.TensorProto.FLOAT) == "fail"
    assert verdict(np.float32([1, 2049]), onnx.TensorProto.INT32) == "fail"


STANDARDIZED = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)


def bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "got", "explanation"),
    [
        ("MatMul", [X, W], {}, np.zeros_like(X), "output all zeros"),
        ("MatMul", [X, W], {}, X @ W.T, "behaves as if B were transposed"),
        ("MatMul", [X, W], {}, X @ W * np.float32(1.25), "behaves as if its result were multiplied by 1.25"),
        ("MatMul", [X, W], {}, np.minimum(X @ W, 2), "behaves as if its result saturated at 2"),
        ("MatMul", [X, W], {}, bfloat16(X) @ bfloat16(W), "behaves as if computed in bfloat16"),
        ("Exp", [X], {}, bfloat16(np.exp(X)), "behaves as if computed in bfloat16"),
        ("Gemm", [X, W, W[0]], {}, X @ W, "behaves as if beta=0"),
        ("Sub", [X, X[::-1]], {}, X[::-1] - X, "behaves as if its inputs were swapped"),
        ("LeakyRelu", [X], {}, np.where(X > 0, X, X * np.float32(0.25)), "behaves as if alpha=0.25"),
        ("LayerNormalization", [X, W[0]], {}, STANDARDIZED, "behaves as if Scale were 1"),
        ("Round", [np.float32([0.5, 1.2, 2.5])], {}, np.float32([1, 1, 3]), "differs only where values tie"),
        ("MatMul", [X, W], {}, normal(8, 32, seed=5), ""),
    ],
)  # fmt: skip
def test_explanations_are_those_that_reproduce_the_output(
    check_recording, op_type, inputs, attributes, got, explanation
):
    [finding] = check_recording(*single_node(op_type, *inputs, **attributes), y0=got).findings
    assert finding.explanation == explanation


def test_one_output_in_place_of_another(check_recording):
    model, feeds = single_node("LSTM", normal(3, 1, 2), normal(1, 16, 2), normal(1, 16, 4), hidden_size=4, outputs=3)
    import onnxruntime

    y, _, cell = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    [finding] = check_recording(model, feeds, y0=y, y1=cell, y2=cell).findings
    assert finding.explanation == "behaves as if it gave Y_c in place of Y_h"


def test_float16_that_was_kept_wider_than_it_was_recorded_passes(check_recording):
    x = X.astype(np.float16)
    wide = np.exp(x.astype(np.float32))
    weights = {"near": (wide * 0.99).astype(np.float16)}
    model = make_model([node("Exp", "x", "a"), node("Sub", "a, near", "y")], {"x": x}, weights=weights)
    y = (wide - weights["near"]).astype(np.float16)
    assert check_recording(model, x, a=wide.astype(np.float16), y=y).verdict == "pass"
    assert found(check_recording(model, x, a=wide.astype(np.float16), y=2 * y)) == [("wrong", "y")]


def test_flat_regions_of_both_signs_may_drift_in_a_plain_sum(check_recording):
    x = np.repeat(np.float32([0.7, -0.69]), 2048).reshape(1, 1, 64, 64)
    total = np.float32(0)
    for term in x.flat:
        total += term
    mean = np.full((1, 1, 1, 1), total / np.float32(x.size))
    assert check_recording(*single_node("GlobalAveragePool", x), y0=mean).verdict == "pass"
    assert check_recording(*single_node("GlobalAveragePool", x), y0=mean * np.float32(1.05)).verdict == "fail"


def test_an_output_that_is_an_input_must_come_back_unchanged(check_recording):
    model = make_model([node("Neg", "x", "y")], {"x": X}, outputs=["y", "x"])
    assert found(check_recording(model, X, y=-X, x=X + 1)) == [("wrong", "x")]


def test_the_other_reading_of_an_open_point_passes_with_a_note(check_recording):
    """The last window hangs over the end: it may divide by one element, or by the kernel's two."""
    attributes = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    model, feeds = single_node("AveragePool", np.float32([[[1, 3, 8]]]), **attributes)
    results = [check_recording(model, feeds, y0=np.float32([[[2, last]]])) for last in (8, 4, 6)]
    assert [(result.verdict, len(result.notes)) for result in results] == [("pass", 0), ("pass", 1), ("fail", 0)]


def test_constants_may_be_folded_together(check_recording):
    x, mean, scale = 100 + normal(256), np.float32(100.1), np.float32(0.37)
    nodes = [node("Sub", "x, mean", "centred"), node("Mul", "centred, scale", "y")]
    model = make_model(nodes, {"x": x}, weights={"mean": mean, "scale": scale})
    folded = x * scale - mean * scale
    assert check_recording(model, x, y=folded).verdict == "pass"
    assert check_recording(model, x, y=folded * np.float32(1.001)).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_skipped_cast_may_keep_what_float16_would_lose_to_underflow(check_recording, factor, verdict):
    x = np.float32([2e-8, -1.6e-7, 3.3e-6, 0.1])
    casts = [node("Cast", "x", "a", to=onnx.TensorProto.FLOAT16), node("Cast", "a", "y", to=onnx.TensorProto.FLOAT)]
    assert check_recording(make_model(casts, {"x": x}), {"x": x}, y=x * np.float32(factor)).verdict == verdict


@pytest.mark.parametrize(
    ("y", "verdict"), [([np.nan, -4, np.nan], "pass"), ([-2, -4, np.nan], "pass"), ([-2, -3, np.nan], "fail")]
)
def test_a_maximum_that_a_nan_leaves_open_stays_open_further_on(check_recording, y, verdict):
    feeds = {"a": np.float32([np.nan, 4, 1]), "b": np.float32([2, 3, 0]), "c": np.float32([-1, -1, np.nan])}
    model = make_model([node("Max", "a, b", "larger"), node("Mul", "larger, c", "y")], feeds)
    assert check_recording(model, feeds, y=np.float32(y)).verdict == verdict


@pytest.mark.parametrize(("y", "verdict"), [(np.nan, "pass"), (0, "fail")])
def test_a_nan_that_is_certain_must_stay_one(check_recording, y, verdict):
    feeds = {"x": np.float32([-2, 3])}
    model = make_model([node("Mul", "x, x", "a"), node("Mul", "a, x", "b"), node("Sqrt", "b", "y")], feeds)
    assert check_recording(model, feeds, y=np.float32([y, 27**0.5])).verdict == verdict


@pytest.mark.parametrize(("fault", "expected"), [(1.0, []), (1.001, [("wrong", "c")])])
def test_raw_dumps_of_intermediates_take_their_types_and_shapes_from_the_model(tmp_path, fault, expected):
    for name, tensor in ({"x": X} | tensors(fault)).items():
        tensor.tofile(tmp_path / f"{name}.raw")
    [result] = refinterp.check(MODEL, f"recorded:{tmp_path}").results
    assert (found(result), result.judged) == (expected, 4)
