"""How long work says what it is doing. The library is silent unless a listener is installed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

_NOTICEABLE_SECONDS = 3


class Listener:
    """Receives progress. This base ignores it."""

    def working(self, what: str, done: int, total: int) -> None:
        """Passing state, which the next call replaces. `total` is 0 when the amount of work is unknown."""

    def announce(self, message: str) -> None:
        """Something that the user must be told, such as a download that is about to start."""

    def preview(self, message: str) -> None:
        """A result that is certain, for someone who is watching. The report will repeat it."""


_listeners = [Listener()]
_latest: dict[int, tuple[str, int, int]] = {}
"""The last state that each listener was given, by its identity."""


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        _latest.pop(id(listener), None)


def working(what: str, done: int = 0, total: int = 0) -> None:
    listener = _listeners[-1]
    _latest[id(listener)] = what, done, total
    listener.working(what, done, total)


def waiting(seconds: float) -> None:
    """The latest step can't count its work, as when a framework loads a model. From a few seconds on, show its time."""
    listener = _listeners[-1]
    if seconds >= _NOTICEABLE_SECONDS and (latest := _latest.get(id(listener))):
        what, done, total = latest
        listener.working(f"{what} ({seconds:.0f} s)", done, total)


def announce(message: str) -> None:
    _listeners[-1].announce(message)


def preview(message: str) -> None:
    _listeners[-1].preview(message)


class _Within(Listener):
    def __init__(self, outer: Listener, whole: str) -> None:
        self._outer, self._whole = outer, whole

    def working(self, what: str, done: int, total: int) -> None:
        self._outer.working(f"{self._whole}: {what}", done, total)

    def announce(self, message: str) -> None:
        self._outer.announce(message)

    def preview(self, message: str) -> None:
        self._outer.preview(f"{self._whole}: {message}")


def within(whole: str) -> AbstractContextManager[None]:
    """Work reported inside this block is a part of `whole`."""
    working(whole)
    return listening(_Within(_listeners[-1], whole))
