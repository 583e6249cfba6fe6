"""Runs a kernel's tasks, sharing them with helper threads when there are several.

numba's own thread pools won't do: one is unsafe across Python threads, and another across `fork`.
"""

import os
import struct
import threading
from array import array
from functools import cache, partial

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.interruption import LONG, NEVER, run_interruptibly
from refinterp.oracle.kernels.cpu.layout import ceil_div
from refinterp.oracle.kernels.cpu.library import Kernel, Name, keep_for_ever, load
from refinterp.waiting import is_waiting

COUNT = host.thread_count()
_POSTING = struct.Struct("5q")
_HUGE_PAGE = 2 << 20
_BYTES_DATA = bytes.__basicsize__ - 1  # where the content starts in a bytes object


class Job:
    """A kernel bound to its first arguments, which depend on shapes alone, so that running it again costs little.

    No two tasks write the same element, so the result doesn't depend on who runs which.
    `work` estimates the time on one thread, as the number of terms that a plain sum would add meanwhile.
    """

    def __init__(self, name: Name, tasks: int, *arguments: Tensor | int, work: int) -> None:
        self.kernel, self.tasks, self._is_long = load(name), tasks, work > LONG * max(tasks, 1)
        self._at_once = max(tasks, 1) if self._is_long else COUNT * max(LONG * tasks // max(work, 1), 1)
        """Short tasks run in rounds, between which Python sees a signal. Only long ones need a thread to wait for."""
        self._kept_alive, self._packed = arguments, _pack(*arguments)

    def __call__(self, *arrays: Tensor) -> None:
        arrays = tuple(map(np.asarray, arrays))  # NumPy's scalars pass for arrays in Python, but not in a kernel
        if self._is_long:
            run_interruptibly(partial(self._run, *arrays))
        else:
            self._run(*arrays, NEVER)

    def _run(self, *arrays: Tensor) -> None:
        packed, scratch = self._packed + array("q", map(id, arrays)), _thread.scratch
        cores = COUNT - is_waiting()  # of two, a busy framework gets one
        for first in range(0, self.tasks, self._at_once):
            last = min(first + self._at_once, self.tasks)
            if last - first > 1 and cores > 1 and (team := _team()).free.acquire(blocking=False):
                try:
                    team.run(self.kernel, packed, first, last, scratch)
                finally:
                    team.free.release()
            else:
                self.kernel.call(packed, first, last, scratch.address)


def _pack(*arguments: Tensor | int) -> bytes:
    """An array crosses as its object's address: asking NumPy for that of its data takes longer than a small kernel."""
    return bytes(array("q", [id(x) if isinstance(x, np.ndarray) else x for x in arguments]))


class _Scratch:
    """A thread's working space: one huge page, which spreads evenly over the cache. NumPy asks for them from 4 MiB."""

    def __init__(self) -> None:
        self._bytes = np.zeros(3 * _HUGE_PAGE, np.uint8)
        self.address = ceil_div(self._bytes.ctypes.data, _HUGE_PAGE) * _HUGE_PAGE


class _PerThread(threading.local):
    """Python empties this as it shuts down, so a thread keeps its scratch space in a variable while a kernel runs."""

    def __init__(self) -> None:
        self.scratch = _Scratch()


_thread = _PerThread()


class _Team:
    """Helpers watch a shared board for a moment after each task, and then sleep until they are called."""

    def __init__(self) -> None:
        self.free = threading.Lock()
        self._lead, self._assist = load(("team", "lead")), load(("team", "assist"))
        self._board = keep_for_ever(np.zeros(8, np.int64))
        self._bells: list[threading.Lock] = []

    def run(self, kernel: Kernel, arguments: bytes, first: int, last: int, scratch: _Scratch) -> None:
        helpers = min(last - first, COUNT) - 1
        while len(self._bells) < helpers:
            self._bells.append(threading.Lock())
            threading.Thread(target=self._help, args=self._bells[-1:], name="refinterp-kernels", daemon=True).start()
        for bell in self._bells[:helpers]:
            if bell.locked():
                bell.release()
        posting = _POSTING.pack(id(self._board), kernel.address, id(arguments) + _BYTES_DATA, first, last)
        self._lead.call(posting, 0, 1, scratch.address)

    def _help(self, bell: threading.Lock) -> None:
        scratch = _thread.scratch
        while bell.acquire():
            self._assist.call(_pack(self._board), 0, 1, scratch.address)


_team = cache(_Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)
