"""onnxruntime's own operators serve every command as the standard ones do."""

from pathlib import Path

import pytest

import refinterp
from tests.checking.graphs import found
from tests.checking.test_findings import run_script
from tests.decoders import genai
from tests.golden.folders import golden, verify
from tests.models import make_model, node, normal
from tests.ops.microsoft.nodes import DOMAIN
from tests.planted import check_planted

FEEDS = {"x": normal(2, 3, 16) / 100, "skip": normal(2, 3, 16, seed=1) / 100}
WEIGHTS = {"gamma": normal(16), "beta": normal(16, seed=1)}


def fused(**settings):
    nodes = [
        node("SkipLayerNormalization", "x, skip, gamma, beta", "normal", domain=DOMAIN, **settings),
        node("QuickGelu", "normal", "y", domain=DOMAIN, alpha=1.0),
    ]
    return make_model(nodes, FEEDS, weights=WEIGHTS, domains={DOMAIN: 1})


@pytest.mark.parametrize(("model", "name"), [(fused(), "normal"), (genai(), "y")], ids=["fused", "decoder"])
def test_a_golden_folder_verifies_and_names_a_fault(tmp_path, model, name):
    golden(tmp_path / "golden", model)
    assert verify(tmp_path / "golden").verdict == "pass"
    assert found(verify(tmp_path / "golden", wrong=[name])) == [("wrong", name)]


@pytest.mark.parametrize(
    ("name", "attributes", "says"), [("normal", {"epsilon": 1e-5}, "epsilon=1e-05"), ("y", {"alpha": 1.702}, "alpha")]
)
def test_a_wrong_default_and_an_ignored_attribute_are_explained(name, attributes, says):
    [finding] = check_planted(fused(), FEEDS, faults={"attributes": {name: attributes}}).findings
    assert (finding.kind, finding.nodes) == ("wrong", (name,))
    assert says in finding.explanation


def test_a_reproducer_fails_until_the_fault_is_gone(tmp_path):
    [finding] = check_planted(fused(), FEEDS, faults={"wrong": ["normal"]}, repro=tmp_path).findings
    script = Path(finding.reproducer) / "reproduce.py"
    assert "elements are wrong" in run_script(script.parent).stdout
    script.write_text(script.read_text().replace('["normal"]', "[]"))
    assert run_script(script.parent).returncode == 0


@pytest.mark.parametrize(("epsilon", "verdict"), [(1e-12, "pass"), (1e-5, "fail")])
def test_a_fused_model_is_compared_with_the_standard_one(epsilon, verdict):
    nodes = [
        node("Add", "x, skip", "sum"),
        node("LayerNormalization", "sum, gamma, beta", "plain", epsilon=epsilon),
        node("Sigmoid", "plain", "gate"),
        node("Mul", "plain, gate", "y"),
    ]
    report = refinterp.compare(make_model(nodes, FEEDS, weights=WEIGHTS), fused(), inputs=FEEDS)
    assert report.verdict == verdict
    assert [finding.nodes for finding in report.findings] == [("normal",)] * (verdict == "fail")
