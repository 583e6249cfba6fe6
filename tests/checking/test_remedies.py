"""The pass at fault and its remedy, on real bugs of onnxruntime's optimiser. Plain onnxruntime confirms each remedy."""

import json
import platform
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import refinterp
from refinterp.report import html, json_file, junit, terminal
from refinterp.targets.switches import Switches
from tests.checking.graphs import small_net
from tests.models import normal, parse
from tests.planted import check_planted

TRANSPOSE = 'disabled_optimizers=["MatmulTransposeFusion"]'
WHOLE = "verified on these nodes and on the whole model."
PAIRS = """
    q1 = QuantizeLinear(x, coarse, zero) d1 = DequantizeLinear(q1, coarse, zero)
    q2 = QuantizeLinear(d1, fine, zero) requantised = DequantizeLinear(q2, fine, zero)
"""
GRIDS = {"coarse": np.float32(1), "fine": np.float32(0.125), "zero": np.uint8(128)}
X, V = normal(4, 4), normal(4)


def transposed_product():
    body = "a = Tanh(x) t = Transpose(a) product = MatMul(t, v) y = Sin(product)"
    return parse(f"g (float[4,4] x, float[4] v) => (float[4] y) {{ {body} }}"), {"x": X, "v": V}


def two_pairs():
    return parse(f"g (float[4,4] x) => (float[4,4] y) {{ {PAIRS} y = Neg(requantised) }}", **GRIDS)


def plain(model, feeds, remedy=None, runs=1):
    """The first output of the last run, with the remedy pasted into the call."""
    key, _, value = (remedy or "disabled_optimizers=[]").partition("=")
    session = ort.InferenceSession(model.SerializeToString(), **{key: json.loads(value)})
    return [session.run(None, feeds) for _ in range(runs)][-1][0]


def assert_cures(finding, model, feeds, expected, runs=1):
    assert not np.allclose(plain(model, feeds, runs=runs), expected, atol=1e-4)
    np.testing.assert_allclose(plain(model, feeds, finding.remedy, runs), expected, atol=1e-4)


def as_option(remedy):
    return dict([remedy.split("=")])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    model, feeds = transposed_product()
    return refinterp.check(model, inputs=feeds, repro=tmp_path_factory.mktemp("repro"))


def test_a_transformer_is_named_and_turning_it_off_cures_the_model(report):
    [finding] = report.findings
    assert (finding.kind, finding.passes, finding.remedy) == ("optimizer", ("MatmulTransposeFusion",), TRANSPOSE)
    assert finding.advice.startswith(WHOLE)
    assert_cures(finding, *transposed_product(), np.sin(np.tanh(X).T @ V))


@pytest.mark.parametrize("value", ['["MatmulTransposeFusion"]', "ConstantFolding,MatmulTransposeFusion"])
def test_a_check_with_the_remedy_passes(value):
    model, feeds = transposed_product()
    [result] = refinterp.check(model, inputs=feeds, options={"disabled_optimizers": value}).results
    assert (result.verdict, result.settings["disabled_optimizers"]) == ("pass", value)
    assert not any("no pass" in note for note in result.notes)


def test_every_report_shows_it(report):
    assert f"remedy: {TRANSPOSE}" in terminal.render(report)
    assert f"remedy: {TRANSPOSE}" in junit.render(report)
    assert "the pass at fault: MatmulTransposeFusion" in html.render(report)
    assert json.loads(json_file.render(report))["results"][0]["findings"][0]["remedy"] == TRANSPOSE
    assert f"    {TRANSPOSE}\n" in (Path(report.findings[0].reproducer) / "report.md").read_text()


def test_an_old_report_has_no_remedies():
    old = json_file.read(Path(__file__).parents[1] / "report" / "format1.json")
    assert {(finding.remedy, finding.passes, finding.advice) for finding in old.findings} == {(None, (), "")}


