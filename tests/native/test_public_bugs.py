"""The three public reports about Keras, on the releases of their time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import refinterp
from tests.native.conftest import reproduce

pytestmark = pytest.mark.slow


def test_mobilenet_on_mxnet_drops_gamma_and_no_relu_is_wrong(example, tmp_path):
    command = ["check", example("mobilenet.h5"), "--target", "keras2-mxnet", "--json", tmp_path / "report.json"]
    done = subprocess.run([sys.executable, "-m", "refinterp", *command], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "BatchNormalization conv1_bn (and 26 more)" in done.stdout
    [result] = json.loads((tmp_path / "report.json").read_text())["results"]
    blocks = [f"conv_{kind}_{number}_bn" for number in range(1, 14) for kind in ("dw", "pw")]
    assert [finding["nodes"] for finding in result["findings"]] == [[name] for name in ["conv1_bn", *blocks]]
    assert {finding["explanation"] for finding in result["findings"]} == {"behaves as if scale were 1"}
    assert {finding["kind"] for finding in result["findings"]} == {"wrong"}
    assert result["judged"] == result["total"]


@pytest.fixture(scope="module")
def lstm(converted, tmp_path_factory):
    backends = [f"keras2-{name}" for name in ("tensorflow", "theano", "mxnet", "cntk")]
    report = refinterp.check(converted("lstm.h5"), backends, repro=tmp_path_factory.mktemp("repro"))
    return {result.target.removeprefix("keras2-"): result for result in report.results}


def test_lstm_on_mxnet_is_all_zeros_and_the_dense_after_it_is_cleared(lstm):
    [finding] = lstm["mxnet"].findings
    assert (finding.kind, finding.nodes, finding.explanation) == ("wrong", ("lstm",), "output all zeros")
    assert [(score.name, score.status) for score in lstm["mxnet"].scores] == [("lstm", "wrong"), ("dense", "right")]


def test_lstm_on_four_backends(lstm):
    verdicts = {name: result.verdict for name, result in lstm.items()}
    assert verdicts == {"tensorflow": "pass", "theano": "pass", "mxnet": "fail", "cntk": "fail"}
    [finding] = lstm["cntk"].findings
    assert (finding.nodes, finding.explanation) == (("lstm",), "behaves as if it gave Y_c in place of Y_h")
    assert not any(finding.caveat for result in lstm.values() for finding in result.findings)


def test_the_reproducer_fails_on_mxnet_and_passes_on_a_backend_that_is_right(lstm):
    [finding] = lstm["mxnet"].findings
    assert Path(finding.reproducer, "part.h5").exists()
    status, output = reproduce(finding, "keras2-mxnet")
    assert (status, "got 0.0, expected" in output) == (1, True)
    assert reproduce(finding, "keras2-theano") == (0, "every output is right\n")
