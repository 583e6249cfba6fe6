"""Times one engine in a process of its own, so that engines share no threads and no memory.

This module needs only NumPy, because PyTorch's environment loads it too.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent


class Timing(NamedTuple):
    seconds: float
    """The median of the warm runs."""
    memory: int
    """The peak resident bytes of the whole process, loading included."""
    output: np.ndarray


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def report(run: Callable[[], np.ndarray], output: str, runs: int) -> None:
    """The engine's side of `time_engine`."""
    np.save(output, run())
    seconds = statistics.median(timed(run) for _ in range(runs))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, memory]))


def time_engine(
    engine: str, model: Path, feeds: Path, runs: int, *, python: Path | str = sys.executable, device: str = "cpu"
) -> Timing:
    """`engine` is a module of this package that takes MODEL FEEDS.npz OUTPUT.npy RUNS DEVICE."""
    output = feeds.with_suffix(f".{engine}.npy")
    printed = execute([python, "-m", f"benchmarks.{engine}", model, feeds, output, runs, device])
    seconds, memory = json.loads(printed.splitlines()[-1])
    return Timing(seconds, memory, np.load(output, mmap_mode="r"))


def execute(command: list[object], environment: dict[str, str] | None = None, status: int = 0) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(words)} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def print_table(header: list[str], rows: dict[str, list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *([label, *cells] for label, cells in rows.items())):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
