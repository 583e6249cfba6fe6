"""Each waiver is listed by node, and a real bug behind it still fails."""

from functools import partial

import numpy as np
import pytest

import refinterp
from refinterp.judge.judgement import Waiver
from tests.judge.backend import TARGET
from tests.judge.recordings import check_node, check_tensors
from tests.models import make_model, node, normal

F16, F32 = np.float16, np.float32


def on_backend(nodes, feeds, weights, habit, bug="", outputs=None):
    model = make_model(nodes, feeds, outputs, weights)
    return refinterp.check(model, TARGET, feeds, options={"habit": habit, "bug": bug}, repeat=0).results[0]


def nearly_cancelled(dtype, terms):
    x, w = normal(8, terms, dtype=dtype), normal(terms, 16, dtype=dtype)
    nodes = [node("MatMul", "x, w", "a"), node("Sub", "a, near", "b"), node("Neg", "b", "y")]
    return nodes, {"x": x}, {"w": w, "near": (x.astype(F32) @ w.astype(F32) * 0.9).astype(dtype)}


def wider():
    run = partial(on_backend, *nearly_cancelled(F16, 8), "wide")
    return run(), [run("stale"), run("factor")]


def fused():
    run = partial(on_backend, *nearly_cancelled(F32, 2048), "recompute")
    return run(), [run("stale"), run("factor")]


def exposed_wrongly():
    def run(reader, bug=""):
        nodes = [node("Exp", "x", "a"), node("Mul", "a, a", "b"), node(reader, "b", "y")]
        return on_backend(nodes, {"x": normal(4, 4)}, {}, "garbles", bug)

    # Abs is right either way, and so shows nothing.
    return run("Neg"), [run("Neg", "stale"), run("Abs"), run("Shape", "factor")]


def slice_bounds():
    nodes = [node("Identity", "end", "b"), node("Slice", "x, start, b", "y")]
    run = partial(
        on_backend, nodes, {"x": normal(300), "end": np.int64([2**63 - 1])}, {"start": np.int64([1])}, "int32"
    )
    return run(), [run("int8"), run(outputs=["y", "b"])]


def wrong_only_when_cut():
    """The input of Round is exposed to judge the optimised model, which its users never do."""
    nodes = [node("Exp", "x", "first"), node("Mul", "first, x", "a"), node("Round", "a", "b"), node("Exp", "b", "y")]
    run = partial(on_backend, nodes, {"x": normal(8, 8) / 2}, {}, "cut")
    return run(), [run("fused")]


def flushed():
    inputs = [F32([1e-40, 4, 2e-38]), F32([1e30, 2, 1e30])]
    honest, *bugs = (check_node("Mul", inputs, F32(y)) for y in ([0, 8, 2e-8], [0, 8, 0], [0, 8.01, 2e-8]))
    return honest, bugs


def out_of_range():
    """The second square is beyond float16, so its quotient is 0 in that type, and 1/300 in a wider one."""
    x = F16([2, 300, 8])
    model = make_model([node("Mul", "x, x", "a"), node("Div", "x, a", "b")], {"x": x})
    honest, *bugs = (
        check_tensors(model, x, {"b": F16(y)}) for y in ([0.5, 0, 0.125], [0.5, 0, 0], [0.5, 0.002, 0.125])
    )
    return honest, bugs


CASES = {
    Waiver.WIDER: wider,
    Waiver.FUSED: fused,
    Waiver.EXPOSED_WRONGLY: exposed_wrongly,
    Waiver.SLICE_BOUNDS: slice_bounds,
    Waiver.WRONG_ONLY_WHEN_CUT: wrong_only_when_cut,
    Waiver.FLUSHED: flushed,
    Waiver.OUT_OF_RANGE: out_of_range,
}


