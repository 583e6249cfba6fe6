"""A full disk, a kill, a pipe or a careless path costs as little as it can."""

import json
import os
import resource
import signal

import numpy as np
import onnx
import pytest

from tests.cli.harness import BACKEND, finish, refinterp, save, start
from tests.golden.folders import contents, dense_net, golden
from tests.models import make_model, node, normal, parse
from tests.sweep.work import wait_until


def with_files_up_to(size):
    """A write beyond this size fails, as on a full disk."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_a_report_that_cannot_be_written_costs_neither_the_answer_nor_the_others(tmp_path):
    save(tmp_path / "m.onnx", "wrong")
    done = refinterp(tmp_path, f"check m.onnx -t {BACKEND} --json /dev/full --junit r.xml")
    assert done.stdout.startswith("FAIL") and "/dev/full can't be written: No space left" in done.stderr
    assert done.returncode == 2 and "<failure" in (tmp_path / "r.xml").read_text()


def test_a_reproducer_that_cannot_be_written_costs_only_itself(tmp_path):
    """The backend is called after the folder was tried, and puts a file in its place."""
    save(tmp_path / "m.onnx", "wrong", "hang")
    process = start(tmp_path, f"check m.onnx -t {BACKEND} --timeout 200 --json r.json --repro out/repro")
    wait_until((tmp_path / "hanging").exists)
    (tmp_path / "out").touch()
    (tmp_path / "go").touch()
    done = finish(tmp_path, process)
    [result] = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (done.returncode, result["verdict"]) == (1, "fail")
    assert any(note.startswith("no reproducer for wrong: out/repro can't be written") for note in result["notes"])


@pytest.mark.parametrize("large", ["weights", "outputs"])
def test_a_full_temporary_folder_is_named_and_no_target_is_blamed(tmp_path, large):
    weights = {"w": normal(4_000_000)} if large == "weights" else {"w": np.array([4_000_000])}
    model = make_model(
        [node("Add" if large == "weights" else "Expand", "x, w", "y")], {"x": normal(1)}, weights=weights
    )
    onnx.save(model, tmp_path / "m.onnx")
    done = refinterp(tmp_path, "check m.onnx", **with_files_up_to(8_000_000))
    assert done.returncode == 3
    assert f"the temporary folder {tmp_path / '.tmp'} is full" in " ".join((done.stdout + done.stderr).split())


def test_a_golden_on_a_full_disk_names_its_folder_and_leaves_nothing(tmp_path):
    onnx.save(make_model([node("Neg", "x", "y")], {"x": normal(4_000_000)}), tmp_path / "m.onnx")
    done = refinterp(tmp_path, "golden m.onnx -o g", **with_files_up_to(8_000_000))
    assert done.returncode == 2 and "g/test_data_set_0/input_0.pb can't be written" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"m.onnx", ".tmp", ".cache"}


def test_kill_9_leaves_no_partial_folder(tmp_path):
    body = "g (int64 i, bool c, float[1] s) => (bool d, float[1] t) { d = Identity(c) t = Sin(s) }"
    slow = parse(f"g (float[1] x) => (float[1] y) {{ y = Loop <body = {body}> (n, yes, x) }}", n=90_000, yes=True)
    onnx.save(slow, tmp_path / "m.onnx")
    process = start(tmp_path, "golden m.onnx -o g")
    wait_until(lambda: list(tmp_path.glob(".*.partial/new")))
    process.send_signal(signal.SIGKILL)
    assert finish(tmp_path, process).returncode == -signal.SIGKILL
    wait_until(lambda: not list(tmp_path.glob(".*.partial")), 20)
    assert not (tmp_path / "g").exists()


@pytest.mark.parametrize(
    "words",
    [
        "check g --json g/manifest.json",
        "check g/model.onnx --html g/test_data_set_0/output_0.pb",
        "verify g --junit g/manifest.json",
        "run g -o g/test_data_set_0/oracle/output_0.npz",
    ],
)
def test_no_output_replaces_a_part_of_a_golden(tmp_path, words):
    golden(tmp_path / "g", dense_net())
    before = contents(tmp_path / "g")
    done = refinterp(tmp_path, words)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True) and contents(tmp_path / "g") == before


def test_a_pipe_gets_every_cause(tmp_path):
    operators = ["Sin", "Cos", "Tanh", "Exp", "Neg", "Erf", "Sigmoid", "Softplus", "Atan", "Sinh"]
    nodes = [node(operator, "x", f"wrong{operator}") for operator in operators]
    onnx.save(make_model(nodes, {"x": normal(4, 8)}, [each.name for each in nodes]), tmp_path / "m.onnx")
    done = refinterp(tmp_path, f"check m.onnx -t {BACKEND}")
    assert done.stdout.count("worst at") == len(operators)


def test_a_temporary_folder_that_is_not_utf_8_is_bad_input(tmp_path):
    save(tmp_path / "m.onnx", "fine")
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    done = refinterp(tmp_path, "check m.onnx", env={"TMPDIR": str(folder)})
    assert done.returncode == 2 and "is not UTF-8" in done.stderr
