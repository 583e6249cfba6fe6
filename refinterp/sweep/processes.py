"""Runs tasks in child processes. The standard pools are no use here: one dead process breaks all their tasks."""

import contextlib
import os
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait

from refinterp import progress
from refinterp.results import Result
from refinterp.sweep.interrupts import Interrupts
from refinterp.sweep.operators import PackedOperator, pack_operators
from refinterp.sweep.tasks import Finished, Task
from refinterp.targets.scratch import Scratch
from refinterp.targets.workers.messages import death

_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(int(sys.argv[1]), sys.argv[2])"
_PATIENCE = 2
"""Seconds that a child gets to unwind before it is killed."""


def run_in_processes(
    tasks: Sequence[Task],
    jobs: int,
    *,
    neighbours: int = 1,
    folder: str = ".",
    operators: Sequence[PackedOperator] | None = None,
) -> Finished:
    """Each child works in `folder`. The cores are shared among `neighbours` calls like this one.

    The children get `operators`, or by default those that were registered in this process.
    """
    operators = pack_operators() if operators is None else operators
    waiting = deque(enumerate(tasks))
    threads = max(1, _cores() // (min(jobs, len(tasks)) * neighbours))
    children: dict[Connection, _Child] = {}
    try:
        while waiting or children:
            while waiting and len(children) < jobs:
                child = _Child(threads, folder, operators)
                children[child.pipe] = child
                child.give(*waiting.popleft())
            for child in [children[pipe] for pipe in wait(list(children)) if isinstance(pipe, Connection)]:
                if (results := child.receive()) is None:
                    continue
                yield child.position, results
                if waiting and child.process.poll() is None:
                    child.give(*waiting.popleft())
                else:
                    children.pop(child.pipe).close()
    finally:
        for child in children.values():
            child.process.terminate()
        for child in children.values():
            child.close()


class _Child:
    def __init__(self, threads: int, folder: str, operators: Sequence[PackedOperator]) -> None:
        self._scratch = Scratch()
        self.pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), folder, *map(os.path.abspath, sys.path)]
            variables = {"NUMBA_NUM_THREADS": os.environ.get("NUMBA_NUM_THREADS", str(threads))}
            self.process = self._scratch.start(command, variables, [theirs.fileno()])
        self._send(operators)

    def give(self, position: int, task: Task) -> None:
        self.position, self._task = position, task
        self._send(task)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` says how the process died
            self.pipe.send(message)

    def receive(self) -> Sequence[Result] | None:
        """None if the child only had something to announce."""
        try:
            reply = self.pipe.recv()
        except (EOFError, OSError):
            self.close()
            return self._task.failed(death(self.process.returncode))
        if isinstance(reply, str):
            progress.announce(reply)
            return None
        return reply

    def close(self) -> None:
        self.pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE)
        self._scratch.close()


class _Forwarder(progress.Listener):
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def announce(self, message: str) -> None:
        self._pipe.send(message)


def serve(descriptor: int, folder: str) -> None:
    """The child's side."""
    Interrupts()
    os.chdir(folder)
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    with contextlib.suppress(EOFError), progress.listening(_Forwarder(pipe)):
        for operator in pipe.recv():
            operator.register()
        while True:
            pipe.send(pipe.recv().run())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
