"""Honest rewrites pass, and bugs that are barely larger do not."""

import numpy as np
import pytest

import refinterp
from tests.judge.backend import TARGET
from tests.judge.recordings import check_tensors, outcome
from tests.models import make_model, node, normal

F32 = np.float32


@pytest.mark.parametrize(("sixth", "verdict"), [(1 / 6, "pass"), (0.1666666, "fail")])
def test_a_scalar_factor_may_be_rounded_anew_but_not_lose_digits(sixth, verdict):
    """A kernel for hard sigmoid has its own sixth, where the graph has the float32 that is nearest."""
    x = normal(64, 64)
    nodes = [node("Add", "x, three", "a"), node("Clip", "a, zero, six", "b"), node("Mul", "b, sixth", "y")]
    weights = {"three": F32(3), "zero": F32(0), "six": F32(6), "sixth": F32(1 / 6)}
    y = (np.clip(x + F32(3), 0, 6).astype(float) * sixth).astype(F32)
    assert check_tensors(make_model(nodes, {"x": x}, weights=weights), {"x": x}, {"y": y}).verdict == verdict


@pytest.mark.parametrize(
    ("scale", "offset", "verdict"),
    [
        (0.0937, 0, "pass"),
        (0.0937, 1e-4, "pass imprecise"),
        (0.0937, 1e-3, "fail"),
        (0.125, 0, "pass"),
        (0.125, 2e-6, "fail"),
    ],
)
def test_a_zero_point_may_be_subtracted_after_the_product_but_hides_no_offset(scale, offset, verdict):
    """A fused multiply-add leaves the rounding of zero_point * scale where 0 belongs. A power of two leaves none."""
    codes, scale = np.resize(np.arange(-30, -10, dtype=np.int8), 64), F32(scale)
    nodes = [node("DequantizeLinear", "codes, scale, zero", "a"), node("Abs", "a", "y")]
    model = make_model(nodes, {"codes": codes}, weights={"scale": scale, "zero": np.int8(-20)})
    y = np.abs(codes * float(scale) + float(F32(20) * scale) + offset * float(scale)).astype(F32)
    assert outcome(check_tensors(model, {"codes": codes}, {"y": y})) == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass waived"), (1.0001, "fail")])
def test_a_fused_kernel_may_pass_an_output_by_but_hides_no_factor(factor, verdict):
    """As shipped, `y` comes from `x` in one step, without the error of `a` that the subtraction magnifies."""
    x = normal(8, 16)
    nodes = [node("Exp", "x", "a"), node("Sub", "a, near", "y")]
    model = make_model(nodes, {"x": x}, ["a", "y"], {"near": np.exp(x) * F32(0.99)})
    report = refinterp.check(model, "backend:tests.judge.fused_exp", {"x": x}, options={"factor": factor})
    assert outcome(report.results[0]) == verdict


@pytest.mark.parametrize(("bug", "verdict"), [("", "pass"), ("stale", "fail"), ("factor", "fail")])
def test_a_kernel_may_reach_back_past_copies_but_hides_no_bug(bug, verdict):
    """`b` works the product out again, in another order."""
    x, w = normal(8, 2048), normal(2048, 16)
    weights = {"w": w, "near": x @ w * F32(0.9)}
    copies = [node("Identity", "a", "a1"), node("Identity", "a1", "a2"), node("Identity", "a2", "a3")]
    model = make_model([node("MatMul", "x, w", "a"), *copies, node("Sub", "a3, near", "b")], {"x": x}, None, weights)
    options = {"habit": "recompute", "bug": bug}
    assert refinterp.check(model, TARGET, {"x": x}, options=options, repeat=0).verdict == verdict
