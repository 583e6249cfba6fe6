import os
import subprocess

import numpy as np
import pytest

from refinterp import __version__
from refinterp.cli.options import parse_options, parse_shapes
from refinterp.cli.outputs import require_writable
from refinterp.errors import BadInput
from tests.cli.harness import refinterp, save


def test_version(tmp_path):
    done = refinterp(tmp_path, "--version")
    assert (done.returncode, done.stdout) == (0, f"refinterp {__version__}\n")


@pytest.mark.parametrize("words", ["--help", "check --help"])
def test_help_loads_no_heavy_library(tmp_path, words):
    done = refinterp(tmp_path, words, python=("-X", "importtime", "-m", "refinterp"))
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "Usage: refinterp" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "onnx", "numba", "onnxruntime", "jinja2", "distributed"}


def test_no_command_is_bad_usage(tmp_path):
    done = refinterp(tmp_path, "")
    assert done.returncode == 2 and "Commands:" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("chek m.onnx", "Did you mean 'check'"),
        ("check", "Missing argument"),
        ("check m.onnx --jobs 0", "--jobs"),
        ("check m.onnx --timeout nan", "positive number"),
        ("check m.onnx --shape x=1xb", "NAME=SHAPE"),
        ("check m.onnx --option threads", "KEY=VALUE"),
        ("check m.onnx m.onnx.copy -t onnxruntme", "did you mean onnxruntime"),
        ("check missing\x1b[2J.onnx", "missing\\x1b[2J.onnx does not exist"),
        pytest.param(f"check {'n' * 10_000}.onnx", "n.onnx: File name too long", id="a long name"),
        ("check empty.onnx --json r.json", "empty.onnx is empty"),
        ("check m.onnx --inputs wrong.npz", "no input 'z'"),
        ("check m.onnx --json m.onnx", "would overwrite"),
        ("check m.onnx --inputs wrong.npz --html wrong.npz", "would overwrite"),
        ("check m.onnx --repro m.onnx/repro", "can't be written"),
        ("check m.onnx --baseline m.onnx", "not a JSON report"),
        ("run m.onnx -o m.onnx", "would overwrite"),
        ("targets --install nothing", "unknown target"),
    ],
)
def test_bad_input_gets_status_2_and_one_line(tmp_path, words, message):
    save(tmp_path / "m.onnx", "fine")
    (tmp_path / "empty.onnx").touch()
    np.savez(tmp_path / "wrong.npz", z=np.ones(3))
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    done = refinterp(tmp_path, words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


def test_shapes_and_options():
    assert parse_shapes(["a=b:0=1x3", "c=2,0", "s="]) == {"a=b:0": (1, 3), "c": (2, 0), "s": ()}
    assert parse_options(["onnxruntime:k=a=b", "empty="]) == {"onnxruntime:k": "a=b", "empty": ""}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a folder"),
        ("model/r", "can't be written"),
        ("n" * 300, "too long"),
        ("link", "overwrite"),
        ("r", "both"),
    ],
    ids=lambda value: value[:20],
)
def test_output_paths_are_tried_first(tmp_path, name, message):
    (tmp_path / "model").touch()
    (tmp_path / "link").symlink_to("model")
    with pytest.raises(BadInput, match=message):
        require_writable({"--json": tmp_path / "r", "--html": tmp_path / name}, lambda: [tmp_path / "model"])


FAILING = """
import sys, refinterp.targets
from refinterp.cli.main import main
refinterp.targets.list_targets = lambda: {}
main()
"""


@pytest.mark.parametrize("fault", ["1 / 0", "sys.exit(0)", "input()"])
def test_an_internal_error_gets_status_3(tmp_path, fault):
    done = refinterp(tmp_path, "targets", python=("-c", FAILING.format(fault)), stdin=subprocess.DEVNULL)
    assert done.returncode == 3 and "internal error" in done.stderr and "Traceback" not in done.stderr


def test_the_traceback_is_there_on_request(tmp_path):
    done = refinterp(tmp_path, "targets", python=("-c", FAILING.format("1 / 0")), env={"REFINTERP_TRACEBACK": "1"})
    assert done.returncode == 3 and "Traceback" in done.stderr


def test_an_interrupt_that_python_drops_is_raised_again(tmp_path):
    finaliser = "type('T', (), {'__del__': lambda _: __import__('signal').raise_signal(2)})"
    fault = f"[{finaliser}() is None, [__import__('time').sleep(0.01) for _ in range(6000)], 1 / 0]"
    done = refinterp(tmp_path, "targets", python=("-c", FAILING.format(fault)))
    assert (done.returncode, done.stderr) == (130, "refinterp: interrupted\n")


def test_help_into_a_closed_pipe_is_quiet(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = refinterp(tmp_path, "--help", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_targets(tmp_path):
    done = refinterp(tmp_path, "targets")
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert done.returncode == 0 and " ready " in rows["onnxruntime"] and " missing " in rows["mxnet"]
