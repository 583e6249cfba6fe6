"""A child that is forked while another thread is busy must be able to run the oracle."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np
from refinterp import progress
from refinterp.oracle import kernels as k

busy, cpu = threading.Event(), k.open_device("cpu")
rows = np.broadcast_to(1.0, (300, 1000))

def compiling():
    listener = progress.Listener()
    listener.working = lambda *_: busy.set()
    with progress.listening(listener):
        cpu.binary("max", rows, rows)

def using_numba():
    from numba.core.compiler_lock import global_compiler_lock
    with global_compiler_lock:
        busy.set()
        time.sleep(1)

def using_llvm():
    from llvmlite.binding import ffi
    with ffi.lib._lock:
        busy.set()
        time.sleep(1)

def computing():
    cpu.reduce("sum", rows, (1,))
    busy.set()
    cpu.reduce("sum", np.broadcast_to(1.0, (300, 10**12)), (1,))

threading.Thread(target=globals()[sys.argv[1]], daemon=True).start()
busy.wait()
time.sleep(0.1)
if not os.fork():
    signal.alarm(150)
    thread = threading.Thread(target=lambda: print(cpu.reduce("sum", rows, (1,)).sum(), flush=True))
    thread.start()
    thread.join()
    os._exit(0)
print(os.wait()[1])
"""


@pytest.mark.parametrize(
    "activity",
    ["computing", *(pytest.param(name, marks=pytest.mark.slow) for name in ("compiling", "using_numba", "using_llvm"))],
)
def test_a_fork_while_another_thread_is(activity, tmp_path):
    cache = {} if activity == "computing" else {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT, activity],
        env=os.environ | cache | {"NUMBA_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.stdout.split(), done.stderr, done.returncode) == (["300000.0", "0"], "", 0)
