"""refinterp works where it is installed, with no checkout in reach."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
from uv import find_uv_bin

from tests.models import normal, single_node

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def wheel(folder):
    """Built from a copy, since setuptools leaves files beside the source."""
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__"))
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, source)
    shutil.rmtree(source)
    [path] = folder.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(path).namelist() if ".dist-info" not in name} == {
        "refinterp"
    }
    return path


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_a_check(tmp_path, package):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", "--constraint", ROOT / "requirements.lock", package(tmp_path))
    shutil.copy(ROOT / "examples" / "tiny.onnx", tmp_path)
    command = [
        tmp_path / "venv" / "bin" / "refinterp",
        "check",
        "tiny.onnx",
        "-t",
        "onnxruntime",
        "-t",
        "onnx-reference",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [*command, "--html", "report.html", "--repro", "repro"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "1 fail, 1 pass" in done.stdout) == (1, True), done.stderr
    assert "softmax" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "repro" / "softmax" / "reproduce.py").exists()


def test_the_oldest_onnx_runs_all_but_the_schemas_that_it_lacks(tmp_path):
    [requirement] = (line for line in importlib.metadata.requires("refinterp") if line.startswith("onnx>="))
    oldest = requirement.removeprefix("onnx>=") + ".0"
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path / "old", f"onnx=={oldest}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "old")}

    def run(*words):
        command = [sys.executable, "-m", "refinterp", *map(str, words)]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, output = run("check", "examples/tiny.onnx", "-t", "onnxruntime", "-t", "onnx-reference")
    assert (status, "1 fail, 1 pass" in output) == (1, True), output
    assert run("golden", "examples/tiny.onnx", "-o", tmp_path / "g")[0] == run("verify", tmp_path / "g")[0] == 0
    assert run("conform", "--ops", "Relu,Gemm,Cast", "--cases", 4)[0] in (0, 3)
    newest = single_node("Relu", normal(2), opset=onnx.defs.onnx_opset_version())[0]
    onnx.save(newest, tmp_path / "new.onnx")
    status, output = run("run", tmp_path / "new.onnx")
    assert (status, f"the installed onnx {oldest} does not know Relu" in output) == (3, True), output