def test_a_remedy_keeps_the_passes_that_are_off_and_a_misspelt_one_gets_a_note():
    model, feeds = transposed_product()
    [result] = refinterp.check(model, inputs=feeds, options={"disabled_optimizers": "GeluFusoin"}).results
    [finding] = result.findings
    assert finding.remedy == 'disabled_optimizers=["GeluFusoin", "MatmulTransposeFusion"]'
    assert finding.passes == ("MatmulTransposeFusion",)
    assert "GeluFusoin is no pass that onnxruntime is known to turn off" in result.notes


def test_a_list_that_holds_no_names_is_bad_input():
    with pytest.raises(refinterp.BadInput, match="names of passes"):
        refinterp.check(transposed_product()[0], options={"disabled_optimizers": "A;B"})


def test_the_whole_model_can_need_more_than_the_shrunk_nodes():
    """The last five nodes show one faulty fusion. With the first two, another takes its place."""
    body = """
        mean = ReduceMean<axes=[-1], keepdims=0>(x) centred = Sub(x, mean) square = Pow(centred, two)
        variance = ReduceMean<axes=[-1], keepdims=0>(square) padded = Add(variance, epsilon) root = Sqrt(padded)
        unit = Div(centred, root) scaled = Mul(unit, v) y = Add(scaled, v)
    """
    weights = {"two": np.float32(2), "epsilon": np.float32(1e-5), "v": V}
    model = parse(f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}", 17, **weights)
    [finding] = refinterp.check(model, inputs={"x": X}).findings
    assert "mean" not in finding.nodes
    assert finding.passes == ("LayerNormFusionL1", "SimplifiedLayerNormFusion")
    centred = X - X.mean(-1)
    assert_cures(finding, model, {"x": X}, centred / np.sqrt((centred**2).mean(-1) + 1e-5) * V + V)


def test_a_rule_that_refuses_the_model_is_blamed_and_not_the_folding_that_leads_to_it():
    body = "low = Neg(one) relu = Relu(x) y = Clip(relu, low, one)"
    model, feeds = parse(f"g (double[4] x) => (double[4] y) {{ {body} }}", one=1.0), {"x": np.float64([-2, 0.5, 1, 3])}
    [finding] = refinterp.check(model, inputs=feeds).findings
    assert (finding.kind, finding.passes) == ("optimizer", ("FuseReluClip",))
    with pytest.raises(Exception, match="Clip"):
        plain(model, feeds)
    assert plain(model, feeds, finding.remedy).tolist() == [0, 0.5, 1, 1]


def test_a_fault_that_shows_from_the_second_run_on_has_a_remedy():
    body = "y, mean_out, variance_out = BatchNormalization<training_mode=1>(x, scale, bias, mean, variance)"
    ones, zeros = np.ones(4, np.float32), np.zeros(4, np.float32)
    model = parse(f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}", scale=ones, bias=zeros, mean=zeros, variance=ones)
    [finding] = refinterp.check(model, inputs={"x": X}).findings
    assert (finding.kind, finding.passes) == ("nondeterministic", ("ConstantSharing",))
    assert_cures(finding, model, {"x": X}, (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5), runs=3)


def test_a_fault_that_only_other_inputs_show_is_cured_on_those():
    [finding] = refinterp.check(two_pairs(), inputs={"x": np.zeros((4, 4), np.float32)}, search=12).findings
    assert finding.trigger and finding.advice.startswith(WHOLE)
    assert_cures(finding, two_pairs(), {"x": X}, -np.round(X))


def test_a_fault_inside_a_branch_is_cured_in_the_model_around_it():
    branches = """
        then_branch = a () => (float[4] product) { t = Transpose(x) product = MatMul(t, v) },
        else_branch = b () => (float[4] other) { other = Neg(v) }
    """
    model = parse(f"g (bool c, float[4,4] x, float[4] v) => (float[4] y) {{ y = If<{branches}>(c) }}")
    feeds = {"c": np.array(True), "x": X, "v": V}
    findings = refinterp.check(model, inputs=feeds).findings
    assert {finding.remedy for finding in findings} == {TRANSPOSE}
    assert_cures(findings[0], model, feeds, X.T @ V)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
