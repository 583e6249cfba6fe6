"""The CPU benchmark. It prints the tables of docs/performance.md.

    python -m benchmarks [engines] [checks] [faults] [processes] [scaling]

The first run fetches the models and builds an environment for PyTorch; see scripts/fetch_models.py.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.checks import checks, faults
from benchmarks.commands import REFINTERP, Command, Cost, check, costs, duration
from benchmarks.timing import Timing, execute, print_table, time_engine
from benchmarks.workloads import TITLES, Workload, chain, real
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.oracle.kernels.cpu.host import thread_count
from scripts.fetch_models import export, torch_python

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
    commands = {
        "`refinterp compare`, ResNet-50 in PyTorch and its export": Command([*REFINTERP, "compare", *comparison]),
        "`refinterp check`, ResNet-50 with generated inputs": Command([*REFINTERP, "check", resnet.model]),
        "`refinterp check`, one MatMul": check(chain(1, folder)),
        '`python -c "import onnx, onnxruntime"`': Command([sys.executable, "-c", "import onnx, onnxruntime"]),
        "`refinterp --help`": Command([*REFINTERP, "--help"]),
    }
    rows = {label: [str(cost)] for label, cost in costs(commands, rounds=3).items()}
    first = duration(check(resnet), NUMBA_CACHE_DIR=str(folder / "empty cache"))
    rows["the first `refinterp check` of ResNet-50, with compilation"] = [f"{first:.1f} s"]
    print_table(["Whole process", "Time and peak memory"], rows)


def scaling(folder: Path) -> None:
    pairs = {
        "ResNet-50, batch 1 to 10": [real("resnet50", folder, batch) for batch in (1, 10)],
        "600 to 6,000 small nodes": [chain(length, folder) for length in (600, 6000)],
    }
    found: dict[str, list[Cost]] = {}
    for title, pair in pairs.items():
        found[f"warm oracle: {title}"] = [Cost(*time_engine("oracle", *workload, 5)[:2]) for workload in pair]
        found[f"`refinterp check`: {title}"] = _once(*map(check, pair))
    first, *others = (real("minilm", folder, seed=seed) for seed in range(10))
    more = [word for workload in others for word in ("--inputs", workload.feeds)]
    found["`refinterp check`: MiniLM, 1 to 10 input sets"] = _once(check(first), check(first, *more))
    rows = {
        label: [f"{t1:.3g} to {t2:.3g} s", f"{t2 / t1:.1f}", f"{m1 / 1e6:.0f} to {m2 / 1e6:.0f} MB", f"{m2 / m1:.1f}"]
        for label, ((t1, m1), (t2, m2)) in found.items()
    }
    print_table(["Ten times the work", "Time", "Growth", "Peak memory", "Growth"], rows)


def _once(small: Command, large: Command) -> list[Cost]:
    return list(costs({"small": small, "large": large}, rounds=1).values())


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (engines, checks, faults, processes, scaling)}
    if unknown := set(names) - set(parts):
        sys.exit(f"unknown part {', '.join(sorted(unknown))}; choose from {', '.join(parts)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the competitors back
        os.environ.pop(variable, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    print(f"{describe_cpu()}, {thread_count()} threads.\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or parts:
            with ProcessPoolExecutor(1) as pool:  # a process inherits the peak memory of the one that starts it
                pool.submit(parts[name], Path(folder)).result()


if __name__ == "__main__":
    main(sys.argv[1:])
