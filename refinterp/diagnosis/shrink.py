"""The smallest part of a list that still shows something."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_SCATTERED = 8


def shrink(items: Sequence[T], shows: Callable[[list[T]], bool], budget: int = 150, *, local: bool = False) -> list[T]:
    """`items` must show it, and so does the result. Order is kept. `shows` is asked about `budget` times at most.

    A fusion spans neighbouring nodes, so the ends are found first, by bisection. Then what lies between is thinned.
    With `local`, thinning ends early if each of eight or more stretches of eight or more items is needed. No fusion is
    spread so widely and so evenly, while rounding that a deep model amplifies is.
    """
    best, calls = list(items), 0

    def keep(candidate: list[T]) -> bool:
        nonlocal best, calls
        calls += 1
        if calls > budget or not shows(candidate):
            return False
        best = candidate
        return True

    whole = best
    bisect_left(range(1, len(whole)), True, key=lambda count: keep(whole[:count]))
    prefix = best
    bisect_left(range(1, len(prefix)), True, key=lambda count: keep(prefix[-count:]))
    size = len(best) // 2
    while size:
        start, before = 0, len(best)
        while start < len(best) and len(best) > size:
            if not keep(best[:start] + best[start + size :]):
                start += size
        if local and len(best) == before and min(size, before // size) >= _SCATTERED:
            break
        size //= 2
    return best


def halves(items: Sequence[T]) -> list[list[T]]:
    """The first half and the second, less one that is empty."""
    return [list(half) for half in (items[: len(items) // 2], items[len(items) // 2 :]) if half]
