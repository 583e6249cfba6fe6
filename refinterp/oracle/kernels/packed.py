"""Products with a weight that stays packed. Only one panel of it is in float64 at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k

_PANEL = 1 << 17
"""The weights in a panel, which then stays in the second-level cache."""
_FEWEST_ROWS = 96
"""A panel of long rows is larger, since each one costs a pass over the other operand."""


@dataclass(frozen=True)
class Packed:
    """A matrix with one row for each column of the product, as PyTorch's linear layers store it."""

    shape: tuple[int, int]
    widen: Callable[[slice], Tensor]
    """Gives some consecutive rows in float64."""
    offsets: Callable[[slice], Tensor] | None = None
    """Gives the largest |zero point * scale| in each of those rows."""

    def panels(self) -> Iterator[tuple[slice, Tensor]]:
        count, length = self.shape
        height = max(_PANEL // max(length, 1) // _FEWEST_ROWS, 1) * _FEWEST_ROWS
        for top in range(0, count, height):
            rows = slice(top, min(top + height, count))
            yield rows, self.widen(rows)


def matmul(x: Tensor, weight: Packed) -> Tensor:
    """[M, K] by the transpose of [N, K]. Each sum lies within one panel, so their size changes no result."""
    require_size((len(x), weight.shape[0]))
    result = np.empty((len(x), weight.shape[0]))
    for rows, panel in weight.panels():
        result[:, rows] = k.matmul(x, panel.T)
    return result
