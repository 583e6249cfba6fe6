"""`--python [TARGET=]PATH`."""

import json
import shlex
import sys

import pytest

import refinterp as api
from refinterp.cli.options import parse_options, parse_python
from refinterp.errors import BadInput
from refinterp.sweep import fingerprints
from refinterp.targets import validate_target
from refinterp.targets.install.environments import environment_for
from tests.cli.harness import refinterp, save


def interpreter(folder, name, real=sys.executable):
    """An environment whose Python leaves the file `started` in it."""
    path = folder / name / "bin" / "python"
    path.parent.mkdir(parents=True)
    path.write_text(f'#!/bin/sh\n: > {shlex.quote(str(folder / name / "started"))}\nexec {shlex.quote(real)} "$@"\n')
    path.chmod(0o755)
    return path


def test_a_target_is_told_from_a_path_that_holds_an_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    interpreter(tmp_path, "a=b")
    assert parse_python(["a=b/bin/python"]) == {"": "a=b/bin/python"}
    assert parse_python(["/no/x=y", "/no/x=y"]) == {"": "/no/x=y"}
    given = ["onnxruntime@1.20.1=a=b", "backend:a.b=c", "d"]
    assert parse_python(given) == {"onnxruntime@1.20.1": "a=b", "backend:a.b": "c", "": "d"}


@pytest.mark.parametrize("given", [["a", "b"], ["openvino=a", "openvino=b"], ["openvino="], [""]])
def test_a_conflict_or_an_empty_path_is_an_error(given):
    with pytest.raises(BadInput, match=r"twice|lacks a path"):
        parse_python(given)


def test_an_option_is_not_lost():
    assert parse_options(["k=1", "k=1", "openvino:k=2"]) == {"k": "1", "openvino:k": "2"}
    with pytest.raises(BadInput, match="--option k is given twice, as '1' and '2'"):
        parse_options(["k=1", "k=2"])
    given = {"threads": "1", "onnxruntime:threads": "2", "onnxruntime@1.20.1:threads": "3"}
    specs = ["onnxruntime", "onnxruntime@1.16.3", "onnxruntime@1.20.1"]
    assert [validate_target(spec).settings(given)["threads"] for spec in specs] == ["2", "2", "3"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check m.onnx --python openvino=p", "does not run openvino, only onnxruntime"),
        ("conform --ops Relu -t onnxruntime@1.20.1 --python onnxruntime=p", "only onnxruntime@1.20.1"),
        ("verify . --python onxruntime=p", "did you mean onnxruntime"),
        ("check m.onnx -t recorded:o.npz --python recorded:o.npz=p", "takes no interpreter"),
        ("run m.onnx --python pytorch=p", "does not run pytorch"),
    ],
)
def test_an_interpreter_that_would_go_unused_is_an_error(tmp_path, words, message):
    save(tmp_path / "m.onnx", "relu")
    done = refinterp(tmp_path, words)
    assert done.returncode == 2 and message in done.stderr


def test_each_target_runs_on_its_own_interpreter(tmp_path):
    save(tmp_path / "m.onnx", "relu")
    own, rest = interpreter(tmp_path, "own"), interpreter(tmp_path, "the=rest")
    python = {"onnx-reference": own, "": str(rest)}
    assert api.check(tmp_path / "m.onnx", "onnx-reference", python=python).verdict == "pass"
    assert [path.parent.name for path in tmp_path.glob("*/started")] == ["own"]
    assert api.check(tmp_path / "m.onnx", ["onnx-reference", "onnxruntime"], python=python).verdict == "pass"
    assert (tmp_path / "the=rest/started").exists()


def test_a_sweep_notices_a_package_in_any_of_the_environments(tmp_path):
    python = {"openvino": str(interpreter(tmp_path, "a")), "onnxruntime": str(interpreter(tmp_path, "b").parents[1])}
    seen = [fingerprints.frameworks(list(python), python)]
    for name in "ab":
        (tmp_path / name / "lib/python3.12/site-packages/x-1.dist-info").mkdir(parents=True)
        seen.append(fingerprints.frameworks(list(python), python))
    assert len(set(seen)) == 3 and seen[-1] == fingerprints.frameworks(list(python), python)


@pytest.mark.slow
def test_two_releases_stand_side_by_side(tmp_path):
    save(tmp_path / "m.onnx", "relu")
    old = environment_for(validate_target("onnxruntime@1.20.1")).python
    words = "check m.onnx -t onnxruntime -t onnxruntime@1.20.1 --json r.json"
    done = refinterp(tmp_path, words, f"--python=onnxruntime@1.20.1={old}", f"--python=onnxruntime={sys.executable}")
    versions = [result["version"] for result in json.loads((tmp_path / "r.json").read_text())["results"]]
    assert done.returncode == 0 and versions[1] == "1.20.1" != versions[0]
