"""The processor that kernels are compiled for. It follows numba's environment variables without importing numba."""

import os
import platform
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm


class Tile(NamedTuple):
    """The block of a product that stays in registers: `rows` by `vectors` vectors of `lanes` float64 each."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


TILES = {"avx512f": Tile(8, 3, 8), "avx": Tile(6, 2, 4), "neon": Tile(6, 4, 2), "plain": Tile(4, 2, 2)}

DEPTH = 256
"""The terms of a sum that are packed at a time. A tile's rows of that length fit the first-level cache."""
PITCH = DEPTH + 8
"""From one packed row of the left operand to the next. The gap keeps the rows in different cache sets."""
CHUNK = 128
"""The terms that a product with packed codes widens at a time, so that a panel fits the first-level cache."""
BLOCK = 36 * 1024
"""The most elements in a packed block of a product's right operand, which should fit the second-level cache."""
RESTING = 128 * 1024
"""The most elements in a task whose sums take several blocks."""
COLUMNS = 1024
"""The most columns in one task."""

CURVES = ("exp", "sigmoid", "tanh", "erf", "sqrt")
FOLDS = ("sum", "peak")
"""Along a row. A peak is the maximum that a softmax subtracts, which may miss a NaN."""
ARITHMETIC = ("add", "sub", "mul", "div", "max", "min")
OPCODES = [*((name, "v") for name in CURVES + FOLDS), *product(ARITHMETIC, ("vv", "vn", "nv"))]
"""The steps of a program. Each operand is a row of values, "v", or one number for the row, "n"."""

_REPORTED = ("avx2", "fma", "avxvnni", "avx512f", "avx512vnni", "avx512bf16", "avx512fp16", "amx-int8", "amx-bf16",
             "neon", "dotprod", "i8mm", "bf16", "fullfp16", "sve")  # fmt: skip


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM can't read them on every system
        return ""


@cache
def target() -> tuple[str, str]:
    """LLVM's name for the processor, and its feature flags."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    return name, os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else _host_features())


@cache
def tile() -> Tile:
    features = target()[1].split(",")
    fallback = "neon" if platform.machine().lower() in ("arm64", "aarch64") else "plain"
    return TILES[next((name for name in TILES if f"+{name}" in features), fallback)]


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = target()
    family = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if family.name.startswith("x86") else "default"  # what LLVM's loader handles
    return family.create_target_machine(name, features, opt=3, reloc=relocation, jit=True)


def thread_count() -> int:
    with suppress(KeyError, ValueError):
        return max(1, int(os.environ["NUMBA_NUM_THREADS"]))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def describe_cpu() -> str:
    """The processor's name, and the vector features by which frameworks choose their code."""
    name = platform.machine()
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    features = _host_features().split(",")
    details = [llvm.get_host_cpu_name(), *(feature for feature in _REPORTED if f"+{feature}" in features)]
    return f"{name} ({', '.join(details)})"
