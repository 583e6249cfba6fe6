"""How often a loaded model is run again."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from refinterp.model.values import Trace, tensors_in

_FEW = 3
_MANY = 40
"""MXNet 1.2.1's race shows in about one run of five on an idle machine, which three repeats often miss."""
_MIDDLING_BYTES = range(1 << 20, 64 << 20)
"""A smaller model's work is not split between threads. A larger one gives a race many chances in each run."""
_SECONDS = 2.0


@dataclass
class Repeats:
    """At least `least`, and up to `most` while they take little time."""

    least: int
    most: int

    @classmethod
    def plan(cls, asked: int | None, *tensors: Trace) -> Self:
        if asked is not None:
            return cls(asked, asked)
        size = sum(x.nbytes for group in tensors for x in tensors_in(list(group.values())))
        return cls(_FEW, _MANY if size in _MIDDLING_BYTES else _FEW)

    def take(self, runs: Iterable[Trace]) -> Iterator[Trace]:
        """The first run, which loads the model, and then the repeats. A slow target lowers `most` for good."""
        deadline = 0.0
        for done, trace in enumerate(runs):
            yield trace
            deadline = deadline or time.monotonic() + _SECONDS
            if done >= self.least and time.monotonic() > deadline:
                self.most = done
            if done >= self.most:
                return
