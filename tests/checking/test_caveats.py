"""A fault that the target's makers could dispute says why, and a plain bug in the same operator doesn't."""

import io

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import refinterp
from refinterp.checking.api import check_source
from refinterp.checking.settings import Settings
from refinterp.diagnosis import caveats
from refinterp.oracle.context import CONVENTIONS
from scripts import operator_docs
from tests.models import make_model, node, normal, single_node
from tests.planted import check_planted

CONVENTION = "rests on a convention"
BODY = "follows ONNX's own function body"
INFERENCE = "ONNX's own shape inference"
ML = "ai.onnx.ml"


@pytest.fixture
def findings(tmp_path):
    def of_recording(model, feeds, **tensors):
        np.savez(tmp_path / "recording.npz", **tensors)
        report = refinterp.check(model, f"recorded:{tmp_path / 'recording.npz'}", feeds)
        assert report.verdict == "fail"
        return report.findings

    return of_recording


@pytest.fixture
def caveat(findings):
    def of_recording(model, feeds, **tensors):
        [finding] = findings(model, feeds, **tensors)
        return finding.caveat

    return of_recording


def floats(*values):
    return np.array(values, np.float32)


def caveat_on(target, model, feeds):
    [finding] = refinterp.check(model, target, feeds).findings
    assert finding.kind == "wrong"
    return finding.caveat


RAMP = floats([0, 4, 12])
HALF_PIXEL = floats([0, 1, 3, 6, 10, 12])


def doubling(mode="linear", opset=10, op_type="Resize"):
    return single_node(op_type, RAMP, *[None] * (opset > 10), floats(1, 2), mode=mode, opset=opset)


@pytest.mark.parametrize(("op_type", "opset"), [("Resize", 10), ("Upsample", 9)])
def test_other_coordinates_are_a_matter_of_convention_before_opset_11(caveat, op_type, opset):
    assert "where in the input an output element lies" in caveat(*doubling("linear", opset, op_type), y0=HALF_PIXEL)


def test_coordinates_that_the_text_defines_are_not(caveat):
    assert caveat(*doubling(opset=13), y0=floats([0, 2, 4, 8, 12, 12])) == ""


@pytest.mark.parametrize(
    "got",
    [HALF_PIXEL[:, :5], HALF_PIXEL * 2, HALF_PIXEL.astype(np.float64), floats([0, 2.001, 4, 8, 12, 12])],
    ids=["shape", "beyond the input's range", "type", "precision"],
)
def test_what_no_coordinates_give_has_no_caveat(caveat, got):
    assert caveat(*doubling(), y0=got) == ""


def test_a_convention_counts_only_where_it_bears_on_the_result(caveat):
    assert caveat(*doubling("nearest"), y0=floats([0, 4, 4, 12, 12, 12])) == ""
    model, feeds = single_node("Resize", RAMP, floats(1, 1.5), mode="nearest", opset=10)
    assert CONVENTION in caveat(model, feeds, y0=floats([0, 4, 12, 12]))


def test_a_convention_within_a_segment_counts_and_one_before_it_does_not(caveat):
    nodes = [node("Resize", "x, scales", "wide", mode="linear"), node("Neg", "wide", "y")]
    model = make_model(nodes, {"x": RAMP}, weights={"scales": floats(1, 2)}, opset=10)
    assert CONVENTION in caveat(model, RAMP, y=-HALF_PIXEL)
    assert caveat(model, RAMP, wide=floats([0, 2, 4, 8, 12, 12]), y=-HALF_PIXEL) == ""


def test_only_the_padding_of_scan_8_is_a_matter_of_convention(caveat):
    model = onnx.parser.parse_model("""
        <ir_version: 4, opset_import: ["": 8]>
        g (int64[2] n, float[2, 1] start, float[2, 3, 1] x) => (float[2, 1] total, float[2, 3, 1] sums) {
            total, sums = Scan(n, start, x) <num_scan_inputs = 1, body = b (float[1] s, float[1] e)
                => (float[1] t, float[1] u) { t = Add(s, e)  u = Identity(t) }>
        }""")
    feeds = {"n": np.array([3, 1]), "start": floats([0], [0]), "x": floats([1, 2, 3], [4, 5, 6])[..., None]}
    total, repeating = floats([6], [4]), floats([1, 3, 6], [4, 4, 4])[..., None]
    assert "beyond the end of a short sequence" in caveat(model, feeds, total=total, sums=repeating)
    assert caveat(model, feeds, total=total, sums=repeating + 1) == ""
    assert caveat(model, feeds, total=total + 1, sums=repeating) == ""


