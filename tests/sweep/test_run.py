import os
import tempfile

import psutil
import pytest

from refinterp.sweep.run import sweep, until_saved
from tests.sweep.work import task


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failure_costs_only_its_own_result(jobs):
    report = sweep([task(name) for name in ("a", "bad", "bug", "exit", "b")], "command", jobs=jobs)
    assert [(r.model, r.target, r.verdict, r.bad_input) for r in report.results] == [
        ("a", "t", "pass", False),
        ("bad", "t", "incomplete", True),
        ("bug", "t", "incomplete", False),
        ("exit", "t", "incomplete", False),
        ("b", "t", "pass", False),
    ]
    assert report.results[1].error == "it is empty" and "internal error: KeyError" in report.results[2].error
    assert (report.results[0].version == str(os.getpid())) == (jobs == 1)


def test_dead_and_noisy_processes(tmp_path, monkeypatch, announced, capfd):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(psutil.Process().children())
    report = sweep([task(name) for name in ("die-1", "noisy", "die-2", "a", "b")], "command", jobs=2)
    assert [result.verdict for result in report.results] == ["incomplete", "pass", "incomplete", "pass", "pass"]
    assert "SIGKILL" in report.results[0].error
    assert announced == ["downloading"] and "noise" not in "".join(capfd.readouterr())
    assert set(psutil.Process().children()) <= before and not list(scratch.iterdir())


def test_a_finished_sweep_can_be_resumed_until_its_report_is_saved(tmp_path, cache):
    tasks = [task(name, tmp_path / "log") for name in "ab"]
    with pytest.raises(OSError), until_saved():
        sweep(tasks, "command")
        raise OSError
    with until_saved():
        assert sweep(tasks, "command").verdict == "pass"
    assert (tmp_path / "log").read_text().split() == ["a", "b"] and not list((cache / "sweeps").iterdir())


@pytest.fixture
def interrupted(tmp_path):
    """Interrupts a sweep after a, bad and b. Gives a function that runs it again and says which tasks ran."""
    log = tmp_path / "log"

    def run(command="command", b=""):
        log.write_text("")
        report = sweep([task("a", log), task("bad", log), task("b", log, b), task("stop", log)], command)
        assert [result.verdict for result in report.results] == ["pass", "incomplete", "pass", "pass"]
        return log.read_text().split()

    with pytest.raises(KeyboardInterrupt):
        run()
    (tmp_path / "log.go").touch()
    return run


def test_resumes_what_was_finished_then_forgets(interrupted, announced, cache):
    assert interrupted() == ["bad", "stop"]
    assert announced == ["resumed: 2 of 4 were finished by an interrupted run"]
    assert not list((cache / "sweeps").iterdir())
    assert interrupted() == ["a", "bad", "b", "stop"]


def test_a_changed_file_is_checked_again(interrupted):
    assert interrupted(b="changed") == ["bad", "b", "stop"]


def test_another_command_does_not_resume(interrupted):
    assert len(interrupted("other")) == 4


def test_another_release_does_not_resume(interrupted, monkeypatch):
    monkeypatch.setattr("refinterp.__version__", "99")
    assert len(interrupted()) == 4


def test_other_framework_variables_do_not_resume(interrupted, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "17")
    assert len(interrupted()) == 4


def test_a_torn_journal_loses_only_its_last_entry(interrupted, cache):
    [journal] = (cache / "sweeps").iterdir()
    journal.write_bytes(journal.read_bytes()[:-10])
    assert interrupted() == ["bad", "b", "stop"]


def test_works_without_a_writable_cache(cache, announced):
    cache.write_text("a file")
    assert sweep([task("a"), task("b")], "command").verdict == "pass"
    assert len(announced) == 1 and "can't be resumed" in announced[0]
