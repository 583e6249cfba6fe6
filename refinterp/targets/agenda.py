"""Runs that a later step will ask for, which the target makes while the oracle is busy with an earlier one."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from refinterp.model.values import Trace
from refinterp.targets.interface import TargetFailure
from refinterp.waiting import meanwhile

T = TypeVar("T")


class Agenda:
    """Each result is handed out once, and a failure is raised for the step that asks."""

    def __init__(self) -> None:
        self._planned: dict[Hashable, Callable[[], Trace]] = {}
        self._made: dict[Hashable, tuple[Callable[[], Trace], Trace | TargetFailure]] = {}

    def plan(self, key: Hashable, run: Callable[[], Trace]) -> None:
        """The latest plan comes first. `run` is held until it is taken, so the key may hold identities of its data."""
        self._planned[key] = run

    def alongside(self, steps: Iterable[T]) -> list[T]:
        """The results of the oracle's steps. Planned runs are started for as long as any step is left."""
        with meanwhile(steps) as work:
            while self._planned and not work.is_done:
                key, run = self._planned.popitem()
                try:
                    self._made[key] = run, run()
                except TargetFailure as failure:
                    self._made[key] = run, failure
        return work.results

    def take(self, key: Hashable, run: Callable[[], Trace]) -> Trace:
        self._planned.pop(key, None)
        result = self._made.pop(key)[1] if key in self._made else run()
        if isinstance(result, TargetFailure):
            raise result
        return result
