import re
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.targets import open_target
from refinterp.targets.interface import Crashed, Hung, Refused
from refinterp.targets.workers.patience import Patience
from tests.models import make_model, node, normal

FEEDS = {"../x:0": normal(3)}


def model_of(operator):
    return load_model(make_model([node(operator, "../x:0", "y", name="<odd>/name")], FEEDS))


def test_sessions_keep_their_state_and_outlive_another_sessions_failure(backend, tmp_path, capfd):
    spec = backend("""
        print("chatter")
        os.write(1, b"{}\\n")
        inputs[0] += self.runs
        if self.operator == "Abs":
            raise RuntimeError("no Abs here\\nand much more")
        if self.operator == "Neg":
            os.kill(os.getpid(), 11)
        if self.operator == "Exp":
            return []
    """)
    x = FEEDS["../x:0"]
    with open_target(spec) as target, target.load(model_of("Relu"), optimize=False) as session:
        first = session.run(FEEDS)
        with pytest.raises(Refused, match=r"^no Abs here; and much more$"):
            target.run_once(model_of("Abs"), FEEDS, optimize=False)
        with pytest.raises(Refused, match="gave 0 outputs"):
            target.run_once(model_of("Exp"), FEEDS, optimize=False)
        assert np.array_equal(session.run(FEEDS)["y"], x + 2)
        with pytest.raises(Crashed, match="SIGSEGV"):
            target.run_once(model_of("Neg"), FEEDS, optimize=False)
        assert np.array_equal(session.run(FEEDS)["y"], x + 1)
    assert np.array_equal(first["y"], x + 1)
    assert capfd.readouterr() == ("", "")
    [log] = (tmp_path / "cache/logs").iterdir()
    assert "chatter" in log.read_text() and str(log) in target.notes[0]
    assert not list((tmp_path / "tmp").iterdir())


def test_the_death_of_a_converters_own_program_is_a_crash_that_spares_the_worker(backend):
    spec = backend("""
        inputs[0] += self.runs
        if self.operator == "Neg":
            raise type("Crashed", (Exception,), {})("the compiler was killed by SIGSEGV\\nin its last pass")
    """)
    with open_target(spec) as target, target.load(model_of("Relu"), optimize=False) as session:
        session.run(FEEDS)
        with pytest.raises(Crashed, match=r"^the compiler was killed by SIGSEGV; in its last pass$"):
            target.run_once(model_of("Neg"), FEEDS, optimize=False)
        assert np.array_equal(session.run(FEEDS)["y"], FEEDS["../x:0"] + 2)


def test_a_long_wait_shows_its_time_beside_the_step(backend, tmp_path, monkeypatch):
    class Releaser(progress.Listener):
        def working(self, what, done, total):
            if re.fullmatch(r"a step: running \(\d+ s\)", what):
                (tmp_path / "shown").touch()

    spec = backend(f"while not os.path.exists({str(tmp_path / 'shown')!r}): time.sleep(0.01)")
    with open_target(spec) as target, target.load(model_of("Relu"), optimize=False) as session:
        monkeypatch.setattr(progress, "_NOTICEABLE_SECONDS", 0)
        with progress.listening(Releaser()), progress.within("a step"):
            progress.working("running")
            assert list(session.run(FEEDS)) == ["y"]  # the worker would hang if the time were never shown


def test_a_hung_worker_is_replaced(backend):
    with open_target(backend('time.sleep(600 * (self.operator == "Abs"))'), timeout=1.5) as target:
        with pytest.raises(Hung):
            target.run_once(model_of("Abs"), FEEDS, optimize=False)
        assert list(target.run_once(model_of("Relu"), FEEDS, optimize=False)) == ["y"]


def test_patience_grows_with_the_model_and_shrinks_after_a_hang():
    patience = Patience(None)
    tiny, large = patience.seconds(1, 100), patience.seconds(6000, 10**9)
    assert 20 <= tiny <= 30 < large / 10
    with pytest.raises(Hung), patience.request(1, 100):
        raise Hung
    assert patience.seconds(1, 100) < 3 < patience.seconds(6000, 10**9)


def test_a_backend_gets_the_original_names_the_options_and_the_environment(backend, monkeypatch):
    spec = backend("""
        [only] = self.model.graph.node
        variables = [os.environ["MINE"], os.environ["ORT_DISABLE_TELEMETRY"]]
        return {"y": np.array([only.name, only.input[0], self.options["speed"], *variables])}
    """)
    monkeypatch.setenv("MINE", "inherited")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with open_target(spec, options={"speed": "high"}) as target:
        seen = target.run_once(model_of("Relu"), FEEDS, optimize=False)["y"]
    assert seen.tolist() == ["<odd>/name", "../x:0", "high", "inherited", "1"]


def test_a_worker_asks_for_huge_pages_before_the_users_own_tunables(backend, monkeypatch):
    spec = backend("""return {"y": np.array([os.environ["GLIBC_TUNABLES"]])}""")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=0")
    with open_target(spec) as target:
        seen = target.run_once(model_of("Relu"), FEEDS, optimize=False)["y"]
    assert seen.tolist() == ["glibc.malloc.hugetlb=1:glibc.malloc.hugetlb=0"]


def test_a_backend_is_found_in_the_current_folder(backend, tmp_path, monkeypatch):
    spec = backend()
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    with open_target(spec) as target:
        assert np.array_equal(target.run_once(model_of("Relu"), FEEDS, optimize=True)["y"], FEEDS["../x:0"])


@pytest.mark.parametrize(("module", "message"), [("absent", "can't import absent"), ("json", "no function prepare")])
def test_an_unusable_backend_is_bad_input(backend, module, message):
    with open_target(f"backend:{module}") as target, pytest.raises(BadInput, match=message):
        target.load(model_of("Relu"), optimize=False)


PARENT = """
from refinterp.targets import open_target
from tests.targets.test_worker import FEEDS, model_of
with open_target("backend:planted") as target:
    target.run_once(model_of("Relu"), FEEDS, optimize=False)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_parent_leaves_no_process_and_no_file(backend, tmp_path, request, number):
    started = tmp_path / "started"
    backend(f"""
        subprocess.Popen(["sleep", "600"])
        open({str(started)!r}, "w").close()
        sum(range(10**12))  # never lets another thread run
    """)
    command = [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler)\n{PARENT}"]
    with subprocess.Popen(command, cwd=request.config.rootpath, stderr=subprocess.PIPE) as parent:
        while not started.exists():
            assert parent.poll() is None
            time.sleep(0.05)
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(number)
        parent.communicate()
    assert len(family) == 3  # the janitor, the worker and its child
    for _ in range(200):
        if not any(map(is_alive, family)):
            break
        time.sleep(0.05)
    assert not any(map(is_alive, family))
    assert not list((tmp_path / "tmp").iterdir())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