def test_a_pass_that_kills_the_process_is_named():
    """The least int32 over -1 stands in a branch that is not taken, so only folding it divides."""
    branches = """
        then_branch = a () => (int32[2] sum) { quotient = Div(least, minus) sum = Add(x, quotient) },
        else_branch = b () => (int32[2] negated) { negated = Neg(x) }
    """
    weights = {"least": np.int32(-(2**31)), "minus": np.int32(-1)}
    model = parse(f"g (bool c, int32[2] x) => (int32[2] y) {{ y = If<{branches}>(c) }}", **weights)
    feeds = {"c": np.array(False), "x": np.int32([1, 2])}
    report = refinterp.check(model, inputs=feeds)
    outer, inner = report.findings
    assert (outer.kind, outer.nodes, outer.passes) == ("crashed", ("y",), ("ConstantFolding",))
    assert plain(model, feeds, outer.remedy).tolist() == [-1, -2]
    assert (inner.kind, inner.nodes, inner.remedy) == ("crashed", ("y/then_branch/quotient",), None)
    assert "2 nodes crashed" in terminal.render(report)


def test_two_faults_get_a_remedy_each_and_a_joint_one():
    body = f"{PAIRS} a = Tanh(requantised) t = Transpose(a) y = MatMul(t, v)"
    model, feeds = parse(f"g (float[4,4] x, float[4] v) => (float[4] y) {{ {body} }}", **GRIDS), {"x": X, "v": V}
    [result] = refinterp.check(model, inputs=feeds).results
    assert {f.remedy for f in result.findings} == {TRANSPOSE, 'disabled_optimizers=["DoubleQDQPairsRemover"]'}
    assert all("without the nodes of other findings" in finding.advice for finding in result.findings)
    [joint] = [note.partition(": ")[2] for note in result.notes if note.startswith("one remedy serves 2 faults")]
    np.testing.assert_allclose(plain(model, feeds, joint), np.tanh(np.round(X)).T @ V, atol=1e-5)


def test_a_wrong_node_elsewhere_does_not_stand_in_the_way():
    """A float64 Shrink is computed in float32, whatever is set."""
    body = "t = Transpose(x) product = MatMul(t, v) wide = Cast<to=11>(product) y = Shrink<bias=0.1, lambd=0.1>(wide)"
    model = parse(f"g (float[4,4] x, float[4] v) => (double[4] y) {{ {body} }}")
    findings = refinterp.check(model, inputs={"x": X, "v": V}).findings
    assert {finding.kind: finding.remedy for finding in findings} == {"optimizer": TRANSPOSE, "wrong": None}


@pytest.mark.parametrize(
    ("case", "remedy", "at_fault"),
    [
        ((two_pairs(), {"x": X}), "session.disable_double_qdq_remover=1", "DoubleQDQPairsRemover"),
        (transposed_product(), "optimization=basic", "MatmulTransposeFusion"),
    ],
    ids=["entry", "level"],
)
def test_with_no_pass_to_turn_off_comes_an_entry_and_then_a_level(case, remedy, at_fault, monkeypatch):
    """As for a pass whose name is not known."""
    known = Switches.passes.fget
    monkeypatch.setattr(Switches, "passes", property(lambda self: [name for name in known(self) if name != at_fault]))
    model, feeds = case
    [finding] = refinterp.check(model, inputs=feeds).findings
    assert (finding.remedy, finding.passes) == (remedy, (at_fault,))
    assert refinterp.check(model, inputs=feeds, options=as_option(remedy)).verdict == "pass"


def test_a_target_without_switches_makes_no_claim():
    [finding] = check_planted(*small_net(), faults={"fused": ["conv2"]}).findings
    assert (finding.kind, finding.remedy, finding.advice) == ("optimizer", None, "")


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.16.3", "1.20.1"])
def test_old_releases_with_and_without_a_log_of_passes(release):
    target, feeds = f"onnxruntime@{release}", {"x": X}
    [finding] = refinterp.check(two_pairs(), target, feeds).findings
    assert finding.remedy == 'disabled_optimizers=["DoubleQDQPairsRemover"]'
    assert refinterp.check(two_pairs(), target, feeds, options=as_option(finding.remedy)).verdict == "pass"
