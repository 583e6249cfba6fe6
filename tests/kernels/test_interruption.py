"""Ctrl-C in a kernel. Each piece of work would take hours, though its operands are views of a few bytes."""

import itertools
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from refinterp.oracle import kernels as k
from refinterp.oracle.kernels import integers
from refinterp.oracle.kernels.cpu import CpuKernels, interruption, threads
from refinterp.oracle.kernels.cpu.layout import walk
from refinterp.oracle.kernels.interface import Window
from tests.models import parse

ROOT = Path(__file__).parents[2]
PATIENCE = 120


def ones(*shape, dtype=np.float64):
    return np.broadcast_to(np.ones((), dtype), shape)


def window(size):
    return Window((size, size), (1, 1), (1, 1), (0, 0), (300, 300))


WORK = {
    "product": lambda n: k.matmul(ones(300, n * n), ones(n * n, 300)),
    "product of one element each": lambda n: k.matmul(ones(2, n**3), ones(n**3, 1)),
    "many short products": lambda n: k.matmul(ones(10 * n, 2, 100 * n), ones(10 * n, 100 * n, 2)),
    "product of integers": lambda n: k.matmul(ones(3000, 50 * n, dtype=int), ones(50 * n, 3000, dtype=int)),
    "convolution": lambda n: k.conv(ones(1, 1, n + 299, n + 299), ones(2, 1, n, n), None, window(n), 1),
    "pool": lambda n: k.pool("max", ones(1, 1, n + 299, n + 299), window(n)),
    "reduction": lambda n: k.reduce("sum", ones(3000, n, n), (1, 2)),
    "reduction to one number": lambda n: k.reduce("sum", ones(n, n, n)),
}
SCRIPT = """
import sys, threading, time
from refinterp.oracle import kernels as k
from tests.kernels.test_interruption import WORK, ones

with k.using(k.open_device("cpu")):
    k.reduce("sum", ones(300, 1000), 1), WORK[sys.argv[1]](1)
    try:
        print("compiled", flush=True)
        WORK[sys.argv[1]](30_000)
    except KeyboardInterrupt:
        while any(thread.name == "refinterp-long-kernel" for thread in threading.enumerate()):
            time.sleep(0.01)
        print(set(k.reduce("sum", ones(300, 1000), 1).ravel().tolist()))
"""


def interrupt_when_busy(process):
    """After a second of processor time, nothing but the kernel can be running."""
    try:
        watched, deadline = psutil.Process(process.pid), time.monotonic() + PATIENCE
        start = watched.cpu_times().user
        while watched.cpu_times().user < start + 1:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        return process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()


@pytest.fixture(autouse=True)
def _no_limit_on_work(monkeypatch):
    monkeypatch.setenv("REFINTERP_MAX_WORK", str(10**18))


@pytest.mark.parametrize("name", WORK)
def test_the_kernel_ends_and_the_next_one_is_right(name):
    with subprocess.Popen([sys.executable, "-c", SCRIPT, name], cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "compiled\n"
        assert (interrupt_when_busy(process), process.returncode) == ("{1000.0}\n", 0)


COMMAND = """
from refinterp.cli.main import main
from refinterp.oracle.kernels.cpu import sums

run = sums._run
sums._run = lambda *arguments: print("compiled", flush=True) or run(*arguments)
main()
"""


def test_the_command_ends_with_status_130(tmp_path):
    graph = "g (float[1,1,3000,3000] x) => (float[1,1,1501,1501] y) { y = AveragePool<kernel_shape=[1500,1500]>(x) }"
    onnx.save(parse(graph), tmp_path / "pool.onnx")
    command = [sys.executable, "-c", COMMAND, "run", "pool.onnx"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        while (line := process.stdout.readline()) != "compiled\n":
            assert line
        interrupt_when_busy(process)
        assert process.returncode == 130


@pytest.mark.parametrize(
    ("name", "arguments", "operands"),
    [
        (("maps", "elementwise", "exp"), (8, 8, *[walk([8], [8])] * 3), 3),
        (("rows", "softmax"), (2, 4, 4), 1),
        (("rows", "standardize"), (2, 4, 4), 4),
        (("rows", "running", "sum"), (8, 4, 1), 0),
    ],
)
def test_the_kernels_whose_work_is_bounded_by_memory_heed_the_flag_too(monkeypatch, name, arguments, operands):
    def untouched(flag):
        monkeypatch.setattr(threads, "run_interruptibly", lambda launch: launch(np.array([flag])))
        result = np.full(8, 7.0)
        threads.Job(name, 1, *arguments, work=interruption.LONG + 1)(result, *np.ones((operands, 8)))
        return (result == 7).all()

    assert (untouched(1), untouched(0)) == (True, False)


def test_long_kernels_from_several_threads():
    x = np.broadcast_to(np.arange(64.0)[:, None], (64, interruption.LONG // 31))
    with ThreadPoolExecutor(3) as pool:
        sums = list(pool.map(lambda _: CpuKernels().reduce("sum", x, (1,)).ravel().tolist(), range(3)))
    assert sums == [[row * x.shape[1] for row in range(64)]] * 3


@pytest.mark.parametrize("count", [1, 2, 3])
def test_rounds_of_tasks_leave_none_out(monkeypatch, count):
    monkeypatch.setattr(threads, "COUNT", count)
    x, result = np.arange(1.0, 24), np.zeros(23)
    job = threads.Job(("maps", "elementwise", "add"), 23, 23, 1, *[walk([23], [8])] * 3, work=10 * interruption.LONG)
    job(result, x, x, x)
    assert result.tolist() == list(range(2, 48, 2))


def interrupt_at(step):
    """A trace function that raises KeyboardInterrupt at one line of a wait, after the kernel's thread has started."""
    lines, starting = itertools.count(), {threading.Thread.__init__.__code__, threading.Thread.start.__code__}

    def trace(frame, event, _):
        callers = {outer.f_code for outer, _ in traceback.walk_stack(frame)}
        if event == "line" and not callers & starting and next(lines) == step:
            raise KeyboardInterrupt
        return trace

    return trace


def test_the_kernels_thread_ends_wherever_the_interruption_falls(monkeypatch):
    monkeypatch.setattr(interruption, "_GLANCE", 0.001)
    monkeypatch.setattr(interruption, "_PATIENCE", 0.01)
    started = []

    def launch(stop):
        started.append(threading.current_thread())
        while not stop[0]:
            time.sleep(0.001)

    for step in range(120):
        before = sys.gettrace()
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt_at(step))
            interruption.run_interruptibly(launch)
        sys.settrace(before)
        for thread in started:
            thread.join(PATIENCE)
            assert not thread.is_alive(), step
    assert len(started) > 100


def test_an_error_on_the_kernels_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        interruption.run_interruptibly(lambda _: 1 / 0)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint32])
@pytest.mark.parametrize(("left", "right"), [((7, 30), (30, 5)), ((9, 1, 2, 3), (4, 3, 11)), ((3, 0), (0, 2))])
def test_a_product_of_integers_in_parts_wraps_as_a_whole_one_does(monkeypatch, dtype, left, right):
    monkeypatch.setattr(integers, "_PART", 10)
    a, b = (np.random.default_rng(0).integers(np.iinfo(dtype).max, size=size, dtype=dtype) for size in (left, right))
    np.testing.assert_array_equal(integers.matmul(a, b), a @ b, strict=True)
