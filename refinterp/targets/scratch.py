"""A temporary folder and the processes that work in it. Neither survives refinterp, even if it is killed."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from refinterp.targets.interface import Closable

Process = subprocess.Popen[bytes]


class Scratch(Closable):
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="refinterp-")).resolve()
        self.log = self.folder / "output.log"
        """Whatever the processes print."""
        self.log.touch()
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py")), str(self.folder)]
        self._janitor = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, start_new_session=True
        )
        self._running: list[Process] = []
        self._finalize = weakref.finalize(self, _clean, os.getpid(), self.folder, self._janitor, self._running)

    def start(self, command: Sequence[str], variables: Mapping[str, str], descriptors: Sequence[int] = ()) -> Process:
        """The process leads a group of its own, so that its children can be stopped with it."""
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                env={**os.environ, **variables, "TMPDIR": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._running.append(process)
        _tell(self._janitor, f"+{process.pid}")
        return process

    def stop(self, process: Process) -> None:
        if process in self._running:
            _stop(process, self._janitor, self._running)

    def run(self, command: Sequence[str], variables: Mapping[str, str], timeout: float | None = None) -> int:
        """The exit status, which is that of a killed process after `timeout` seconds."""
        process = self.start(command, variables)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            self.stop(process)
        return process.returncode

    def log_tail(self, size: int) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - size))
            return log.read(size).decode(errors="replace")

    def close(self) -> None:
        self._finalize()


def _tell(janitor: Process, line: str) -> None:
    assert janitor.stdin is not None
    with contextlib.suppress(BrokenPipeError):
        janitor.stdin.write(f"{line}\n".encode())


def _stop(process: Process, janitor: Process, running: list[Process]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    _tell(janitor, f"-{process.pid}")
    process.wait()
    running.remove(process)


def _clean(owner: int, folder: Path, janitor: Process, running: list[Process]) -> None:
    if os.getpid() != owner:  # a forked child is exiting
        return
    while running:
        _stop(running[-1], janitor, running)
    shutil.rmtree(folder, ignore_errors=True)
    janitor.kill()
    janitor.communicate()
