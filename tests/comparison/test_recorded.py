"""Recorded outputs as the original. NumPy stands for any other source."""

import numpy as np
import pytest

from tests.comparison.pairs import compared, groups
from tests.models import normal, parse

X, W = normal(24, 16), normal(16, 1, seed=1)
SCORES = parse("g (float[N,16] x) => (float[N,1] y) { p = MatMul(x, w) y = Sigmoid(p) }", w=W)
LABELS = parse("g (float[N,16] x) => (int64[N,1] y) { y = ArgMax<axis=1>(x) }")


def against(folder, model, **recorded):
    np.savez(folder / "recorded.npz", **recorded)
    return compared(f"recorded:{folder / 'recorded.npz'}", model, {"x": X})


def scores(dtype, factor=1.0):
    return 1 / (1 + np.exp(-(X.astype(dtype) @ (W * factor).astype(dtype))))


@pytest.mark.parametrize(("dtype", "factor"), [("f8", 1.001), ("f4", 1.001), ("f2", 1.05)])
def test_a_recording_in_any_float_type_passes_and_shows_a_wrong_weight(tmp_path, dtype, factor):
    result = against(tmp_path, SCORES, y=scores(dtype))
    assert result.verdict == "pass"
    assert result.skipped == ("the second look, since a recording can't be run",)
    assert groups(against(tmp_path, SCORES, y=scores(dtype, factor))) == [["p", "y"]]


def test_an_error_that_the_source_may_owe_to_a_fast_sigmoid_is_a_caution(tmp_path):
    result = against(tmp_path, SCORES, y=scores("f4", 1.0001))
    assert (result.verdict, [caution.kind for caution in result.cautions]) == ("pass", ["imprecise"])


def test_an_axis_of_size_one_may_be_missing_but_the_order_counts(tmp_path):
    assert against(tmp_path, SCORES, y=scores("f8")[:, 0]).verdict == "pass"
    assert against(tmp_path, SCORES, y=scores("f8")[::-1, 0]).verdict == "fail"
    assert against(tmp_path, SCORES, y=scores("f8").reshape(4, 6)).verdict == "fail"


def test_labels_may_have_another_number_type_but_no_other_values(tmp_path):
    labels = X.argmax(1)
    assert against(tmp_path, LABELS, y=labels.astype("f8")).verdict == "pass"
    assert against(tmp_path, LABELS, y=labels.astype("u1")).verdict == "pass"
    assert against(tmp_path, LABELS, y=labels + 0.25).verdict == "fail"


def test_a_recorded_inner_tensor_narrows_the_finding(tmp_path):
    assert groups(against(tmp_path, SCORES, p=X @ (W * 1.01), y=scores("f4", 1.01))) == [["p"]]


def test_an_output_that_was_not_recorded_is_unchecked(tmp_path):
    assert against(tmp_path, SCORES, p=X @ W).verdict == "incomplete"


@pytest.mark.parametrize(("columns", "verdict"), [([0, 1], "pass"), ([1, 0], "fail")])
def test_a_table_stands_for_a_sequence_of_maps(tmp_path, columns, verdict):
    text = """g (float[N,16] x) => (seq(map(int64, float)) y) {
        p = MatMul(x, w) y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 7]>(p) }"""
    model = parse(text, w=normal(16, 2))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert against(tmp_path, model, y=(X.astype("f8") @ normal(16, 2))[:, columns]).verdict == verdict
