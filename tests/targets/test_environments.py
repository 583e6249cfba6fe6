"""Environments are built for real by uv, from a wheel that the test makes."""

import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.targets import list_targets, open_target, validate_target
from refinterp.targets.catalog import Recipe
from refinterp.targets.install.environments import build, environment_for, is_built, recipe_for
from refinterp.targets.install.pythons import conda_command
from refinterp.targets.interface import TargetUnavailable
from refinterp.targets.workers.messages import missing_library

PYTHON = ["{}.{}".format(*sys.version_info)]


class Announcements(progress.Listener, list):
    announce = list.append


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    wheel = tmp_path / "sample-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("sample.py", "")
        archive.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
        archive.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("sample-1.dist-info/RECORD", "")
    return Recipe("sample", PYTHON, [str(wheel)])


def test_concurrent_builds_share_one_environment_and_only_the_first_use_announces(recipe, tmp_path):
    heard = Announcements()
    with progress.listening(heard), ThreadPoolExecutor(3) as pool:
        pythons = set(pool.map(lambda _: build(recipe, "sample 1").python, range(3)))
        assert "contacts the package registry" in heard[0]
        heard.clear()
        assert pythons == {build(recipe, "sample 1").python} and not heard
    assert len(list(tmp_path.glob("cache/environments/*/venv/lib/*/site-packages/sample.py"))) == 1


def test_an_interrupted_install_is_redone(recipe, tmp_path):
    build(recipe, "sample 1")
    [marker] = tmp_path.glob("cache/environments/*/ready")
    [module] = marker.parent.glob("venv/lib/*/site-packages/sample.py")
    marker.unlink()
    module.unlink()
    assert not is_built(recipe)
    build(recipe, "sample 1")
    assert module.exists()


def test_a_failed_install_says_why_and_leaves_nothing(recipe, tmp_path):
    (tmp_path / "sample-1-py3-none-any.whl").unlink()
    with pytest.raises(TargetUnavailable, match=r"can't install sample 1: .*sample-1-py3"):
        build(recipe, "sample 1")
    assert not [path for path in tmp_path.glob("cache/environments/*") if path.is_dir()]


@pytest.mark.parametrize("in_file", [False, True])
def test_pips_find_links_supply_a_build(recipe, tmp_path, monkeypatch, in_file):
    by_name, links = replace(recipe, requirements=["sample==1"]), f"{tmp_path / 'missing'} {tmp_path}"
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(TargetUnavailable, match="can't install sample 1"):
        build(by_name, "sample 1")
    if in_file:
        (tmp_path / "pip").mkdir()
        (tmp_path / "pip" / "pip.conf").write_text(f"[global]\nfind-links = {links}\n")
    else:
        monkeypatch.setenv("PIP_FIND_LINKS", links)
    subprocess.run([build(by_name, "sample 1").python, "-c", "import sample"], check=True)


@pytest.mark.parametrize(("installed", "used"), [("2.10.0+cpu", "2.10.0"), ("2.4.1", "2.13.0")])
def test_an_installed_torch_is_used_unless_it_is_too_old(recipe, tmp_path, monkeypatch, installed, used):
    (tmp_path / "torch.dist-info").mkdir()
    (tmp_path / "torch.dist-info" / "METADATA").write_text(f"Name: torch\nVersion: {installed}\n")
    monkeypatch.syspath_prepend(tmp_path)
    [status] = (status for status in list_targets() if status.name == "pytorch")
    assert (status.version, status.ready) == (used, installed.startswith(used))


def test_a_missing_python_comes_with_the_way_to_get_it(recipe, tmp_path, monkeypatch):
    for name in ("PATH", "PYENV_ROOT", "MAMBA_EXE", "CONDA_EXE", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(TargetUnavailable, match=r"mxnet 1.2.1 needs Python 3.6: run `pyenv install 3.6`"):
        open_target("mxnet@1.2.1")


def test_a_version_picks_its_recipe_and_the_installed_release_needs_none(recipe):
    old = recipe_for(validate_target("onnxruntime@1.17.1")).requirements
    assert "onnxruntime==1.17.1" in old and "numpy<2" in old
    statuses = {status.name: status for status in list_targets()}
    assert statuses["onnxruntime"].ready and not statuses["mxnet"].ready and statuses["mxnet"].version == "1.9.1"
    assert environment_for(validate_target(f"onnxruntime@{statuses['onnxruntime'].version}")).python == sys.executable


def test_the_users_python_is_used_and_checked(recipe):
    with pytest.raises(BadInput, match="not a program"):
        open_target("onnxruntime", python="/no/such/python")
    with open_target("onnx-reference@1.0", python=sys.executable) as target, pytest.raises(BadInput, match="drop one"):
        assert target.version
    with open_target("mxnet", python=sys.executable) as target, pytest.raises(TargetUnavailable, match="named 'mxnet'"):
        assert target.version


def test_a_missing_system_library_is_named():
    error = "OSError: libquadmath.so.0: cannot open shared object file: No such file or directory"
    assert "apt-get install libquadmath0" in missing_library(error)


@pytest.mark.slow
@pytest.mark.skipif(not conda_command(Path(), []), reason="needs micromamba, mamba or conda")
def test_conda_supplies_a_python_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path))
    monkeypatch.setenv("MAMBA_EXE", conda_command(Path(), [])[0])
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", os.defpath)
    python = build(Recipe("old", ["3.6"], ["six==1.17.0"]), "six").python
    assert Path(python).resolve().is_relative_to(tmp_path)
    subprocess.run([python, "-c", "import six, sys; assert sys.version_info[:2] == (3, 6)"], check=True)
