"""Counts the bytes that cross the bus in a warm run of the real models. It needs no GPU.

    NUMBA_ENABLE_CUDASIM=1 python -m benchmarks.bus

The simulator is far too slow for these models, so there the kernels are skipped. In these three, what is sent and
fetched does not depend on the kernels' results.
"""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.timing import print_table
from benchmarks.workloads import TITLES, real
from refinterp import Interpreter
from refinterp.oracle.kernels.cuda import runtime


def count(name: str, folder: Path) -> list[str]:
    workload = real(name, folder)
    interpreter, feeds = Interpreter(workload.model, "cuda"), dict(np.load(workload.feeds))
    with patch.object(runtime, "launch", lambda *_: None) if runtime.SIMULATED else nullcontext():
        interpreter.run(feeds)
        cold, outputs = interpreter.bus_bytes, interpreter.run(feeds)
    size = sum(x.nbytes for x in (*feeds.values(), *outputs.values()))
    return [f"{size:,}", f"{interpreter.bus_bytes - cold:,}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = {title: count(name, Path(folder)) for name, title in TITLES.items()}
    print_table(["Model", "Bytes of inputs and outputs", "Bytes over the bus"], rows)


if __name__ == "__main__":
    main()
