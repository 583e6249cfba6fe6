"""An explanation is a prediction."""

import numpy as np
import pytest

from refinterp.judge.search import Search
from tests.judge.recordings import check_node, check_tensors
from tests.models import make_model, node, normal
from tests.planted import check_planted

F16, F32 = np.float16, np.float32


def test_fitting_inside_a_wide_allowance_explains_nothing():
    """Leaving out a factor of 0.95 is within 0.3% of a result that is 5% too large."""
    a, b = normal(64, 64, dtype=F16), (0.95 + normal(64, 64, seed=1) / 50).astype(F16)
    [finding] = check_node("Mul", [a, b], (a.astype(F32) * b * 1.05).astype(F16)).findings
    assert finding.explanation == "behaves as if its result were multiplied by 1.05"


def test_a_coincidence_of_these_inputs_does_not_hold_on_fresh_ones():
    x = normal(8, 8)
    model = make_model([node("Mul", "x, b", "y")], {"x": x}, weights={"b": F32(0.8)})
    [finding] = check_planted(model, x, faults={"wrong": ["y"], "factor": 1.25}).findings
    assert finding.explanation == "behaves as if its result were multiplied by 1.25"


def test_one_label_throughout_is_no_evidence():
    [finding] = check_node("Greater", [F32([2, 3, 4]), F32([1, 1, 1])], np.zeros(3, bool)).findings
    assert finding.explanation == ""


def test_nor_is_a_constant_result_evidence_of_a_constant_input():
    [finding] = check_node("IsInf", [F32([1, np.inf, 3, -np.inf])], np.zeros(4, bool)).findings
    assert finding.explanation == ""


def saturating_product(a, b):
    """A plain loop over pairs."""
    total = np.zeros((len(a), b.shape[1]), np.int64)
    for k in range(0, len(b), 2):
        total += np.clip(a[:, k : k + 2].astype(np.int64) @ b[k : k + 2], -32768, 32767)
    return total


GENERATOR = np.random.default_rng(0)
U8, S8 = GENERATOR.integers(0, 256, (12, 16), np.uint8), GENERATOR.integers(-128, 128, (16, 8), np.int8)
SATURATED = saturating_product(U8, S8) - 7 * S8.sum(0, dtype=np.int64)
SCALES = [F32(0.5), np.uint8(7), S8, F32(0.25), np.int8(0), F32(137), np.uint8(128)]
REQUANTISED = np.clip(np.rint(SATURATED / 8 / 137) + 128, 0, 255).astype(np.uint8)


def as_image(rows):
    return rows.T.reshape(1, -1, 3, 4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "got"),
    [
        ("MatMulInteger", [U8, S8, np.uint8(7)], SATURATED.astype(np.int32)),
        ("QLinearMatMul", [U8, *SCALES], REQUANTISED),
        ("ConvInteger", [as_image(U8), S8.T.reshape(8, 16, 1, 1), np.uint8(7)], as_image(SATURATED.astype(np.int32))),
        ("QLinearConv", [as_image(U8), *SCALES[:2], S8.T.reshape(8, 16, 1, 1), *SCALES[3:]], as_image(REQUANTISED)),
    ],
)
def test_saturating_pairs_of_bytes_are_named(op_type, inputs, got):
    [finding] = check_node(op_type, inputs, got).findings
    assert finding.explanation == "behaves as if pairs of uint8 by int8 products saturated at 16 bits"


def test_the_search_of_a_long_segment_keeps_to_its_budget(monkeypatch):
    x = normal(16)
    nodes = [node("LeakyRelu", f"t{i}", f"t{i + 1}", alpha=1.0) for i in range(1000)]
    evaluations, evaluate = [], Search.evaluate
    monkeypatch.setattr(Search, "evaluate", lambda self, case: evaluations.append(1) or evaluate(self, case))
    [finding] = check_tensors(make_model(nodes, {"t0": x}), x, {"t1000": x[::-1]}).findings
    assert finding.explanation == ""
    assert 1 < len(evaluations) < 8


def test_a_wrong_sign_of_zero_is_not_explained_by_a_step_that_changes_nothing():
    a, b = np.float32([0, 1, 2, 4]), np.float32([-3, 5, 5, 5])
    [finding] = check_node("Mod", [a, b], a, opset=28).findings
    assert "multiplied" not in finding.explanation and "added" not in finding.explanation
