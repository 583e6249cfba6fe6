"""Room for the results of kernels."""

import ctypes
import math
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from refinterp.model.dtypes import FLOAT64
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu.layout import Shape

MAPPED = 30 << 20
"""For a block of more bytes than about this, glibc always maps fresh pages, which the system must clear."""
_ALIGNED = 8192
_WORD_AT, _DATA = ctypes.c_size_t.from_address, object.__basicsize__
"""An array's address lies right after its object's header, as kernels assume too. NumPy takes far longer to tell it."""

_spare: ContextVar[deque[Tensor] | None] = ContextVar("spare blocks", default=None)


def aligned_empty(shape: Shape) -> Tensor:
    """Float64 that starts a cache line, so that no vector straddles two. That isn't worth its time for a small one."""
    size = math.prod(shape)
    if size < _ALIGNED:
        return np.empty(shape)
    memory = _large_block(size + 7) if 8 * size > MAPPED else np.empty(size + 7)
    return np.ndarray(shape, FLOAT64, memory, -_WORD_AT(id(memory) + _DATA).value % 64)


@contextmanager
def reusing_blocks() -> Iterator[None]:
    """Meanwhile, the last two large results that were dropped lend their memory to later ones."""
    token = _spare.set(deque(maxlen=2))
    try:
        yield
    finally:
        _spare.reset(token)


def _large_block(size: int) -> Tensor:
    if (spare := _spare.get()) is None:
        return np.empty(size)
    while spare and not size <= len(spare[-1]) <= 2 * size:
        spare.pop()
    block = spare.pop() if spare else np.empty(size)
    lent = np.frombuffer(block.data)  # every view holds on to this one, where it would skip a plain view
    weakref.finalize(lent, _give_back, weakref.ref(spare), block)
    return lent


def _give_back(lender: weakref.ref[deque[Tensor]], block: Tensor) -> None:
    if (spare := lender()) is not None:
        spare.append(block)
