"""Work that is done while a framework's process is busy. It takes turns with the waiting, so it needs no thread."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Steps(Generic[T]):
    def __init__(self, steps: Iterable[T]) -> None:
        self._remaining = iter(steps)
        self.results: list[T] = []
        self.is_done = False
        self.error: Exception | None = None

    def take(self) -> None:
        """An error is kept for later, since the request that is being waited for must not take it for its own."""
        token = _pending.set(None)
        try:
            self.results.append(next(self._remaining))
        except StopIteration:
            self.is_done = True
        except Exception as error:
            self.is_done, self.error = True, error
        finally:
            _pending.reset(token)


_pending: ContextVar[Steps[Any] | None] = ContextVar("pending", default=None)
_is_waiting = ContextVar("is waiting", default=False)


@contextmanager
def meanwhile(steps: Iterable[T]) -> Iterator[Steps[T]]:
    """Waits within the block take these steps, which must not use the target. Its end takes the rest."""
    token = _pending.set(work := Steps(steps))
    try:
        yield work
    finally:
        _pending.reset(token)
    while not work.is_done:
        work.take()
    if work.error is not None:
        raise work.error


def take_a_step(guard: Callable[[], None]) -> bool:
    """For whoever waits. False if there is nothing to do. `guard` comes first, and may raise."""
    work = _pending.get()
    if work is None or work.is_done:
        return False
    guard()
    token = _is_waiting.set(True)
    try:
        work.take()
    finally:
        _is_waiting.reset(token)
    return True


def is_waiting() -> bool:
    """Whether this work shares the processor with a framework's."""
    return _is_waiting.get()
