"""Giving back the memory under mapped files. The data stays valid, and the system maps it again when it is read."""

import mmap
from collections.abc import Iterable

import numpy as np

from refinterp.model.weights import Packed, Stored

SMALLEST_RELEASED = 1 << 25
"""In bytes. For less, the memory is not worth the time that mapping it again takes."""


def release_pages(tensors: Iterable[Stored]) -> None:
    """Release the read-only maps that hold these tensors, if the tensors are large together."""
    arrays = [tensor.packed if isinstance(tensor, Packed) else tensor for tensor in tensors]
    if sum(array.nbytes for array in arrays) < SMALLEST_RELEASED:
        return
    for mapped in {id(owner): owner for owner in map(_owner, arrays) if isinstance(owner, mmap.mmap)}.values():
        with memoryview(mapped) as view:
            if view.readonly:  # a private map would lose what was written to it
                mapped.madvise(mmap.MADV_DONTNEED)


def _owner(data: object) -> object:
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    return data
