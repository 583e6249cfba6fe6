"""Limits that keep an untrusted model from exhausting the machine."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from refinterp.errors import BadInput, LimitExceeded

_lowered: ContextVar[Mapping["Limit", int]] = ContextVar("lowered limits")


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int

    def value(self) -> int:
        text = os.environ.get(self.variable, str(self.default))
        if not text.isdecimal():
            raise BadInput(f"{self.variable} must be a whole number, not {text!r}")
        return min(int(text), _lowered.get({}).get(self, int(text)))

    @contextmanager
    def at_most(self, amount: int) -> Iterator[None]:
        """Lower the limit within a block."""
        token = _lowered.set({**_lowered.get({}), self: amount})
        try:
            yield
        finally:
            _lowered.reset(token)

    def require(self, amount: int, what: str) -> None:
        if amount > self.value():
            raise LimitExceeded(f"{what} is beyond the limit of {self.value():,}; set {self.variable} to raise it")


ELEMENTS = Limit("REFINTERP_MAX_ELEMENTS", 2**30)
ITERATIONS = Limit("REFINTERP_MAX_ITERATIONS", 100_000)


def require_size(shape: Iterable[int]) -> None:
    """Call before allocating a tensor whose shape the model chose."""
    dims = list(map(int, shape))
    count = math.prod(dims)
    if count > 1024 and count > ELEMENTS.value():  # on every node's path, so the look-up and the message wait
        ELEMENTS.require(count, f"a tensor of shape {dims} ({count:,} elements)")