def test_the_shape_of_a_scan_output_is_a_matter_of_convention_only_after_no_iteration(caveat):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 16]>
        g (int64 n, float[2] x) => (float[?, ?] y) {
            y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[2] e) { d = Identity(c)  e = Neg(x) }>
        }""")
    assert "after no iteration" in caveat(model, {"n": np.array(0), "x": floats(1, 2)}, y=floats())
    assert caveat(model, {"n": np.array(1), "x": floats(1, 2)}, y=floats()) == ""


def test_softmax_zero_is_a_matter_of_convention_only_in_rows_with_a_zero(caveat):
    attributes = {"coefficients": [1.0, 0.0, 0.0, 1.0], "targets": 2, "post_transform": "SOFTMAX_ZERO"}
    model, feeds = single_node("LinearRegressor", floats([0, np.log(3)], [1, 1]), domain=ML, **attributes)
    assert "SOFTMAX_ZERO" in caveat(model, feeds, y0=floats([0.25, 0.75], [0.5, 0.5]))
    assert caveat(model, feeds, y0=floats([0, 1], [0.25, 0.75])) == ""


def test_a_transform_of_the_scores_does_not_excuse_a_label(caveat):
    attributes = {"coefficients": [1.0, 0.0, 0.0, 1.0], "classlabels_ints": [7, 8], "post_transform": "PROBIT"}
    model, feeds = single_node("LinearClassifier", floats([0.5, 0.975]), outputs=2, domain=ML, **attributes)
    assert "PROBIT" in caveat(model, feeds, y0=np.array([8]), y1=floats([0, 1.957]))
    assert caveat(model, feeds, y0=np.array([7]), y1=floats([0, 1.959964])) == ""


@pytest.mark.parametrize(("classes", "is_disputed"), [([1, 1], True), ([0, 1], False)])
def test_trees_that_vote_for_one_of_two_classes(caveat, classes, is_disputed):
    stump = {
        "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "classlabels_int64s": [0, 1],
        "class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": classes, "class_weights": [0.25, 0.75],
    }  # fmt: skip
    model, feeds = single_node("TreeEnsembleClassifier", floats([1]), outputs=2, domain=ML, **stump)
    assert (CONVENTION in caveat(model, feeds, y0=np.array([1]), y1=floats([-0.75, 0.75]))) == is_disputed


@pytest.mark.parametrize(("width", "is_disputed"), [(3, True), (2, False)])
def test_a_feature_of_another_width_than_stated(caveat, width, is_disputed):
    model, feeds = single_node("FeatureVectorizer", floats([1, 2]), domain=ML, inputdimensions=[width])
    assert (CONVENTION in caveat(model, feeds, y0=floats([1, 2, 2, 2]))) == is_disputed


def test_only_transparent_pixels_are_a_matter_of_convention(caveat):
    stream = io.BytesIO()
    Image.fromarray(np.array([[[9, 9, 9, 255], [9, 9, 9, 0]]], np.uint8)).save(stream, "PNG")
    model, feeds = single_node("ImageDecoder", np.frombuffer(stream.getvalue(), np.uint8), opset=20)
    assert "alpha" in caveat(model, feeds, y0=np.array([[[9, 9, 9], [0, 0, 0]]], np.uint8))
    assert caveat(model, feeds, y0=np.zeros((1, 2, 3), np.uint8)) == ""


def test_every_convention_is_listed():
    page = operator_docs.ambiguities_page()
    assert [convention.point for convention in CONVENTIONS if convention.point not in page] == []


LARGE = floats([1000, 1000], [0, 0])


def log_sum_exp(opset):
    return single_node("ReduceLogSumExp", LARGE, np.array([1]), keepdims=0, opset=opset)


def test_onnxruntime_overflows_as_the_function_body_does():
    assert f"{BODY} of ReduceLogSumExp" in caveat_on("onnxruntime", *log_sum_exp(28))


@pytest.mark.parametrize("got", [floats(np.inf, 0.7), floats(1000, np.log(2)), floats(np.nan, np.log(2))])
def test_what_the_function_body_does_not_give_has_no_caveat(caveat, got):
    assert BODY in caveat(*log_sum_exp(28), y0=floats(np.inf, np.log(2)))
    assert caveat(*log_sum_exp(28), y0=got) == ""


def test_the_function_body_is_that_of_the_models_opset(caveat):
    assert caveat(*log_sum_exp(29), y0=floats(np.inf, np.log(2))) == ""


def test_a_function_body_within_a_segment(caveat):
    nodes = [node("Neg", "x", "a"), node("ReduceLogSumExp", "a, axes", "b", keepdims=0), node("Neg", "b", "y")]
    model = make_model(nodes, {"x": LARGE}, weights={"axes": np.array([1])}, opset=28)
    assert BODY in caveat(model, -LARGE, y=-floats(np.inf, np.log(2)))


@pytest.mark.parametrize(("rows", "is_shown"), [(16, True), (1, False)])
def test_one_element_that_is_rounded_as_in_the_body_may_be_chance(caveat, rows, is_shown):
    """The body of ReduceL2 takes the root in float32, whatever the input's type."""
    x = normal(rows, 3, dtype=np.float64)
    roots = np.sqrt(np.square(x).sum(1).astype(np.float32)).astype(np.float64)
    assert (BODY in caveat(*single_node("ReduceL2", x, np.array([1]), keepdims=0), y0=roots)) == is_shown


