"""Limits that keep an untrusted model from exhausting the machine."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from refinterp.errors import BadInput, InvalidNode, LimitExceeded

_lowered: ContextVar[Mapping["Limit", int]] = ContextVar("lowered limits")


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int | Callable[[], int]

    def value(self) -> int:
        text = os.environ.get(self.variable) or str(self.default() if callable(self.default) else self.default)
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
_SMALL_TABLE, _TABLE_COPIES = 2**21, 32


def require_size(shape: Iterable[int]) -> None:
    """Call before allocating a tensor whose shape the model chose.

    An empty tensor counts by its other axes, since operators make tables that are as long as those.
    """
    dims = list(map(int, shape))
    if min(dims, default=0) < 0:
        raise InvalidNode(f"the shape {dims} has a negative size")
    count = math.prod(dims) or math.prod(filter(None, dims))
    if count > 1024 and count > ELEMENTS.value():  # on every node's path, so the look-up and the message wait
        ELEMENTS.require(count, f"a tensor of shape {dims}" + f" ({count:,} elements)" * (0 not in dims))


def require_table(shape: Iterable[int]) -> None:
    """For what an operator needs only on the way, in many copies, and what no real model makes large."""
    dims = list(map(int, shape))
    if math.prod(dims) > _SMALL_TABLE:
        ELEMENTS.require(
            _TABLE_COPIES * math.prod(dims), f"a table of shape {dims}, at {_TABLE_COPIES} times its size,"
        )
