"""Runs a kernel's tasks, sharing them with helper threads when there are several.

numba's own thread pools won't do: one is unsafe across Python threads, and another across `fork`.
"""

import os
import struct
import threading
from functools import cache

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.layout import ceil_div
from refinterp.oracle.kernels.cpu.library import Name, keep_for_ever, load

COUNT = host.thread_count()
_HUGE_PAGE = 2 << 20
_BYTES_DATA = bytes.__basicsize__ - 1  # where the content starts in a bytes object


def launch(name: Name, tasks: int, *arguments: Tensor | int) -> None:
    """No two tasks write the same element, so the result doesn't depend on who runs which."""
    kernel, packed = load(name), _pack(*arguments)
    if tasks > 1 and COUNT > 1 and (team := _team()).free.acquire(blocking=False):
        try:
            team.run(kernel.address, packed, tasks)
        finally:
            team.free.release()
    else:
        kernel.call(packed, 0, tasks, _scratch.address)


def _pack(*arguments: Tensor | int) -> bytes:
    """An array crosses as its object's address: asking NumPy for that of its data takes longer than a small kernel."""
    return struct.pack(f"{len(arguments)}q", *[id(x) if isinstance(x, np.ndarray) else x for x in arguments])


class _Scratch(threading.local):
    """A thread's working space: one huge page, which spreads evenly over the cache. NumPy asks for them from 4 MiB."""

    def __init__(self) -> None:
        self._bytes = np.zeros(3 * _HUGE_PAGE, np.uint8)
        self.address = ceil_div(self._bytes.ctypes.data, _HUGE_PAGE) * _HUGE_PAGE


_scratch = _Scratch()


class _Team:
    """Helpers watch a shared board for a moment after each task, and then sleep until they are called."""

    def __init__(self) -> None:
        self.free = threading.Lock()
        self._lead, self._assist = load(("team", "lead")), load(("team", "assist"))
        self._board = keep_for_ever(np.zeros(8, np.int64))
        self._bells: list[threading.Lock] = []

    def run(self, kernel: int, arguments: bytes, tasks: int) -> None:
        helpers = min(tasks, COUNT) - 1
        while len(self._bells) < helpers:
            self._bells.append(threading.Lock())
            threading.Thread(target=self._help, args=self._bells[-1:], name="refinterp-kernels", daemon=True).start()
        for bell in self._bells[:helpers]:
            if bell.locked():
                bell.release()
        self._lead.call(_pack(self._board, kernel, id(arguments) + _BYTES_DATA, tasks), 0, 1, _scratch.address)

    def _help(self, bell: threading.Lock) -> None:
        while bell.acquire():
            self._assist.call(_pack(self._board), 0, 1, _scratch.address)


_team = cache(_Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)