OFFSET = normal(2, 4, 64) + np.float32(500)


def group_normalization():
    return single_node("GroupNormalization", OFFSET, floats(1, 1, 1, 1), floats(0, 0, 0, 0), num_groups=2, opset=21)


def test_onnxruntime_loses_the_variance_as_a_context_dependent_body_does():
    assert "function body of GroupNormalization" in caveat_on("onnxruntime", *group_normalization())


@pytest.mark.parametrize("bug", [lambda y: y * 1.02, lambda y: y + 0.02, lambda y: y + normal(*y.shape) / 50])
def test_a_bug_that_fits_inside_the_allowance_of_an_unstable_body_has_no_caveat(caveat, bug):
    groups = OFFSET.astype(np.float64).reshape(2, 2, -1)
    right = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    assert caveat(*group_normalization(), y0=bug(right).reshape(OFFSET.shape).astype(np.float32)) == ""


def test_an_unstable_body_does_not_excuse_a_target_that_is_wrong_on_plain_inputs_too():
    [finding] = check_planted(*group_normalization(), faults={"wrong": ["node"]}).findings
    assert finding.caveat == ""


def test_a_bug_in_an_operator_whose_body_is_sound_has_no_caveat():
    model, feeds = single_node("ReduceSumSquare", np.array([1, 2], np.int32))
    assert caveat_on("onnx-reference", model, feeds) == ""


def short_kernel():
    """SAME gives 3 * 3 elements, and the kernel reaches only 7."""
    return single_node("ConvTranspose", normal(1, 1, 3), normal(1, 1, 1), strides=[3], auto_pad="SAME_UPPER")


def test_onnxruntime_gives_the_shape_that_onnx_infers():
    assert INFERENCE in caveat_on("onnxruntime", *short_kernel())


def test_a_shape_that_onnx_does_not_infer_has_no_caveat(caveat):
    assert caveat(*short_kernel(), y0=normal(1, 1, 8)) == ""
    pool = single_node("MaxPool", normal(1, 1, 6), kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    assert caveat_on("onnxruntime", *pool) == ""


def resizes(count):
    nodes = [node("Resize", "x, scales", f"y{i}", mode="linear") for i in range(count)]
    return make_model(nodes, {"x": RAMP}, [f"y{i}" for i in range(count)], {"scales": floats(1, 2)}, opset=10)


def test_a_caveat_does_not_speak_for_a_plain_bug_of_the_same_operator(findings):
    found = findings(resizes(2), RAMP, y0=floats([0, 1, 3, 7, 11, 12]), y1=floats([0, 1, 3, 7, 11, 99]))
    first, second = sorted(found, key=lambda finding: finding.nodes)
    assert (bool(first.caveat), second.caveat) == (True, "")
    assert first.cause != second.cause


def test_only_the_first_nodes_of_a_cause_are_examined(findings, monkeypatch):
    monkeypatch.setattr(caveats, "_MOST_PROBLEMS", 2)
    found = findings(resizes(3), RAMP, y0=HALF_PIXEL, y1=HALF_PIXEL, y2=HALF_PIXEL)
    assert [(bool(finding.caveat), finding.cause) for finding in found] == [(True, 0), (True, 0), (False, 0)]


def test_without_explanations_there_are_no_caveats():
    model, feeds = log_sum_exp(28)
    [result] = check_source(model, ["onnxruntime"], feeds, Settings(explain=False))
    assert [(finding.kind, finding.caveat) for finding in result.findings] == [("wrong", "")]
