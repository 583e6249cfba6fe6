"""A temporary folder and the processes that work in it. Neither survives refinterp, even if it is killed."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.targets.interface import Closable, TargetUnavailable

Process = subprocess.Popen[bytes]
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Scratch(Closable):
    def __init__(self, parent: Path | None = None) -> None:
        """Within a `parent` it is hidden, and what is made in it can be moved into place there."""
        self.folder = (Path(tempfile.mkdtemp(".partial", ".", parent)) if parent else _temporary_folder()).resolve()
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

    @contextlib.contextmanager
    def needing_space(self) -> Iterator[None]:
        """A full disk within the block is an error that names the folder."""
        try:
            yield
        except OSError as error:
            if error.errno not in OUT_OF_SPACE:
                raise
            where = f"the temporary folder {self.folder.parent}"
            raise TargetUnavailable(f"{where} is full ({error.strerror}); free some space, or set TMPDIR") from None

    def log_size(self) -> int:
        return self.log.stat().st_size

    def log_tail(self, size: int, since: int = 0) -> str:
        """At most `size` bytes, and none from before the log had the size `since`."""
        with self.log.open("rb") as log:
            log.seek(max(since, self.log_size() - size))
            return log.read(size).decode(errors="replace")

    def close(self) -> None:
        self._finalize()


def _temporary_folder() -> Path:
    try:
        os.fsencode(os.path.realpath(tempfile.gettempdir())).decode()
        return Path(tempfile.mkdtemp(prefix="refinterp-"))
    except UnicodeDecodeError:
        problem = "is not UTF-8, so frameworks can't open files in it"
        raise BadInput(f"the name of the temporary folder {tempfile.gettempdir()} {problem}; set TMPDIR") from None
    except OSError as error:
        raise TargetUnavailable(f"no temporary folder can be made: {error.strerror}; set TMPDIR") from None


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
