"""`refinterp compare` as a process."""

import json
import subprocess
import sys

import onnx
import pytest

from tests.cli.harness import refinterp
from tests.models import normal, parse

POOL = """g (float[1,2,6,6] x) => (float[1,2,6,6] y) {{
    c = Conv(x, w) p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad={}>(c) y = Tanh(p) }}"""


@pytest.fixture
def folder(tmp_path):
    for name, counts_padding in {"before": 1, "same": 1, "after": 0}.items():
        onnx.save(parse(POOL.format(counts_padding), w=normal(2, 2, 1, 1)), tmp_path / f"{name}.onnx")
    return tmp_path


def test_a_pass(folder):
    done = refinterp(folder, "compare before.onnx same.onnx")
    assert done.returncode == 0
    assert done.stdout.startswith("PASS  same.onnx against before.onnx: all 3 nodes right")


def test_a_fault_reaches_every_report_and_has_a_reproducer(folder):
    done = refinterp(folder, "compare before.onnx after.onnx --json r.json --html r.html --junit r.xml --repro repro")
    assert done.returncode == 1
    [finding] = json.loads((folder / "r.json").read_text())["results"][0]["findings"]
    assert (finding["kind"], finding["nodes"]) == ("conversion", ["p"])
    assert [(place["name"], place["operator"]) for place in finding["source"]] == [("p", "AveragePool")]
    for text in done.stdout, (folder / "r.html").read_text(), (folder / "r.xml").read_text():
        assert "the original behaves as if count_include_pad=1" in text

    script = [sys.executable, folder / "repro" / "p" / "reproduce.py"]
    assert subprocess.run(script, capture_output=True).returncode == 1
    mended = onnx.load(path := folder / "repro" / "p" / "model.onnx")
    next(a for a in mended.graph.node[0].attribute if a.name == "count_include_pad").i = 1
    onnx.save(mended, path)
    assert subprocess.run(script, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("before.onnx missing.onnx", "missing.onnx"),
        ("missing.pt2 after.onnx", "missing.pt2"),
        ("before.onnx recorded:y.npz", "the original comes first"),
        ("recorded: after.onnx", "needs a file"),
        ("before.onnx after.onnx --inputs missing.npz", "missing.npz"),
        ("before.onnx after.onnx --json before.onnx", "before.onnx"),
    ],
)
def test_bad_input_names_its_cause(folder, words, cause):
    before = (folder / "before.onnx").read_bytes()
    done = refinterp(folder, f"compare {words}")
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert (folder / "before.onnx").read_bytes() == before
