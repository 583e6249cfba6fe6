"""How the tensor that a node consumed may differ from the one that the judge has. None where it can't."""

import numpy as np

from refinterp.model.dtypes import is_float, is_representable, precision
from refinterp.model.lowering import Lowering
from refinterp.model.values import Tensor, Typed, widen
from refinterp.oracle.allowances.rules import Bound

_LARGE_WEIGHT = 1 << 16
"""Elements. A weight this large is a factor of products or a table, and those rules allow for its rounding."""


def _floats(value: Typed) -> Tensor | None:
    is_real = isinstance(value.data, np.ndarray) and is_float(value.dtype) and value.dtype.itemsize > 1
    return widen(value.data) if is_real else None


def _within(reach: Tensor) -> Bound | None:
    return Bound(reach, 0.75 * reach, 0.0) if reach.any() else None


def _half_spacing(x: Tensor, dtype: np.dtype) -> Tensor:
    return np.maximum(np.abs(x) * precision(dtype).unit, precision(dtype).smallest / 2)


def unrounded(value: Typed) -> Bound | None:
    """The target had it more precisely than it exposed it.

    A zero in float16 may be a value of up to 3e-8 that underflowed on its way out, which the next node can scale back
    into range. In the other types the target's own float32 underflows too, so a zero stays exact.
    """
    x = _floats(value)
    if x is None:
        return None
    return _within(np.where((x == 0) & (value.dtype != np.float16), 0.0, _half_spacing(x, value.dtype)))


def stored(value: Typed, lowering: Lowering, is_weight: bool) -> Bound | None:
    """The target rounded it to a lower precision first."""
    if is_weight and np.size(value.data) > _LARGE_WEIGHT:
        return None
    x = _floats(value)
    if x is None:
        return None
    is_kept = is_representable(x, lowering.dtype) | (np.abs(x) > precision(lowering.dtype).largest)
    return _within(np.where(is_kept, 0.0, _half_spacing(x, lowering.dtype)))


def quantised(value: Typed) -> Bound | None:
    """The target rounded each row, or each block of it, to 255 steps. Small elements get as large an error as any."""
    x = _floats(value)
    if x is None or not x.size:
        return None
    return _within(np.where(x == 0, 0.0, np.abs(x).max(-1, keepdims=True) * (1.5 / 254)))
