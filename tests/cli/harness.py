"""Runs the command line as a process, in a test's folder, and sees that it leaves nothing behind."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import onnx
import psutil

from refinterp.cache import cache_folder
from tests.models import make_model, node, normal
from tests.sweep.work import wait_until

ROOT = Path(__file__).parents[2]
BACKEND = "backend:tests.cli.backend"
KERNELS = os.environ.get("NUMBA_CACHE_DIR") or str(cache_folder())
"""Each test has a cache of its own, but shares the compiled kernels."""


def save(path, *names):
    """A model in which each named Relu follows a Neg of the input."""
    nodes = [node("Neg", "x", "negated"), *(node("Relu", "negated", f"y{i}", name) for i, name in enumerate(names))]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(nodes, {"x": normal(4, 8)}, [f"y{i}" for i in range(len(names))]), path)


def start(folder, words, *more, env=(), python=("-m", "refinterp"), **streams):
    (folder / ".tmp").mkdir(exist_ok=True)
    own = {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder / ".tmp"), "REFINTERP_CACHE": str(folder / ".cache")}
    own["NUMBA_CACHE_DIR"] = KERNELS
    return subprocess.Popen(
        [sys.executable, *python, *words.split(), *more],
        cwd=folder,
        env={**os.environ, **own, **dict(env)},
        text=True,
        start_new_session=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    )


def finish(folder, process):
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    wait_until(lambda: not _processes_in(folder), 20)
    assert not list((folder / ".tmp").iterdir())
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def refinterp(folder, words, *more, **options):
    return finish(folder, start(folder, words, *more, **options))


def _processes_in(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] * (process.cwd() == str(folder) and process.pid != os.getpid())
    return found
