"""What the tasks of these tests do. Other processes import it."""

import os
import signal
import time
from functools import partial
from pathlib import Path

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.results import Result
from refinterp.sweep.tasks import Task


def task(name, log=None, fingerprint=""):
    return Task(name, ("t@1.0",), partial(perform, name, log), fingerprint)


def perform(name, log):
    """The name says what happens. The result's version is the process that made it."""
    if log:
        with open(log, "a") as file:
            print(name, file=file)
    match name.partition("-")[0]:
        case "bad":
            raise BadInput("it is empty")
        case "bug":
            raise KeyError("oops")
        case "exit":
            raise SystemExit(0)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "noisy":
            os.write(1, b"noise" * 100_000)
            progress.announce("downloading")
        case "stop" if not os.path.exists(f"{log}.go"):
            raise KeyboardInterrupt
        case "wait":
            wait_until(Path(f"{log}.go").exists)
    return [Result(name, "t", str(os.getpid()), judged=1, total=1)]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited event never came"
        time.sleep(0.05)
