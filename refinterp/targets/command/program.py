"""Running the user's program, and telling from its end whether it refused, crashed or hung."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from refinterp import progress
from refinterp.targets.interface import Crashed, Hung, Refused, TargetUnavailable
from refinterp.targets.scratch import Scratch
from refinterp.targets.workers import messages
from refinterp.targets.workers.patience import clock

VARIABLES = {"ORT_DISABLE_TELEMETRY": "1"}
_NOT_STARTED = (126, 127)
"""What shells and the dynamic loader exit with when they can't find or run something."""
_RUST_PANIC = 101
_FATAL = {
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "SEGV")
} | {signal.SIGPIPE, signal.SIGALRM, signal.SIGTERM, signal.SIGXCPU, signal.SIGXFSZ, signal.SIGSYS}
"""A shell, adb or a container reports a death by one of these as the status 128 + N."""


def run_program(scratch: Scratch, command: Sequence[str], folder: Path, seconds: float) -> str:
    """Run it on the folder, and give its last output. Nothing that it started is left running.

    Raises `Refused`, `Crashed`, `Hung` or `TargetUnavailable`.
    """
    logged = scratch.log_size()
    try:
        process = scratch.start([*command, str(folder)], VARIABLES)
    except OSError as error:
        advice = "a script needs a first line such as #!/bin/sh, and a binary must be built for this machine"
        raise TargetUnavailable(f"can't run {command[0]}: {error.strerror}; {advice}") from None
    try:
        status = _wait(process, seconds)
    finally:
        scratch.stop(process)
    log = scratch.log_tail(messages.LOG_BYTES, logged).replace(f"{folder}{os.sep}", "").replace(str(folder), ".")
    output = messages.last_output(log)
    if status is None:
        raise Hung(f"the program did not end in {seconds:.3g} s", output)
    if status < 0 or status - 128 in _FATAL:
        raise Crashed(messages.death(status if status < 0 else 128 - status, "the program"), output)
    if status == _RUST_PANIC and " panicked at " in log:
        raise Crashed("the program panicked", output)
    if status in _NOT_STARTED:
        raise TargetUnavailable(f"{command[0]} did not start: {output or 'it printed nothing'} (exit status {status})")
    if status:
        raise Refused(f"{output} (exit status {status})" if output else messages.death(status, "the program"))
    return output


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    start, deadline = time.monotonic(), clock(process.pid) + seconds
    while clock(process.pid) <= deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(0.02)
        progress.waiting(time.monotonic() - start)
    return process.poll()
