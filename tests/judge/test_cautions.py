"""What is said beside a verdict: cautions, the share that was judged, and where a fault lies."""

import json

import numpy as np
import onnx
import pytest

import refinterp
from refinterp.report import json_file, junit, terminal
from refinterp.results import Report
from tests.checking.graphs import small_net
from tests.cli.harness import finish, start
from tests.judge.recordings import Encoder, check_node, check_tensors, outcome
from tests.models import make_model, node, normal, single_node
from tests.planted import check_planted

F16, F32 = np.float16, np.float32


def screen(result, **keywords):
    return " ".join(terminal.render(Report((result,), **keywords)).split())


def rms_norm(largest):
    """As in T5, a square overflows float16, and the row that is divided by its root then holds zeros."""
    x = (normal(4, 64) * largest / 4).astype(F16)
    nodes = [
        node("Mul", "x, x", "square"),
        node("ReduceMean", "square, last", "mean"),
        node("Sqrt", "mean", "root"),
        node("Div", "x, root", "y"),
    ]
    return make_model(nodes, {"x": x}, weights={"last": np.int64([-1])}), x


def test_an_overflow_is_told_whether_or_not_the_target_hides_it():
    model, x = rms_norm(2000)
    wide = (x / np.sqrt(np.mean(x.astype(F32) ** 2, -1, keepdims=True))).astype(F16)
    hidden, shown, other = (check_tensors(model, x, {"y": y}) for y in (wide, 0 * wide, wide[::-1]))
    assert [result.verdict for result in (hidden, shown, other)] == ["pass", "pass", "fail"]
    for result in (hidden, shown, refinterp.check(model, inputs=x).results[0]):
        assert (result.cautions[0].kind, result.cautions[0].nodes[0]) == ("overflow", "square")
        assert "In true float16, the outputs are all zeros" in screen(result)
    assert ["hides it" in screen(result) for result in (hidden, shown)] == [True, False]


def test_values_in_range_get_no_caution_and_then_zeros_fail():
    model, x = rms_norm(20)
    assert "overflow" not in outcome(refinterp.check(model, inputs=x).results[0])
    assert check_tensors(model, x, {"y": 0 * x}).verdict == "fail"


def test_outputs_that_are_not_finite_are_counted():
    x = F32([4, -1, 9, 16])
    model = make_model([node("Abs", "x", "a"), node("Sqrt", "x", "root"), node("Add", "a, root", "y")], {"x": x})
    [caution] = refinterp.check(model, inputs=x).cautions
    assert (caution.kind, caution.nodes) == ("overflow", ("root",))
    assert caution.message.startswith("1 of 4 output elements not finite")


def test_a_mask_that_overflows_on_purpose_gets_no_caution():
    feeds = {"x": normal(4, 8, dtype=F16), "mask": np.where(np.arange(8) < 5, 0, np.finfo(F32).min).astype(F32)}
    nodes = [
        node("Cast", "mask", "half", to=onnx.TensorProto.FLOAT16),
        node("Add", "x, half", "a"),
        node("Softmax", "a", "y"),
    ]
    assert "overflow" not in outcome(refinterp.check(make_model(nodes, feeds), inputs=feeds).results[0])


@pytest.mark.parametrize(("label", "expected"), [(1, "pass"), (0, "pass sensitive"), (2, "fail")])
def test_rounding_that_flips_a_label_is_a_caution(label, expected):
    """1 + 2^-24 lies above 1, until float32 rounds it."""
    feeds = {"a": F32([[1, 1, 0]] * 2), "b": F32([[0, 2**-24, 0], [0, 1, 0]])}
    model = make_model([node("Add", "a, b", "sum"), node("ArgMax", "sum", "label", axis=1, keepdims=0)], feeds)
    assert outcome(check_tensors(model, feeds, {"label": np.int64([label, 1])})) == expected


def test_strict_turns_a_caution_into_the_exit_status_alone(tmp_path):
    model, x = rms_norm(2000)
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    command = "check model.onnx --inputs x.npy --json report.json"
    assert [finish(tmp_path, start(tmp_path, command + flag)).returncode for flag in ("", " --strict")] == [0, 1]
    [result] = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (result["verdict"], result["findings"], result["cautions"][0]["kind"]) == ("pass", [], "overflow")
    report = json_file.read(tmp_path / "report.json")
    assert report.exit_status == 1
    assert 'type="overflow"' in junit.render(report)
    with pytest.raises(AssertionError, match="--strict"):
        refinterp.testing.assert_conforms(model, inputs=x, strict=True)
    assert refinterp.check(*small_net()[:1], strict=True).exit_status == 0