@pytest.mark.parametrize("waiver", Waiver, ids=lambda waiver: waiver.name)
def test_a_waiver_is_listed_and_hides_no_bug(waiver):
    honest, bugs = CASES[waiver]()
    assert honest.verdict == "pass"
    [caution] = [caution for caution in honest.cautions if caution.message == waiver.value]
    assert caution.kind == "waived" and {"b", "node"}.intersection(caution.nodes)
    assert [result.verdict for result in bugs] == ["fail"] * len(bugs)


@pytest.mark.parametrize("bug", ["", "epsilon", "unbiased", "stale", "factor"])
def test_a_kernel_for_a_whole_pattern_may_round_in_its_own_way_but_hides_no_bug(bug):
    """The mean is 20 deviations from zero, so two honest normalisations differ by far more than one Add may."""
    nodes = [
        node("ReduceMean", "x, last", "mean"),
        node("Sub", "x, mean", "centred"),
        node("Mul", "centred, centred", "squares"),
        node("ReduceMean", "squares, last", "variance"),
        node("Add", "variance, epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred, deviation", "normal"),
        node("Mul", "normal, scale", "scaled"),
        node("Add", "scaled, bias", "y"),
    ]
    weights = {"last": np.int64([-1]), "epsilon": F32(1e-5), "scale": normal(64, seed=1), "bias": normal(64, seed=2)}
    model = make_model(nodes, {"x": normal(8, 64)}, None, weights)
    target, feeds = "backend:tests.judge.fusing", {"x": normal(8, 64) + 20}
    [result] = refinterp.check(model, target, feeds, options={"bug": bug}, repeat=0).results
    assert [finding.nodes for finding in result.findings if finding.kind == "wrong"] == [("y",)] * bool(bug)
    assert result.verdict == ("fail" if bug else "pass")
    assert [caution.nodes for caution in result.cautions if caution.message == Waiver.FUSED.value] == [("y",)] * (
        not bug
    )


@pytest.mark.parametrize("before", ["Neg", "Add"])
def test_extra_precision_excuses_no_wrong_tie(before):
    """Nothing is rounded in -x. Something is in x + 1e-4, but the node then errs by itself too."""
    x = F16([0.5, 1.5, 2.5, -2.5, 1.25])
    nodes = [node(before, "x, tiny" if before == "Add" else "x", "a"), node("Round", "a", "b")]
    result = on_backend(nodes, {"x": x}, {"tiny": F16(1e-4)}, "", "ties")
    assert [(finding.kind, finding.nodes) for finding in result.findings] == [("wrong", ("b",))]


def test_nor_does_it_in_a_recording():
    x = F32([0.5, 1.5, 2.5, -2.5, 1.25])
    model = make_model([node("Neg", "x", "a"), node("Round", "a", "b")], {"x": x})
    assert check_tensors(model, x, {"a": -x, "b": np.floor(0.5 - x)}).verdict == "fail"


def test_what_follows_a_hidden_overflow_is_judged_from_before_it():
    x = F16([2, 300, 8, 1000])
    model = make_model([node("Mul", "x, x", "a"), node("Sqrt", "a", "b")], {"x": x})
    squares = F16([4, np.inf, 64, np.inf])
    assert check_tensors(model, x, {"a": squares, "b": x}).verdict == "pass"
    assert check_tensors(model, x, {"a": squares, "b": F16([2, 300, 8, 900])}).verdict == "fail"


@pytest.mark.parametrize("bug", ["", "stale", "factor", "offset"])
def test_a_zero_may_have_underflowed_on_its_way_out_but_hides_no_bug(bug):
    """1e-4 squared is zero in float16. A target that keeps float32 scales it back up to 5e-5."""
    x = np.abs(normal(8, 16, dtype=F16))
    x[:2] = 1e-4
    nodes = [node("Mul", "x, x", "a"), node("Mul", "a, large", "b")]
    result = on_backend(nodes, {"x": x}, {"large": F16(5000)}, "wide", bug)
    assert [finding.nodes for finding in result.findings if finding.kind == "wrong"] == [("b",)] * bool(bug)
    assert result.verdict == ("fail" if bug else "pass")
