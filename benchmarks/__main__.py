"""The CPU benchmark. It prints the tables of docs/performance.md.

    python -m benchmarks [engines] [processes] [scaling]

The first run fetches the models and builds an environment for PyTorch; see scripts/fetch_models.py.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import Timing, execute, print_table, time_engine, timed
from benchmarks.workloads import TITLES, Workload, chain, real
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.oracle.kernels.cpu.host import thread_count
from scripts.fetch_models import export, torch_python

REFINTERP: list[object] = [sys.executable, "-m", "refinterp"]
TURNS = 7
"""PyTorch and the oracle take turns, so that a shared host's slow spells fall on both."""


def engines(folder: Path) -> None:
    workloads = [real(name, folder) for name in TITLES]
    files = [path for workload in workloads for path in workload]
    rate, *flops = map(float, execute([sys.executable, "-m", "benchmarks.limit", *files]).split())
    columns = [_compare(workload, count / rate) for workload, count in zip(workloads, flops, strict=True)]
    print(f"OpenBLAS multiplies float64 matrices at {rate / 1e9:.0f} GFLOP/s.\n")
    print_table(["", *TITLES.values()], {label: [column[label] for column in columns] for label in columns[0]})


def _compare(workload: Workload, limit: float) -> dict[str, str]:
    reference = time_engine("reference", *workload, 3)
    turns = [
        (time_engine("pytorch", *workload, 11, python=torch_python()), time_engine("oracle", *workload, 11))
        for _ in range(TURNS)
    ]
    pytorch, oracle = (sorted(timings, key=lambda t: t.seconds)[TURNS // 2] for timings in zip(*turns, strict=True))
    difference = np.abs(oracle.output - pytorch.output).max() / np.abs(pytorch.output).max()
    return {
        "onnx.reference, float64": _cost(reference),
        "PyTorch, float64": _cost(pytorch),
        "**refinterp**": _cost(oracle),
        "the limit": f"{limit:.3f} s",
        "times as fast as onnx.reference": f"{reference.seconds / oracle.seconds:.1f}",
        "times as fast as PyTorch": f"{pytorch.seconds / oracle.seconds:.2f}",
        "refinterp's time over the limit": f"{oracle.seconds / limit:.2f}",
        "largest difference from PyTorch, over the largest output": f"{difference:.0e}",
    }


def _cost(timing: Timing) -> str:
    return f"{timing.seconds:.3f} s, {timing.memory / 1e6:.0f} MB"


def processes(folder: Path) -> None:
    resnet = real("resnet50", folder)
    comparison = [export("resnet50", "pt2"), resnet.model, "--inputs", resnet.feeds, "--python", torch_python()]
    commands: dict[str, list[object]] = {
        "`refinterp compare`, ResNet-50 in PyTorch and its export": [*REFINTERP, "compare", *comparison],
        "`refinterp check`, ResNet-50": _check(resnet),
        "onnxruntime, onnx.reference and `allclose`, ResNet-50": [sys.executable, "-m", "benchmarks.allclose", *resnet],
        "`refinterp check`, one MatMul": _check(chain(1, folder)),
        '`python -c "import onnx, numba, onnxruntime"`': [sys.executable, "-c", "import onnx, numba, onnxruntime"],
        "`refinterp --help`": [*REFINTERP, "--help"],
    }
    memory = [_peak_memory(command) for command in commands.values()]  # which also warms every cache
    rounds = [[_duration(command) for command in commands.values()] for _ in range(3)]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    rows = {
        label: [f"{t:.2f} s", f"{m / 1e6:.0f} MB", ""] for label, t, m in zip(commands, seconds, memory, strict=True)
    }
    for index in (0, 1, 3):
        list(rows.values())[index][2] = f"{seconds[index] / seconds[index + 1]:.2f}"
    first = _duration(_check(resnet), NUMBA_CACHE_DIR=str(folder / "empty cache"))
    rows["first `refinterp check` of ResNet-50, with compilation"] = [f"{first:.1f} s", "", ""]
    print_table(["Whole process", "Time", "Peak memory", "Time over the next row's"], rows)


def scaling(folder: Path) -> None:
    pairs = {
        "ResNet-50, batch 1 to 10": [real("resnet50", folder, batch) for batch in (1, 10)],
        "600 to 6,000 small nodes": [chain(length, folder) for length in (600, 6000)],
    }
    rows = {}
    for title, pair in pairs.items():
        oracle = [time_engine("oracle", *workload, 5)[:2] for workload in pair]
        memory = [_peak_memory(_check(workload)) for workload in pair]
        check = list(zip([_duration(_check(workload)) for workload in pair], memory, strict=True))
        for label, ((t1, m1), (t2, m2)) in {"warm oracle": oracle, "`refinterp check`": check}.items():
            rows[f"{label}: {title}"] = [
                f"{t1:.3g} to {t2:.3g} s", f"{t2 / t1:.1f}", f"{m1 / 1e6:.0f} to {m2 / 1e6:.0f} MB", f"{m2 / m1:.1f}",
            ]  # fmt: skip
    print_table(["Ten times the work", "Time", "Growth", "Peak memory", "Growth"], rows)


def _check(workload: Workload) -> list[object]:
    return [*REFINTERP, "check", workload.model, "--inputs", workload.feeds]


def _duration(command: list[object], **variables: str) -> float:
    return timed(lambda: execute(command, os.environ | variables))


def _peak_memory(command: list[object]) -> int:
    """The resident bytes of a command and its workers together. Sampling takes time, so this run is never timed."""
    peak = 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(execute, command)
        while not running.done():
            with suppress(psutil.Error):  # a process ended meanwhile
                peak = max(peak, sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))
            time.sleep(0.02)
    running.result()
    return peak


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (engines, processes, scaling)}
    if unknown := set(names) - set(parts):
        sys.exit(f"unknown part {', '.join(sorted(unknown))}; choose from {', '.join(parts)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the competitors back
        os.environ.pop(variable, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    print(f"{describe_cpu()}, {thread_count()} threads.\n")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
