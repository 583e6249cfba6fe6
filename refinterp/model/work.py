"""The limit on work, which keeps a tiny model from asking for hours of it.

The unit is one multiply-add of a matrix product. Other steps count for about as many of those as they take in time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from refinterp.model.limits import ELEMENTS, Limit

WORK = Limit("REFINTERP_MAX_WORK", lambda: 1024 * ELEMENTS.value())

VISIT = 16
"""A kernel reads one element."""
NUMPY_ELEMENT = 128
"""One element goes through a few of NumPy's calls."""
PYTHON_STEP = 1 << 19
"""One turn of a loop in Python that makes a few such calls."""
NODE = 1 << 22
"""One node is prepared, run and judged."""

_SURELY_ALLOWED = 1 << 24
"""Less than this is not worth looking the limit up for."""


@dataclass
class Meter:
    spent: int = 0


_meter: ContextVar[Meter | None] = ContextVar("work", default=None)


@contextmanager
def metered() -> Iterator[Meter]:
    """Work within the block adds up. A nested block shares the sum, or it could multiply the limit."""
    token = _meter.set(meter := _meter.get() or Meter())
    try:
        yield meter
    finally:
        _meter.reset(token)


def spend(amount: int) -> None:
    """Call before doing an amount of work that the model chose."""
    if (meter := _meter.get()) is not None:
        meter.spent = amount = meter.spent + amount
    require_work(amount)


def require_work(amount: int) -> None:
    if amount > _SURELY_ALLOWED and amount > WORK.value():
        WORK.require(amount, f"its work, of at least {amount:.2g} multiply-adds,")
