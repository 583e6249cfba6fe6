"""How the operands of elementwise operators line up."""

from functools import lru_cache

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor

_broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)  # it takes longer than a small Add


def require_broadcast(*operands: Tensor) -> None:
    """Multidirectional broadcasting can make a result far larger than any operand."""
    shapes = {x.shape for x in operands if x.ndim}
    if len(shapes) > 1 and (shape := _broadcast_shapes(*shapes)) not in shapes:
        require_size(shape)


def require_fit(x: Tensor, shape: tuple[int, ...]) -> None:
    """Unidirectional broadcasting: only `x` may be stretched."""
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise InvalidNode(f"shape {list(x.shape)} can't be broadcast to {list(shape)}")


def require_same_shape(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.shape != first.shape:
            raise InvalidNode(f"shapes {list(first.shape)} and {list(other.shape)} must be equal")


def aligned(a: Tensor, b: Tensor, broadcast: int | None = None, axis: int | None = None) -> tuple[Tensor, Tensor]:
    """Operands that NumPy broadcasts as the spec does. Only schemas before opset 7 have `broadcast` and `axis`."""
    if broadcast is None:
        require_broadcast(a, b)
    elif not broadcast:
        require_same_shape(a, b)
    else:
        if axis is not None and b.size != 1:
            trailing = a.ndim - b.ndim - np.lib.array_utils.normalize_axis_index(axis, a.ndim)
            if trailing < 0:
                raise InvalidNode(f"shape {list(b.shape)} doesn't fit in {list(a.shape)} from axis {axis}")
            b = b.reshape(b.shape + (1,) * trailing)
        require_fit(b, a.shape)
    return a, b
