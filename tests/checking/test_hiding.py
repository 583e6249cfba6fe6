"""What a target refuses only because we exposed it is no finding, and hides no fault."""

import pytest

import refinterp
from tests.checking.graphs import found
from tests.models import parse
from tests.planted import check_planted


def model():
    return parse("""g (float[2, 8] x) => (float[2, 8] y) {
        squashed = Tanh (x)  shape = Shape (x)  same = Reshape (squashed, shape)
        grown = Exp (same)  y = Neg (grown) }""")


def test_only_what_can_not_be_exposed_is_hidden():
    result = check_planted(model(), faults={"shy": ["shape"]})
    assert (result.verdict, result.judged) == ("pass", 5)
    assert any("can't expose 1 tensor, such as 'shape'" in note for note in result.notes)


@pytest.mark.parametrize("culprit", ["squashed", "y"])
def test_a_fault_beside_a_hidden_tensor(culprit):
    assert found(check_planted(model(), faults={"shy": ["shape"], "wrong": [culprit]})) == [("wrong", culprit)]


def test_a_fault_in_the_hidden_node_itself():
    result = check_planted(model(), faults={"shy": ["grown"], "fused": ["grown"]})
    assert found(result) == [("wrong", "grown", "y")]


def test_a_fault_as_shipped_is_seen_although_a_tensor_is_hidden():
    result = check_planted(model(), faults={"shy": ["shape"], "fused": ["grown"], "factor": 2})
    assert found(result) == [("optimizer", "grown", "y")]


@pytest.mark.parametrize("wrong", [[], ["grown"]])
def test_a_target_that_needs_its_optimiser(wrong):
    result = check_planted(model(), faults={"needs_optimiser": ["same"], "wrong": wrong})
    assert found(result) == [("wrong", name) for name in wrong]
    assert any("only with its optimiser on" in note for note in result.notes)


def test_a_backend_module_learns_whether_to_optimise():
    assert found(check_planted(model(), faults={"optimised": ["grown"]})) == [("optimizer", "grown")]


def test_a_backend_module_without_that_keyword_still_works():
    [result] = refinterp.check(
        parse("g (float[4] x) => (float[4] y) { y = Neg (x) }"), "backend:tests.judge.backend"
    ).results
    assert result.verdict == "pass"
    assert "has no parameter `optimize`" in result.skipped[0]
