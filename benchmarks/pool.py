"""Times the oracle with a plain pool in place of its own team of threads: python -m benchmarks.pool"""

import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.timing import print_table, timed
from benchmarks.workloads import TITLES, real
from refinterp import Interpreter
from refinterp.oracle.kernels.cpu import threads
from refinterp.oracle.kernels.cpu.library import Kernel
from refinterp.oracle.plan import Plan
from refinterp.oracle.replay import Replaying

POOL = ThreadPoolExecutor(max(threads.COUNT - 1, 1))
TURNS = 11


def in_pool(_: object, kernel: Kernel, arguments: bytes, first: int, last: int, scratch: object) -> None:
    """Each thread gets one equal range of tasks, the caller too. Claiming them one by one in Python is slower."""

    def work(start: int, end: int) -> None:
        kernel.call(arguments, start, end, threads._thread.scratch.address)

    count = min(threads.COUNT, last - first)
    own, *others = pairwise(first + (last - first) * part // count for part in range(count + 1))
    futures = [POOL.submit(work, *tasks) for tasks in others]
    work(*own)
    for future in futures:
        future.result()


def pool_over_team(run: Callable[[], object]) -> str:
    ratios = []
    for _ in range(TURNS):
        team = timed(run)
        time.sleep(0.01)  # until the team sleeps
        with patch.object(threads._Team, "run", in_pool):
            ratios.append(timed(run) / team)
    return f"{statistics.median(ratios):.2f}"


def main() -> None:
    by_nodes, played = [], []
    for name in TITLES:
        with tempfile.TemporaryDirectory() as folder:
            model, feeds = real(name, Path(folder))
            run = partial(Interpreter(model).run, dict(np.load(feeds)))
        run(), run()
        played.append(pool_over_team(run))
        with patch.object(Replaying, "run", Plan.run):
            by_nodes.append(pool_over_team(run))
    rows = {"node by node, as in a check": by_nodes, "played from a tape": played}
    print_table(["A pool's time over the team's", *TITLES.values()], rows)


if __name__ == "__main__":
    main()
