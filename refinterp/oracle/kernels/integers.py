"""The matrix product of integers, which no BLAS has. NumPy does it, in parts that Ctrl-C can come between."""

import numpy as np

from refinterp.model.values import Tensor

_PART = 1 << 24
"""The most terms in one call of NumPy, unless a single element has more."""


def matmul(a: Tensor, b: Tensor) -> Tensor:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.empty((*batch, a.shape[-2], b.shape[-1]), np.result_type(a, b))
    _fill(result, np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:]))
    return result


def _fill(result: Tensor, a: Tensor, b: Tensor) -> None:
    """Halve the result's longest axis until the parts are small enough."""
    if result.size == 1 or result.size * a.shape[-1] <= _PART:
        np.matmul(a, b, out=result)
        return
    axis = int(np.argmax(result.shape)) - result.ndim
    lefts = [a, a] if axis == -1 else np.array_split(a, 2, axis)
    rights = [b, b] if axis == -2 else np.array_split(b, 2, axis)
    for part in zip(np.array_split(result, 2, axis), lefts, rights, strict=True):
        _fill(*part)
