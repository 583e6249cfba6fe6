import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import refinterp
from tests.native.conftest import reproduce

pytestmark = pytest.mark.slow
SHAPES = {"data": (1, 3, 32, 32)}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "refinterp", *arguments], capture_output=True, text=True)


def test_resnet_18_passes(example):
    [result] = refinterp.check(example("resnet18-symbol.json"), shapes=SHAPES).results
    assert (result.target, result.verdict, result.judged, result.total) == ("mxnet", "pass", 68, 68)


def test_resnet_18_converts_and_runs(example, tmp_path):
    import onnxruntime

    source, data = example("resnet18-symbol.json"), np.random.default_rng(0).normal(size=SHAPES["data"]).astype("f")
    np.save(tmp_path / "data.npy", data)
    assert command("convert", source, "-o", tmp_path / "out.onnx", "--shape", "data=1x3x32x32").returncode == 0
    assert command("run", source, "--inputs", tmp_path / "data.npy", "-o", tmp_path / "out.npz").returncode == 0
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    [scores] = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, {"data": data})
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["dense0_fwd"], scores, atol=1e-5 * np.abs(scores).max())


@pytest.fixture(scope="module")
def lrn(example, tmp_path_factory):
    repro = tmp_path_factory.mktemp("repro")
    return refinterp.check(example("lrn-symbol.json"), shapes=SHAPES, repro=repro, search=3).results[0]


def test_the_exporter_writes_the_wrong_default_for_lrn(lrn):
    [finding] = lrn.findings
    assert (finding.kind, finding.nodes, finding.behaves_as_if) == ("conversion", ("lrn",), "bias=2")
    assert any("mxnet.onnx 1.9.1" in note for note in lrn.notes)


def test_a_layer_that_has_no_kernel_in_float64_leaves_a_doubt(lrn):
    assert "mxnet can't run this in float64" in lrn.findings[0].caveat


def test_the_other_layers_are_searched_alone(lrn):
    assert "a search of 3 input sets, and of as many for each of 2 distinct nodes alone" in lrn.tried


def test_the_reproducer_fails_until_its_symbol_says_what_was_exported(lrn):
    [finding] = lrn.findings
    status, output = reproduce(finding, "mxnet")
    assert (status, "elements are wrong" in output) == (1, True)
    path = Path(finding.reproducer, "part-symbol.json")
    symbol = json.loads(path.read_text())
    [node] = [node for node in symbol["nodes"] if node["op"] != "null"]
    node["attrs"]["knorm"] = "1"
    path.write_text(json.dumps(symbol))
    assert reproduce(finding, "mxnet") == (0, "every output is right\n")


def test_missing_shapes_and_weights_are_named(example, tmp_path):
    with pytest.raises(refinterp.BadInput, match=r"shape of its input 'data'.*--shape data="):
        refinterp.check(example("lrn-symbol.json"))
    with pytest.raises(refinterp.BadInput, match=r"there is no lrn-0000\.params"):
        refinterp.check(shutil.copy(example("lrn-symbol.json"), tmp_path), shapes=SHAPES)
