"""What is said about a fault, and its reproducer."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import refinterp
from tests.checking.graphs import small_net
from tests.models import make_model, node, normal, single_node
from tests.planted import check_planted

COUNTS_THE_PADDING = {"count_include_pad": 1}


def test_findings_with_one_cause_are_grouped_located_and_explained():
    feeds = {"x": 1 + np.abs(normal(1, 2, 12, 12))}
    pool = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    nodes = [node("AveragePool", "x", "a", **pool), node("Exp", "a", "b"), node("AveragePool", "b", "c", **pool)]
    faults = {"attributes": {"a": COUNTS_THE_PADDING, "c": COUNTS_THE_PADDING}, "wrong": ["b"]}
    by_node = {f.nodes[0]: f for f in check_planted(make_model(nodes, feeds), feeds, faults=faults).findings}
    assert by_node["a"].cause == by_node["c"].cause != by_node["b"].cause
    assert by_node["a"].explanation == "behaves as if count_include_pad=1"
    mismatch = by_node["a"].mismatch
    assert (mismatch.wrong, mismatch.where) == (2 * (12 * 12 - 10 * 10), "all on the border")
    assert mismatch.worst.got == pytest.approx(mismatch.worst.expected * 4 / 9)  # a corner


def test_the_effect_on_a_classifier_says_whether_top_1_changes():
    [slight] = check_planted(*small_net(), faults={"wrong": ["logits"]}).findings
    [severe] = check_planted(*small_net(), faults={"wrong": ["logits"], "factor": -1}).findings
    assert slight.impact.endswith("top-1 is unchanged")
    assert "top-1 changes from class" in severe.impact


def run_script(folder):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, env=environment)


def test_a_reproducer_is_small_standard_and_fails(tmp_path):
    model, feeds = single_node("Softmax", normal(16, 32, 64), opset=11, axis=1)
    [finding] = refinterp.check(model, "onnx-reference", feeds, repro=tmp_path).findings
    folder = Path(finding.reproducer)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    x, y = (
        numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{n}_0.pb")) for n in ("input", "output")
    )
    assert x.size <= 64
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x0": x})[0], y, rtol=1e-5
    )
    assert "import refinterp" not in (folder / "reproduce.py").read_text()
    assert "opset 13" in (folder / "report.md").read_text()
    failed = run_script(folder)
    assert (failed.returncode, "elements are wrong" in failed.stdout) == (1, True)


def test_a_reproducer_passes_once_the_fault_is_gone(tmp_path):
    [finding] = check_planted(*small_net(), faults={"fused": ["conv2"]}, repro=tmp_path).findings
    folder = Path(finding.reproducer)
    assert [n.name for n in onnx.load(folder / "model.onnx").graph.node] == ["conv2", "tanh"]
    script = folder / "reproduce.py"
    script.write_text(script.read_text().replace('["conv2"]', "[]"))
    assert run_script(folder).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["segfaults", "leaks"])
def test_crashes_and_nondeterminism_get_reproducers(tmp_path, fault):
    [finding] = check_planted(*small_net(), faults={fault: ["tanh"]}, repro=tmp_path).findings
    assert run_script(Path(finding.reproducer)).returncode != 0


def test_a_hostile_name_stays_inside_the_folder_and_overwrites_nothing(tmp_path):
    name = "../../<b>\x1b[2J\n# heading"
    feeds = {"x": normal(4)}
    model = make_model([node("Exp", "x", "y", name=name)], feeds)
    folders = [
        Path(check_planted(model, feeds, faults={"wrong": [name]}, repro=tmp_path / "out").findings[0].reproducer)
        for _ in range(2)
    ]
    assert sorted(folders) == sorted((tmp_path / "out").iterdir())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    report = (folders[0] / "report.md").read_text()
    assert "\x1b" not in report
    assert "\n# heading" not in report


def test_a_factor_that_no_single_element_shows_gets_a_reproducer(tmp_path):
    model, feeds = single_node("MatMul", normal(8, 4096), normal(4096, 8))
    [finding] = check_planted(model, feeds, faults={"wrong": ["node"], "factor": 1.0001}, repro=tmp_path).findings
    assert finding.mismatch.test != "elements"
    folder = Path(finding.reproducer)
    assert run_script(folder).returncode == 1
    script = folder / "reproduce.py"
    script.write_text(script.read_text().replace('["node"]', "[]"))
    assert run_script(folder).returncode == 0
