"""A process that calls functions of `refinterp.converters` for us, and is replaced when it dies or hangs."""

import contextlib
import json
import os
import re
import select
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from refinterp import progress, waiting
from refinterp.converters import wire
from refinterp.errors import BadInput
from refinterp.targets.catalog import CONVERTERS
from refinterp.targets.install.environments import Environment
from refinterp.targets.interface import Closable, Crashed, Hung, Refused, TargetUnavailable
from refinterp.targets.logs import keep_log, kept_log_of
from refinterp.targets.scratch import OUT_OF_SPACE, Scratch
from refinterp.targets.workers import messages
from refinterp.targets.workers.patience import clock

START_SECONDS = 120.0
RELEASE_SECONDS = 30.0


class Raised(Refused):
    """A refusal that still has the exception's class name and whole text."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(messages.gist(kind, text))
        self.kind, self.text = kind, text


def _no_guard() -> None:
    pass


class _Connection:
    """One process, and the two pipes to it. Its standard streams go to the log."""

    def __init__(self, scratch: Scratch, environment: Environment) -> None:
        self._scratch, self._logged = scratch, scratch.log_size()
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        self._requests, self._replies = open(requests, "wb"), open(replies, "rb", buffering=0)  # noqa: SIM115
        theirs = (their_requests, their_replies)
        command = [environment.python, "-u", str(CONVERTERS), *map(str, theirs), str(scratch.folder)]
        try:
            self._process = scratch.start(command, environment.variables(), theirs)
        except OSError as error:
            raise TargetUnavailable(f"can't run {environment.python}: {error.strerror}") from error
        finally:
            os.close(their_requests)
            os.close(their_replies)

    def send(self, function: str | int, arguments: Sequence[Any]) -> None:
        self._logged = self._scratch.log_size()
        request = {"function": function, "arguments": wire.pack(arguments, str(self._scratch.folder))}
        with contextlib.suppress(BrokenPipeError):  # `receive` says how the process died
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()

    def receive(self, seconds: float, guard: Callable[[], None] = _no_guard) -> Any:
        reply = json.loads(self._read_line(seconds, guard))
        if reply.get("errno") in OUT_OF_SPACE:  # not the framework's fault
            raise OSError(reply["errno"], os.strerror(reply["errno"]))
        if "error" in reply:
            raise Raised(reply["error"], reply["message"])
        return Held(self, reply["held"]) if "held" in reply else wire.unpack(reply["result"])

    def _read_line(self, seconds: float, guard: Callable[[], None]) -> bytearray:
        line, start, deadline = bytearray(), time.monotonic(), clock(self._process.pid) + seconds
        pipe = select.poll()
        pipe.register(self._replies, select.POLLIN)
        while not line.endswith(b"\n"):
            paused = time.monotonic()
            while not pipe.poll(0) and waiting.take_a_step(guard):
                pass
            deadline += time.monotonic() - paused  # the worker may have had to wait for us to read
            if pipe.poll(100):
                if chunk := self._replies.read(1 << 20):
                    line += chunk
                    continue
                time.sleep(0.005)  # the pipe closes just before the process ends
            if self._process.poll() is not None:
                raise Crashed(messages.death(self._process.returncode), self._last_output())
            if clock(self._process.pid) > deadline:
                raise Hung(f"the worker gave no answer in {seconds:.3g} s", self._last_output())
            progress.waiting(time.monotonic() - start)
        return line

    def _last_output(self) -> str:
        return messages.last_output(self._scratch.log_tail(messages.LOG_BYTES, self._logged))

    def close(self) -> None:
        self._scratch.stop(self._process)
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()


@dataclass(frozen=True)
class Held:
    """A function that a call returned, and that stays in the worker."""

    connection: _Connection
    number: int


class Worker(Closable):
    """Starts at once with the call `greeting(*arguments)`, which imports the framework in the background.

    Functions are named `folder.module:function`. Arguments and results are anything that `converters.wire` packs.
    """

    def __init__(self, name: str, environment: Environment, greeting: str, *arguments: Any) -> None:
        self.name, self.environment = name, environment
        self.scratch = Scratch()
        self.kept_log = kept_log_of(name)
        """Written on closing, if anything failed."""
        self._greeting = (greeting, arguments)
        self._greeted = self._failed = False
        self._answer: Any = None
        self._connection: _Connection | None = None
        self._start()

    def ready(self) -> Any:
        """Wait for the greeting's result. Its ValueError is `BadInput`; any other failure is `TargetUnavailable`."""
        connection = self._connection or self._start()
        if not self._greeted:
            try:
                self._answer = connection.receive(START_SECONDS)
            except (Raised, Crashed) as failure:
                self._failed = True
                self._disconnect()
                raise self._start_error(failure) from None
            self._greeted = True
        return self._answer

    def call(self, function: str | Held, *arguments: Any, seconds: float, guard: Callable[[], None] = _no_guard) -> Any:
        """Raises `Raised`, `Crashed` or `Hung`. A `Held` function must be one that the worker still `holds`.

        `guard` is called before each step of other work that is taken meanwhile.
        """
        self.ready()
        assert self._connection is not None and (isinstance(function, str) or self.holds(function))
        try:
            with self.scratch.needing_space():
                self._connection.send(function if isinstance(function, str) else function.number, arguments)
                return self._connection.receive(seconds, guard)
        except BaseException as failure:
            self._failed |= isinstance(failure, Raised | Crashed)
            if not isinstance(failure, Raised):  # after an interruption too: the answer would meet the next request
                self._disconnect()
            raise

    def holds(self, function: Held) -> bool:
        return function.connection is self._connection

    def release(self, function: Held) -> None:
        if self.holds(function):
            with contextlib.suppress(Crashed):
                self.call("server:release", function.number, seconds=RELEASE_SECONDS)

    def close(self) -> None:
        self._disconnect()
        if self._failed:
            self._failed = False
            keep_log(self.scratch, self.kept_log)
        self.scratch.close()

    def _start(self) -> _Connection:
        self._connection = _Connection(self.scratch, self.environment)
        self._greeted = False
        self._connection.send(*self._greeting)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _start_error(self, failure: Raised | Crashed) -> Exception:
        if isinstance(failure, Raised) and failure.kind == "ValueError":
            return BadInput(f"{self.name}: {failure}")
        log = self.scratch.log_tail(4000)
        missing = re.search(r"No module named \S+", log)
        cause = messages.missing_library(log) or (missing[0] if missing else failure)
        where = self.environment.python
        return TargetUnavailable(f"{self.name} did not start on {where}: {cause} (its output: {self.kept_log})")
