"""Lets Ctrl-C end a long kernel.

Python handles a signal only on its main thread, and only between calls of machine code. So a kernel with long
tasks runs on another thread, and the caller waits for it in Python.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np

from refinterp.model.values import Tensor

LONG = 1 << 25
"""The work of one task from which starting a thread costs nothing that shows. Less ends within a second by itself."""

NEVER = np.zeros(1, np.int64)
"""The stop flag of the kernels that are too short to need one."""

_GLANCE = 0.1
"""Seconds between looks for a signal, since one that the system gave to another thread ends no wait."""
_PATIENCE = 0.5
"""Seconds that a kernel gets to notice its flag. A slower one is left to end by itself; its thread holds its arrays."""


def run_interruptibly(launch: Callable[[Tensor], None]) -> None:
    """Call `launch` with a stop flag, and set the flag if a signal's handler raises an exception meanwhile."""
    stop = np.zeros(1, np.int64)
    # A Future or an Event takes its lock in Python code. An interruption there keeps it, and the thread never ends.
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def run() -> None:
        try:
            launch(stop)
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    try:
        threading.Thread(target=run, name="refinterp-long-kernel", daemon=True).start()
        failure = _wait_for(outcomes)
    except BaseException:
        stop[0] = 1
        with suppress(Empty):
            outcomes.get(timeout=_PATIENCE)
        raise
    if failure is not None:
        raise failure


def _wait_for(outcomes: SimpleQueue[BaseException | None]) -> BaseException | None:
    while True:
        with suppress(Empty):
            return outcomes.get(timeout=_GLANCE)
