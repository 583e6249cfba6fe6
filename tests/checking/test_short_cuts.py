"""What a check leaves out to save time, each with a fault planted behind it. Every model counts as large here."""

import numpy as np
import pytest

from refinterp.checking.optimiser import faults as step_4
from refinterp.diagnosis import survey
from refinterp.oracle.allowances.sampling import Sampler
from refinterp.targets.onnx_target import OnnxTarget
from tests.checking.graphs import found
from tests.models import normal, parse
from tests.planted import check_planted

FEEDS = {"h0": normal(16, 256)}
HONEST = {"rounds": ["p0"]}


def deep_model(blocks=8):
    lines = (
        f"p{i} = MatMul (h{i}, w{i})  b{i} = Add (p{i}, bias)  t{i} = Tanh (b{i})  h{i + 1} = Add (h{i}, t{i})"
        for i in range(blocks)
    )
    weights = {f"w{i}": normal(256, 256, seed=i) / 32 for i in range(blocks)}
    text = f"g (float[16, 256] h0) => (float[16, 256] y) {{ {'  '.join(lines)}  y = MatMul (h{blocks}, w0) }}"
    return parse(text, bias=normal(256), **weights)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(survey, "LARGE", 0)


@pytest.fixture
def calls(monkeypatch):
    def record(owner, name):
        original, seen = getattr(owner, name), []

        def recording(*arguments, **keywords):
            seen.append((*arguments, *keywords.values()))
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, recording)
        return seen

    return record


def test_an_honest_target_loads_each_form_once_for_each_input_set_and_needs_no_twin_of_the_whole(calls):
    loads, sampled = calls(OnnxTarget, "load"), calls(Sampler, "advance")
    result = check_planted(deep_model(), FEEDS, faults=HONEST)
    assert (result.verdict, result.cautions, result.tried) == ("pass", (), ("a second look on other data",))
    forms = [(model.outputs, optimize) for _, model, optimize in loads]
    assert forms.count((("y",), True)) == 2 and len(forms) == len(set(forms)) + 1 >= 4
    assert not sampled


@pytest.mark.parametrize("node", ["p0", "t3", "h6", "y"])
@pytest.mark.parametrize("sign", [1, -1])
def test_twice_the_sharpness_fails_as_shipped_at_any_node(node, sign):
    sharpness = check_planted(deep_model(), FEEDS, faults=HONEST).sharpness
    assert sharpness < 3e-5
    result = check_planted(
        deep_model(), FEEDS, faults=HONEST | {"optimised": [node], "factor": 1 + 2 * sign * sharpness}
    )
    assert found(result) == [("optimizer", node)]


@pytest.mark.parametrize("node", ["p0", "h6", "y"])
def test_a_fault_that_any_cut_undoes_is_not_lost_at_the_ends(node):
    result = check_planted(deep_model(), FEEDS, faults={"uncut": [node], "factor": 1.0001})
    assert [(finding.kind, node in finding.nodes) for finding in result.findings] == [("optimizer", True)]


def test_a_model_that_amplifies_rounding_goes_on_to_the_whole_twin(calls):
    model = parse(
        """g (float[16, 256] h0) => (float[16, 256] y) {
        p0 = MatMul (h0, w)  up = Add (p0, big)  squashed = Abs (up)
        down = Sub (squashed, big)  y = MatMul (down, w) }""",
        w=normal(256, 256) / 16,
        big=np.float32(1000),
    )
    sampled = calls(Sampler, "advance")
    result = check_planted(model, FEEDS, faults={"rounds": ["up"]})
    assert result.verdict == "pass"
    assert {"p0", "up", "y"} <= {call.node.name for _, call, *_ in sampled}


def test_a_small_fault_of_one_window_is_not_lost_in_the_rounding_that_reaches_it():
    every_product = [f"p{i}" for i in range(8)]
    result = check_planted(
        deep_model(), FEEDS, faults={"rounds": every_product, "optimised": ["h7"], "factor": 1 + 3e-6}
    )
    assert found(result) == [("optimizer", "h7")]


