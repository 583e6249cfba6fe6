"""Real .pt2 files on the real torch. Expected outputs are those of the eager modules that were exported."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import refinterp
from refinterp.targets import validate_target
from refinterp.targets.install.environments import environment_for
from refinterp.targets.interface import TargetFailure
from tests.cli.harness import refinterp as command
from tests.native.conftest import SCRIPTS, reproduce
from tests.pytorch_env import programs, torch_python, torch_worker  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow
REQUEST = {"format": "PyTorch", "allow_code": False, "options": {"backend": "eager"}}
FAITHFUL = ["residual", "attention", "awkward", "branching", "halves", "small"]


def inputs_of(programs, name):
    return dict(np.load(programs / f"{name}.npz"))


def assert_as_eager(outputs, programs, name):
    for got, expected in zip(outputs, np.load(programs / f"{name}.expected.npz").values(), strict=True):
        assert np.shape(got) == expected.shape
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", FAITHFUL)
def test_the_export_means_what_the_module_does(programs, torch_worker, tmp_path, name):
    path = tmp_path / "model.onnx"
    assert torch_worker("pytorch.exporter:inspect", str(programs / f"{name}.pt2"))["unlisted"] == []
    exported = torch_worker("pytorch.exporter:export", str(programs / f"{name}.pt2"), str(path), REQUEST)
    onnx.checker.check_model(path, full_check=True)
    assert_as_eager(refinterp.Interpreter(path).run(inputs_of(programs, name)).values(), programs, name)
    computed = {tensor for node in onnx.load(path).graph.node for tensor in node.output}
    assert {tensor for _, _, tensors, _, _ in exported["layers"] for tensor in tensors} <= computed


@pytest.mark.parametrize("name", [*FAITHFUL, "pooling", "bessel"])
def test_the_program_runs_as_the_module_does_and_keeps_no_state(programs, torch_worker, name):
    held = torch_worker("pytorch.runner:prepare", str(programs / f"{name}.pt2"), None, True, REQUEST)
    for _ in range(2):
        assert_as_eager(torch_worker(held, list(inputs_of(programs, name).values())), programs, name)


def test_every_layer_of_a_sound_program_passes(programs):
    [result] = refinterp.check(programs / "together.pt2").results
    assert (result.target, result.verdict, result.unit, result.settings) == (
        "pytorch",
        "pass",
        "layer",
        REQUEST["options"],
    )
    assert result.judged == result.total
    operators = {score.operator for score in result.scores}
    assert {"aten.conv2d", "aten.scaled_dot_product_attention", "aten.layer_norm", "cond"} <= operators
    assert any("axis 1 of tokens was exported for sizes of 0 to 64" in note for note in result.notes)


@pytest.fixture(scope="module")
def pooling(programs, tmp_path_factory):
    return refinterp.check(programs / "pooling.pt2", ["pytorch", "onnxruntime"], repro=tmp_path_factory.mktemp("repro"))


def test_a_finding_gives_the_module_the_operator_and_the_line(pooling):
    code = "return F.avg_pool2d(x, 3, 2, 1, divisor_override=4)"
    number = [line.strip() for line in (SCRIPTS / "pytorch_models.py").read_text().splitlines()].index(code) + 1
    for result in pooling.results:
        [finding] = result.findings
        [place] = finding.source
        assert (finding.kind, place.module, place.operator) == ("conversion", "head.0", "aten.avg_pool2d")
        assert place.line == f"pytorch_models.py:{number}: {code}"


def test_the_reproducer_fails_until_its_call_says_what_was_exported(pooling):
    [finding] = pooling.results[0].findings
    status, output = reproduce(finding, "pytorch")
    assert (status, "elements are wrong" in output) == (1, True)
    script = Path(finding.reproducer, "reproduce.py")
    script.write_text(script.read_text().replace("False, True, 4)", "False, True, None)"))
    assert reproduce(finding, "pytorch") == (0, "every output is right\n")


FAULTY_COMPILER = """
import torch

def compile(module, example_inputs):
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.sin.default:
            node.target = torch.ops.aten.tanh.default
    module.recompile()
    return module.forward
"""


def test_a_fault_of_the_compiler_is_put_down_to_the_optimiser(programs, tmp_path, monkeypatch):
    """It is installed as a plug-in of torch.compile."""
    (tmp_path / "faulty.py").write_text(FAULTY_COMPILER)
    (tmp_path / "faulty-1.dist-info").mkdir()
    (tmp_path / "faulty-1.dist-info" / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (tmp_path / "faulty-1.dist-info" / "entry_points.txt").write_text(
        "[torch_dynamo_backends]\nfaulty = faulty:compile"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    [finding] = refinterp.check(programs / "small.pt2", options={"backend": "faulty"}).findings
    assert (finding.kind, finding.nodes) == ("optimizer", ("sin",))


def test_an_unknown_backend_is_refused(torch_worker):
    with pytest.raises(TargetFailure, match="no backend 'fastest'; give eager"):
        torch_worker("pytorch.runner:describe", REQUEST | {"options": {"backend": "fastest"}})


@pytest.fixture
def with_python(tmp_path, torch_python):
    """Runs a command with --python, which must then build no environment."""

    def run(words):
        done = command(tmp_path, words, "--python", torch_python)
        assert not (tmp_path / ".cache" / "environments").exists()
        return done

    return run


def test_convert_leaves_an_operator_that_torch_cannot_export(programs, tmp_path, with_python):
    done = with_python(f"convert {programs}/bessel.pt2 -o out.onnx")
    assert (done.returncode, "can't convert prims.bessel_j0" in done.stdout + done.stderr) == (3, True)
    nodes = [(node.domain, node.op_type) for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert (nodes[:2], nodes[-1]) == ([("", "Relu"), ("pkg.torch.unconverted", "bessel_j0")], ("", "Add"))


def test_run(programs, tmp_path, with_python):
    done = with_python(f"run {programs}/attention.pt2 --inputs {programs}/attention.npz -o out.npz")
    assert done.returncode == 0, done.stderr
    assert_as_eager(np.load(tmp_path / "out.npz").values(), programs, "attention")


def test_a_golden_folder_serves_a_runtime_without_torch(programs, tmp_path, with_python):
    done = with_python(f"golden {programs}/residual.pt2 --inputs {programs}/residual.npz -o golden")
    assert done.returncode == 0, done.stderr
    stored = onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "golden" / "test_data_set_0" / "output_0.pb"))
    assert_as_eager([stored], programs, "residual")
    session = onnxruntime.InferenceSession(tmp_path / "golden" / "model.onnx")
    assert_as_eager(session.run(None, inputs_of(programs, "residual")), programs, "residual")


def test_a_torch_beside_refinterp_needs_no_environment(torch_python, tmp_path, monkeypatch):
    ask = [torch_python, "-c", "import json, site; print(json.dumps(site.getsitepackages()))"]
    monkeypatch.setattr(sys, "path", [*sys.path, *json.loads(subprocess.check_output(ask))])
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert environment_for(validate_target("pytorch")).python == sys.executable
