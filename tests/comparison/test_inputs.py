"""Pairing inputs and outputs, many input sets, the second look and the search."""

import numpy as np
import pytest

import refinterp
from refinterp.testing import assert_equivalent
from tests.comparison.pairs import compared, groups
from tests.models import normal, parse

F32 = np.float32
SUB = parse("g (float[3,4] a, float[3,4] b) => (float[3,4] y) { y = Sub(a, b) }")


def test_inputs_are_paired_by_name_before_order():
    assert compared(SUB, parse("g (float[3,4] b, float[3,4] a) => (float[3,4] y) { y = Sub(a, b) }")).verdict == "pass"


@pytest.mark.parametrize(("operands", "verdict"), [("p, q", "pass"), ("q, p", "fail")])
def test_renamed_inputs_are_paired_in_order_and_may_be_given_by_either_name(operands, verdict):
    converted = parse(f"g (float[3,4] p, float[3,4] q) => (float[3,4] z) {{ z = Sub({operands}) }}")
    result = compared(SUB, converted, {"a": normal(3, 4), "q": normal(3, 4, seed=1)})
    assert result.verdict == verdict
    assert "inputs were paired in order: a with p, b with q" in result.notes


def test_outputs_that_changed_places_are_a_fault():
    text = "g (float[8] x) => (float[8] y, float[8] z) {{ {} = Sin(x) {} = Cos(x) }}"
    assert groups(compared(parse(text.format("y", "z")), parse(text.format("z", "y")))) == [["y"], ["z"]]


@pytest.mark.parametrize(
    ("converted", "words"),
    [
        ("g (float[3,4] a) => (float[3,4] y) { y = Neg(a) }", "inputs can't be paired: the original has 2"),
        ("g (float[4,3] a, float[4,3] b) => (float[4,3] y) { y = Sub(a, b) }", r"takes 'a' as float32\[3, 4\]"),
        ("g (int32[3,4] a, int32[3,4] b) => (int32[3,4] y) { y = Sub(a, b) }", "takes 'a' as int32"),
        (
            "g (float[3,4] a, float[3,4] b) => (float[3,4] y, float[3,4] z) { y = Sub(a, b) z = Neg(y) }",
            "outputs can't be paired",
        ),
    ],
)
def test_models_that_cant_be_paired_get_a_clear_error(converted, words):
    with pytest.raises(refinterp.BadInput, match=words):
        refinterp.compare(SUB, parse(converted))


@pytest.mark.parametrize(
    "body",
    [
        "d = Sub(a, b) y = Transpose(d)",
        "d = Sub(a, b) y = Flatten<axis=0>(d)",
        "d = Sub(a, b) y = Cast<to=6>(d)",
    ],
)
def test_an_output_of_another_shape_or_kind_is_a_fault(body):
    element = "int32" if "Cast" in body else "float"
    converted = parse(f"g (float[3,4] a, float[3,4] b) => ({element}[M,N] y) {{ {body} }}")
    assert groups(compared(SUB, converted)) == [["y"]]


def test_an_output_that_was_folded_to_a_constant_is_a_fault():
    feeds = {"a": normal(3, 4), "b": normal(3, 4, seed=1)}
    converted = parse("g (float[3,4] a, float[3,4] b) => (float[3,4] y) { y = Identity(k) }", k=feeds["a"] - feeds["b"])
    [finding] = compared(SUB, converted, feeds).findings
    assert (finding.kind, finding.input_sets) == ("conversion", ("the second look",))


def test_an_operator_that_the_oracle_lacks_is_no_pass():
    unknown = parse("g (float[3,4] a, float[3,4] b) => (float[3,4] y) { y = com.example.Minus(a, b) }")
    unknown.opset_import.add(domain="com.example", version=1)
    for result in compared(SUB, unknown), compared(unknown, SUB):
        assert (result.verdict, [finding.kind for finding in result.findings]) == ("incomplete", ["unchecked"])


def test_every_input_set_is_compared_and_a_finding_names_its_set(tmp_path):
    for name, x in {"low": normal(8), "high": normal(8) + 10}.items():
        np.savez(tmp_path / f"{name}.npz", x=x)
    original = parse("g (float[8] x) => (float[8] y) { y = Relu(x) }")
    converted = parse("g (float[8] x) => (float[8] y) { y = Clip(x, low, high) }", low=F32(0), high=F32(6))
    [finding] = compared(original, converted, tmp_path).findings
    assert [name.rpartition("/")[2] for name in finding.input_sets] == ["high.npz"]
    assert compared(original, converted, tmp_path / "low.npz").verdict == "pass"


def test_the_second_look_finds_a_size_that_was_baked_in():
    head = "g (float[2,N] x) => (float[2,1] y)"
    original = parse(f"{head} {{ y = ReduceMean(x, axis) }}", axis=np.array([1]))
    converted = parse(f"{head} {{ s = ReduceSum(x, axis) y = Div(s, n) }}", axis=np.array([1]), n=F32(5))
    assert compared(original, converted, {"x": normal(2, 5)}, search=12).verdict == "fail"
    assert compared(original, converted).verdict == "fail"


BRANCHING = """g (float[16] x) => (float[16] y) {
    top = ReduceMax<keepdims=0>(x) is_large = Greater(top, limit)
    y = If(is_large) <
        then_branch = t () => (float[16] large) { large = Neg(x) },
        else_branch = e () => (float[16] small) { small = Tanh(x) }>
}"""


def test_the_search_finds_a_branch_that_was_baked_in():
    original, converted = parse(BRANCHING, limit=F32(20)), parse("g (float[16] x) => (float[16] y) { y = Tanh(x) }")
    assert compared(original, converted).verdict == "pass"
    [finding] = compared(original, converted, search=20).findings
    assert (finding.kind, finding.nodes) == ("conversion", ("y",))
    assert finding.trigger


def test_a_body_that_no_input_reached_is_a_caution():
    result = compared(parse(BRANCHING, limit=F32(20)), parse(BRANCHING, limit=F32(20)))
    assert [(caution.kind, caution.nodes) for caution in result.cautions] == [("unreached", ("y/then_branch/",))]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.001, "fail")])
def test_values_that_overflow_in_a_search_are_no_fault_and_hide_none(factor, verdict):
    """The converted model clips, and then scales, only what is large."""
    head = "g (float[16] x) => (float[16] y)"
    original = parse(f"{head} {{ a = Max(x, twenty) e = Exp(a) y = Mul(e, e) }}", twenty=F32(20))
    converted = parse(
        f"{head} {{ low = Less(x, twenty) s = Mul(x, k) a = Where(low, twenty, s) d = Add(a, a) y = Exp(d) }}",
        twenty=F32(20),
        k=F32(factor),
    )
    assert compared(original, converted, search=20).verdict == verdict


def test_the_assertion_shows_the_report():
    assert assert_equivalent(SUB, SUB).verdict == "pass"
    swapped = parse("g (float[3,4] a, float[3,4] b) => (float[3,4] y) { y = Sub(b, a) }")
    with pytest.raises(AssertionError, match="conversion: Sub y"):
        assert_equivalent(SUB, swapped)
    with pytest.raises(AssertionError, match="unreached"):
        assert_equivalent(parse(BRANCHING, limit=F32(20)), parse(BRANCHING, limit=F32(20)), strict=True)
