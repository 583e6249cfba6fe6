"""Answers go to standard output. Progress and errors go to standard error."""

import io
import math
import os
import shutil
import sys
import time
from typing import Any, TextIO

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.text import printable, printable_lines

_ERASE_LINE = "\r\x1b[K"


class _Stream(io.FileIO):
    """A reader that has left, as `head` does, is no error: the exit status still tells the verdict."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise BadInput(f"standard output can't be written: {error.strerror}") from None
            return super().write(data)


def prepare() -> None:
    """Makes printing safe, whatever the locale and whoever reads."""
    sys.stdout, sys.stderr = _reopen(sys.stdout), _reopen(sys.stderr)


def _reopen(stream: TextIO | None) -> TextIO:
    raw = _Stream(stream.fileno(), "w", closefd=False) if stream else _Stream(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def show(text: str) -> None:
    """`text` must be printable already."""
    _erase()
    print(text)


def tell(message: str) -> None:
    """Later lines are indented, so that a name with a newline can't pass for a message."""
    _erase()
    print("\n  ".join(printable_lines(message, limit=200)), file=sys.stderr)


def screen() -> tuple[int, int | None]:
    """The width and height to lay a report out for. A file or a pipe has room for all of it."""
    if not sys.stdout.isatty():
        return 80, None
    width, height = shutil.get_terminal_size()
    return min(max(width, 40), 120), max(height, 24)


def has_colour() -> bool:
    return _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


class Progress(progress.Listener):
    """On a terminal, one line that is rewritten in place."""

    def __init__(self) -> None:
        self._live = _is_terminal(sys.stderr)
        self._what, self._shown_at = "", -math.inf

    def working(self, what: str, done: int, total: int) -> None:
        if not self._live or (what == self._what and time.monotonic() - self._shown_at < 0.1):
            return
        self._what, self._shown_at = what, time.monotonic()
        text = f"{what} {done:,}/{total:,}" if total else f"{what}..."
        sys.stderr.write(_ERASE_LINE + printable(text, max(_columns() - 1, 10)))
        sys.stderr.flush()

    def announce(self, message: str) -> None:
        tell(message)

    def preview(self, message: str) -> None:
        if self._live:
            tell(message)


def _columns() -> int:
    return os.get_terminal_size(sys.stderr.fileno()).columns or 80


def _erase() -> None:
    if _is_terminal(sys.stderr):
        sys.stderr.write(_ERASE_LINE)
        sys.stderr.flush()


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