def test_a_window_that_is_wrong_only_in_its_smallest_elements_is_evaluated():
    is_rare = np.arange(64) == 3
    model = parse(
        """g (float[16, 256] h0) => (float[16, 256] y) {
        p0 = MatMul (h0, w)  logits = Add (p0, bias)  odds = Softmax (logits)  y = MatMul (odds, v) }""",
        w=normal(256, 64) / 16,
        v=normal(64, 256),
        bias=np.where(is_rare, 80, 100).astype(np.float32),
    )
    result = check_planted(model, FEEDS, faults={"optimised": ["odds"], "factor": np.where(is_rare, 1.5, 1).tolist()})
    assert found(result) == [("optimizer", "odds")]


def test_what_a_loaded_model_remembers_is_seen_though_little_of_it_reaches_the_output():
    model = parse(
        """g (float[16, 256] h0) => (float[16, 256] y) {
        p = MatMul (h0, v)  q = MatMul (h0, w)  little = Mul (q, small)  y = Add (p, little) }""",
        v=normal(256, 256),
        w=normal(256, 256, seed=1),
        small=np.float32(1e-3),
    )
    result = check_planted(model, FEEDS, faults={"remembers": ["q"], "factor": 1.0005})
    assert found(result) == [("nondeterministic", "q")]


def test_a_stale_input_is_seen_in_small_columns_beside_large_ones():
    model = parse(
        """g (float[16, 256] h0, float[16, 4] s) => (float[16, 260] y) {
        p0 = MatMul (h0, w)  boxes = Mul (p0, large)  scores = Mul (s, small)
        y = Concat <axis = 1> (boxes, scores) }""",
        w=normal(256, 256) / 16,
        large=np.float32(640),
        small=np.float32(1e-4),
    )
    result = check_planted(model, FEEDS | {"s": normal(16, 4)}, faults={"stale_input": ["scores"]})
    assert found(result) == [("nondeterministic", "scores")]


def test_a_wrong_node_beside_planned_runs():
    result = check_planted(deep_model(), FEEDS, faults=HONEST | {"wrong": ["t2"], "fused": ["p5"]})
    assert sorted(found(result)) == [("optimizer", "p5", "b5"), ("wrong", "t2")]


def test_a_crash_in_a_planned_run_spoils_no_other():
    model = deep_model()
    result = check_planted(model, FEEDS, faults={"segfaults_fused": ["p3"]})
    assert found(result) == [("crashed", "p3", "b3")]


def check_with_ties(seed, **faults):
    """A row lies at the quantiser's ties, where the last bit of the scale decides."""
    model = parse(
        """g (float[4, 64] given) => (float[4, 64] y) {
        x = MatMul (given, identity)  steps, scale, zero = DynamicQuantizeLinear (x)
        whole = Cast <to = 1> (steps)  scaled = Mul (whole, scale)  y = Add (scaled, bias) }""",
        identity=np.eye(64, dtype=np.float32),
        bias=normal(64),
    )
    given = normal(4, 64, seed=seed)
    given[0] = (np.arange(64) + 0.5) * ((float(given[1:].max()) - float(given[1:].min())) / 255)
    return check_planted(model, {"given": given}, faults={"rounds": ["x"], **faults})


@pytest.mark.parametrize("seed", [3, 5, 8])
def test_a_lead_that_a_tie_gave_is_not_shrunk_and_a_fault_beside_it_is(seed, calls):
    controls, shrunk = calls(step_4, "is_due_to_its_inputs"), calls(step_4, "shrink")
    assert check_with_ties(seed).verdict == "pass"
    assert controls and not shrunk
    [finding] = check_with_ties(seed, fused=["scaled"], factor=1 + 1e-5).findings  # the ties' error is 200 times that
    assert (finding.kind, finding.nodes) == ("optimizer", ("scaled", "y"))
