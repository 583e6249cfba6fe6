"""refinterp works where it is installed, with no checkout in reach."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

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
