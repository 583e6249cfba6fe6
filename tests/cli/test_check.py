import contextlib
import json
import os
import pty
import signal
from xml.etree import ElementTree

import pytest

from tests.cli.harness import BACKEND, finish, refinterp, save, start
from tests.report.samples import HOSTILE_NAMES
from tests.sweep.work import wait_until


def results(folder):
    return json.loads((folder / "r.json").read_text())["results"]


def findings(result):
    return [(finding["kind"], *finding["nodes"]) for finding in result["findings"]]


def test_a_right_model_passes_on_the_default_target(tmp_path):
    save(tmp_path / "m.onnx", "fine")
    done = refinterp(tmp_path, "check m.onnx", python=("-X", "importtime", "-m", "refinterp"))
    assert done.returncode == 0 and done.stdout.startswith("PASS  onnxruntime ")
    assert "all 2 nodes right" in done.stdout and "inputs: x" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnx" in loaded and not loaded & {"jinja2", "distributed", "onnxruntime"}


def test_a_fault_in_every_kind_of_report(tmp_path):
    name = "wrong" + "".join(HOSTILE_NAMES.values()).replace("\ud800", "")
    save(tmp_path / "m.onnx", "fine", name)
    flags = "--json r.json --html out/r.html --junit out/r.xml --repro out/repro"
    done = refinterp(tmp_path, f"check m.onnx -t onnxruntime -t {BACKEND} {flags}", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 1 and done.stdout.startswith("FAIL  m.onnx on 2 targets: 1 fail, 1 pass")
    assert (done.stdout + done.stderr).replace("\n", "").isprintable() and "noise" not in done.stdout + done.stderr
    assert list(map(findings, results(tmp_path))) == [[], [("wrong", name)]]
    assert ElementTree.parse(tmp_path / "out/r.xml").getroot().get("failures") == "1"
    page = (tmp_path / "out/r.html").read_text()
    assert "End-to-end error" in page and 'class="heat"' in page and "<img" not in page
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["m.onnx", "out", "r.json"]


@pytest.mark.parametrize(
    ("name", "flags", "status", "kind"),
    [
        ("refuse", "", 3, "unsupported"),
        ("crash", "", 1, "crashed"),
        pytest.param("hang", "--timeout 2", 1, "crashed", marks=pytest.mark.slow),
    ],
)
def test_a_misbehaving_framework(tmp_path, name, flags, status, kind):
    save(tmp_path / "m.onnx", name)
    done = refinterp(tmp_path, f"check m.onnx -t {BACKEND} --json r.json {flags}")
    assert done.returncode == status and "Traceback" not in done.stderr
    assert findings(results(tmp_path)[0]) == [(kind, name)]


@pytest.mark.slow
def test_a_closed_pipe_loses_neither_the_status_nor_the_files(tmp_path):
    save(tmp_path / "m.onnx", "wrong")
    reader, writer = os.pipe()
    os.close(reader)
    done = refinterp(tmp_path, f"check m.onnx -t {BACKEND} --json r.json", stdout=writer)
    os.close(writer)
    assert (done.returncode, results(tmp_path)[0]["verdict"]) == (1, "fail") and "pipe" not in done.stderr.lower()


def on_a_terminal(tmp_path, command):
    screen, terminal = pty.openpty()
    process = start(tmp_path, command, stdout=terminal, stderr=terminal, env={"TERM": "xterm", "NO_COLOR": ""})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    return finish(tmp_path, process).returncode, shown


@pytest.mark.slow
def test_a_terminal_is_told_of_a_fault_before_it_is_explained(tmp_path):
    save(tmp_path / "m.onnx", "wrong")
    status, shown = on_a_terminal(tmp_path, f"check m.onnx -t {BACKEND}")
    assert status == 1
    assert shown.index(b" fails: 1 fault, at wrong") < shown.index(b"explaining") < shown.index(b"FAIL")
    assert "fails:" not in refinterp(tmp_path, f"check m.onnx -t {BACKEND}").stderr


@pytest.mark.slow
def test_a_terminal_gets_progress_and_colour(tmp_path):
    save(tmp_path / "m.onnx", "fine")
    status, shown = on_a_terminal(tmp_path, "check m.onnx")
    assert status == 0
    _, *statuses, report = shown.split(b"\r\x1b[K")
    assert any(statuses) and report.startswith(b"\x1b[1;32mPASS")


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_an_interrupt_leaves_nothing(tmp_path, number, send):
    save(tmp_path / "m.onnx", "hang")
    process = start(tmp_path, f"check m.onnx -t {BACKEND} --json r.json")
    wait_until((tmp_path / "hanging").exists)
    send(process.pid, number)
    done = finish(tmp_path, process)
    assert (done.returncode, done.stdout) == (130, "") and done.stderr.endswith("refinterp: interrupted\n")
    assert "Traceback" not in done.stderr and not (tmp_path / "r.json").exists()


@pytest.mark.slow
def test_a_baseline_fails_only_on_regressions(tmp_path):
    save(tmp_path / "m.onnx", "wrong1", "wrong2")
    command = f"check m.onnx -t {BACKEND}"
    assert refinterp(tmp_path, f"{command} --option mended=wrong2 --json old.json").returncode == 1
    same = refinterp(tmp_path, f"{command} --option mended=wrong2 --baseline old.json")
    assert same.returncode == 0 and same.stdout.startswith("PASS  no regression")
    other = refinterp(tmp_path, f"{command} --option mended=wrong1 --baseline old.json")
    assert other.returncode == 1 and "new    Relu wrong2" in other.stdout and "fixed  Relu wrong1" in other.stdout


def test_a_bad_model_among_several_costs_only_its_own_result(tmp_path):
    save(tmp_path / "zoo/a.onnx", "fine")
    (tmp_path / "zoo/b.onnx").touch()
    done = refinterp(tmp_path, "check zoo missing.onnx --json r.json")
    assert done.returncode == 2 and "2 bad input, 1 pass" in done.stdout
    assert [(r["model"], r["target"], r["verdict"]) for r in results(tmp_path)] == [
        ("zoo/a.onnx", "onnxruntime", "pass"),
        ("zoo/b.onnx", "onnxruntime", "incomplete"),
        ("missing.onnx", "onnxruntime", "incomplete"),
    ]


@pytest.mark.slow
def test_an_interrupted_parallel_sweep_resumes_but_not_for_a_changed_model(tmp_path):
    for model, name in zip("abcd", ["fine", "fine", "wrong", "hang"], strict=True):
        save(tmp_path / f"zoo/{model}/model.onnx", name)
    command = f"check zoo -t {BACKEND} --jobs 2 --timeout 200 --json r.json --repro repro"
    process = start(tmp_path, command)
    journals = tmp_path / ".cache/sweeps"
    wait_until((tmp_path / "hanging").exists)
    wait_until(lambda: any(len(path.read_text().strip().split("\n")) == 3 for path in journals.glob("*")))
    os.killpg(process.pid, signal.SIGINT)
    assert finish(tmp_path, process).returncode == 130

    (tmp_path / "go").touch()
    save(tmp_path / "zoo/b/model.onnx", "wrong")
    done = refinterp(tmp_path, command)
    assert done.returncode == 1 and "resumed: 2 of 4" in done.stderr
    assert [result["verdict"] for result in results(tmp_path)] == ["pass", "fail", "fail", "pass"]
    reproducers = {finding["reproducer"] for result in results(tmp_path) for finding in result["findings"]}
    assert len(reproducers) == 2 and not list(journals.iterdir())
