import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from refinterp.errors import BadInput, RefinterpError
from refinterp.sweep.run import sweep
from tests.cli.harness import KERNELS, ROOT, refinterp, save
from tests.sweep.work import task, wait_until


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, in a folder of their own."""
    from distributed import Client

    (home := tmp_path / "cluster").mkdir()
    processes, address_file = [], home / "scheduler.json"

    def start(role, *flags):
        command = [sys.executable, "-m", "dask", role, "--host", "127.0.0.1", "--scheduler-file", address_file]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *flags]
        variables = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(home), "NUMBA_CACHE_DIR": KERNELS}
        processes.append(subprocess.Popen(command, cwd=home, env=variables, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        wait_until(lambda: address_file.exists() and address_file.read_text().strip().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, scheduler=processes[0], workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_check_on_a_cluster(cluster, tmp_path):
    save(tmp_path / "zoo/a.onnx", "fine")
    save(tmp_path / "zoo/b.onnx", "wrong")
    (tmp_path / "zoo/c.onnx").write_text("junk")
    done = refinterp(tmp_path, "check zoo -t backend:tests.cli.backend --json r.json --scheduler", cluster.address)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (done.returncode, [r["verdict"] for r in results]) == (1, ["pass", "fail", "incomplete"])


@pytest.mark.slow
def test_a_dead_task_or_worker_costs_no_other_result(cluster, tmp_path):
    log = tmp_path / "log"
    tasks = [task(name, log) for name in ("wait-1", "wait-2", "die", "bad", "a")]
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sweep, tasks, "command", scheduler=cluster.address)
        wait_until(lambda: log.exists() and "wait" in log.read_text())
        busy = next(worker for worker in cluster.workers if psutil.Process(worker.pid).children())
        busy.kill()
        Path(f"{log}.go").touch()
        results = running.result().results
    assert [result.verdict for result in results] == ["pass", "pass", "incomplete", "incomplete", "pass"]
    assert "SIGKILL" in results[2].error and results[3].bad_input


@pytest.mark.slow
def test_losing_the_scheduler_is_an_error(cluster, tmp_path):
    log = tmp_path / "log"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sweep, [task("wait", log)], "command", scheduler=cluster.address)
        wait_until(log.exists)
        cluster.scheduler.kill()
        with pytest.raises(RefinterpError, match="went away"):
            running.result()


@pytest.mark.slow
def test_an_unreachable_scheduler():
    with socket.socket() as reserved:  # bound, and not listening
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(BadInput, match="can't reach a Dask scheduler"):
            sweep([task("a")], "command", scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


def test_without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(BadInput, match=r"needs Dask.*\[dask\]"):
        sweep([task("a")], "command", scheduler="unused")