def test_a_pass_says_what_it_would_have_seen():
    [result] = refinterp.check(small_net()[0]).results
    assert all(0 < score.sharpness <= result.sharpness for score in result.scores)
    stated = float(screen(result).split("an error of ")[1].split("%")[0]) / 100
    assert result.sharpness <= stated <= 1.1 * result.sharpness
    assert check_node("Not", [np.array([True])], np.array([False])).sharpness is None


def test_a_fault_in_a_long_segment_is_said_to_lie_somewhere_in_it():
    encoder = Encoder(F32, -1e4)
    result = encoder.check(encoder.run(v=lambda v: v * 1.01))
    assert result.findings[0].shows_at == "y"
    assert "1 fault somewhere among 16 of 16 nodes LayerNormalization y" in screen(result)


def test_each_cause_has_its_own_impact_and_the_most_harmful_comes_first():
    x = np.abs(normal(64)) + 1
    nodes = [node("Sqrt", "x", "slight"), node("Neg", "slight", "severe"), node("Abs", "severe", "y")]
    slight = np.sqrt(x) * F32(1.001)
    result = check_tensors(make_model(nodes, {"x": x}), x, {"slight": slight, "severe": -2 * slight, "y": 2 * slight})
    assert [(f.nodes, f.cause, f.impact) for f in result.findings] == [
        (("severe",), 0, "this moves output y by 100% RMS"),
        (("slight",), 1, "this moves output y by 0.1% RMS"),
    ]


def test_one_node_is_not_credited_with_the_impact_of_its_whole_cause():
    x = np.abs(normal(64)) + 1
    model = make_model([node("Abs", "x", "a"), node("Abs", "a", "y")], {"x": x})
    impact = check_planted(model, x, faults={"wrong": ["a", "y"], "factor": 1.1}).findings[0].impact
    assert impact == "this cause, in all its 2 places, moves output y by 21% RMS"


def test_what_is_unchecked_is_given_as_a_share_of_the_flops():
    feeds, weights = {"x": normal(4, 32)}, {"w": normal(32, 96), "v": normal(96, 96)}
    nodes = [node("MatMul", "x, w", "a"), node("CDist", "a, v", "y", domain="com.microsoft")]
    [result] = refinterp.check(
        make_model(nodes, feeds, None, weights, domains={"com.microsoft": 1}), inputs=feeds
    ).results
    assert result.flops_judged == 32 / (32 + 96)
    assert "25% of the FLOPs" in screen(result)


def test_an_unchecked_node_is_not_said_to_move_only_by_rounding():
    feeds = {"x": normal(4, 4)}
    model = make_model([node("Inverse", "x", "y", domain="com.microsoft")], feeds, domains={"com.microsoft": 1})
    [note] = check_planted(model, feeds, faults={"jitters": ["y"]}).notes
    assert "unchecked" in note and "rounding" not in note


def test_a_blunt_result_beside_a_sharp_one_is_a_caution():
    x = normal(4, 64)
    x -= x.mean(1, keepdims=True)
    model, feeds = single_node("LayerNormalization", x, np.ones(64, F32), outputs=2)
    [result] = refinterp.check(model, inputs=feeds).results
    assert result.verdict == "pass" and result.sharpness > 0.1
    assert any("y1, could be over 10% off" in caution.message for caution in result.cautions)


def test_outputs_that_one_node_makes_sensitive_share_a_caution():
    feeds = {"a": 1 + np.abs(normal(64)), "b": normal(64, seed=1) / 100_000}
    nodes = [node("Add", "a, b", "sum"), node("Sub", "sum, a", "rest"), node("Neg", "rest", "y")]
    model = make_model([*nodes, node("Abs", "rest", "z")], feeds, ["y", "z"])
    [caution] = refinterp.check(model, inputs=feeds).cautions
    assert (caution.kind, caution.nodes) == ("sensitive", ("rest",))
    assert "and 1 more output" in caution.message
