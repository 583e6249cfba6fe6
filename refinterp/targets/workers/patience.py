"""How long a worker may take before it counts as hung."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from refinterp.targets.interface import Hung

BASE_SECONDS = 20.0
SECONDS_PER_NODE = 0.05
SECONDS_PER_MEGABYTE = 0.5
AFTER_A_HANG = 0.1
"""Finding the node that hangs takes many more hangs, so they get this share of the time."""
MARGIN = 10
"""They still get this many times the slowest request that was answered."""


def clock(process: int) -> float:
    """Stands still while the process waits for a core, so that a busy machine isn't taken for a hang."""
    try:
        waited = int(Path(f"/proc/{process}/schedstat").read_text().split()[1]) / 1e9
    except (OSError, IndexError):
        waited = 0
    return time.monotonic() - waited


class Patience:
    def __init__(self, timeout: float | None, slowness: float = 1) -> None:
        self._timeout, self._slowness = timeout, slowness
        self._slowest = 0.0
        self._has_hung = False

    @contextmanager
    def request(self, nodes: int, size: int) -> Iterator[float]:
        """Gives the seconds for a request on `nodes` nodes and `size` bytes, and learns from how it goes."""
        start = time.monotonic()
        try:
            yield self.seconds(nodes, size)
        except Hung:
            self._has_hung = True
            raise
        self._slowest = max(self._slowest, time.monotonic() - start)

    def seconds(self, nodes: int, size: int) -> float:
        if self._timeout is not None:
            return self._timeout
        full = BASE_SECONDS + self._slowness * (1 + nodes * SECONDS_PER_NODE + size / 1e6 * SECONDS_PER_MEGABYTE)
        return min(full, max(AFTER_A_HANG * full, MARGIN * self._slowest)) if self._has_hung else full
