"""What is done while a worker starts or works."""

import subprocess
import sys
import time

import psutil
import pytest

from refinterp.errors import BadInput
from refinterp.targets import open_target
from refinterp.targets.agenda import Agenda
from refinterp.targets.interface import Hung, Refused
from refinterp.targets.workers.head_start import head_start
from refinterp.waiting import meanwhile
from tests.targets.test_worker import FEEDS, model_of


def test_steps_are_taken_while_the_worker_is_busy_and_the_rest_afterwards(backend, tmp_path):
    def steps():
        (tmp_path / "taken").touch()  # the worker would hang without it
        yield from range(100_000)

    spec = backend(f"while not os.path.exists({str(tmp_path / 'taken')!r}): time.sleep(0.01)")
    with open_target(spec) as target, target.load(model_of("Relu"), optimize=False) as session:
        with meanwhile(steps()) as work:
            assert list(session.run(FEEDS)) == ["y"]
        assert work.results == list(range(100_000))


def test_the_error_of_a_step_is_not_the_targets(backend):
    def steps():
        yield 1
        raise BadInput("of the oracle")

    with open_target(backend("time.sleep(0.1); inputs[0] += self.runs")) as target:
        session = target.load(model_of("Relu"), optimize=False)
        with pytest.raises(BadInput, match="of the oracle"), meanwhile(steps()):
            first = session.run(FEEDS)
        assert (session.run(FEEDS)["y"] > first["y"]).all()  # the same process


def test_a_long_step_neither_makes_nor_hides_a_hang(backend):
    with open_target(backend('time.sleep(600 if self.operator == "Abs" else 1.2)'), timeout=1) as target:
        with target.load(model_of("Relu"), optimize=False) as session, meanwhile(map(time.sleep, [1.1])):
            assert list(session.run(FEEDS)) == ["y"]
        with pytest.raises(Hung), meanwhile(map(time.sleep, [0.1] * 3)):
            target.run_once(model_of("Abs"), FEEDS, optimize=False)


def test_a_planned_run_is_handed_out_once_and_so_is_its_failure():
    def refusing():
        raise Refused("no")

    agenda = Agenda()
    agenda.plan("right", lambda: {"when": "planned"})
    agenda.plan("refused", refusing)
    assert agenda.alongside(range(3)) == [0, 1, 2]
    with pytest.raises(Refused):
        agenda.take("refused", dict)
    assert [agenda.take("right", dict) for _ in range(2)] == [{"when": "planned"}, {}]


def workers():
    return {child.pid for child in psutil.Process().children() if "-u" in child.cmdline()}


def test_a_head_start_serves_only_the_same_target_and_leaves_nothing():
    before = workers()
    with head_start("onnxruntime", {"threads": "1"}, None):
        [early] = workers() - before
        with open_target("onnxruntime"):
            assert len(workers() - before) == 2
        with open_target("onnxruntime", options={"threads": "1"}):
            assert workers() - before == {early}
    with head_start("onnxruntime", {}, None):
        assert workers() - before
    assert workers() == before


@pytest.mark.parametrize("spec", ["nonsense", "recorded:dump.npz", "command:true", "onnxruntime@1.17.3"])
def test_a_head_start_installs_nothing_and_leaves_errors_to_the_check(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path / "empty"))
    before = workers()
    with head_start(spec, {}, None):
        assert workers() == before and not (tmp_path / "empty").exists()


def test_a_head_start_comes_before_the_import_of_onnx():
    code = "import sys, refinterp.cli.main, refinterp.targets.workers.head_start; sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
