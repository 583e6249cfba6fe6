"""The geometry of the plots of `precision`, as SVG coordinates."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from refinterp.report.figures import HEIGHT, WIDTH
from refinterp.results import NodeLoss, TensorRange

_COLUMNS = 220
_DECADES = 12

Item = TypeVar("Item")


@dataclass(frozen=True)
class Scale:
    """Logarithmic, between two powers of ten. Zero lies on the bottom edge, and infinity on the top."""

    low: int
    high: int

    @classmethod
    def of(cls, values: Iterable[float], *, holding: Iterable[float] = (), decades: int = _DECADES) -> "Scale":
        """It reaches down by at most `decades` from the largest value, but always to those that it is `holding`."""
        needed = [math.log10(value) for value in holding if 0 < value < math.inf]
        exponents = [math.log10(value) for value in values if 0 < value < math.inf] + needed or [0.0]
        high = math.floor(max(exponents)) + 1
        return cls(min([max(math.floor(min(exponents)), high - decades), *(math.ceil(x) - 1 for x in needed)]), high)

    def y(self, value: float) -> float:
        exponent = min(max(math.log10(value), self.low), self.high) if value > 0 else self.low
        return round(HEIGHT * (self.high - exponent) / (self.high - self.low), 1)

    @property
    def ticks(self) -> list[tuple[float, int]]:
        step = math.ceil((self.high - self.low) / 6)
        return [(self.y(10.0**power), power) for power in range(self.low, self.high + 1) if power % step == 0]


def across(position: float, total: int) -> float:
    return round(WIDTH * position / max(total, 1), 1)


def columns(items: Sequence[Item], key: Callable[[Item], tuple[float, ...]]) -> list[tuple[float, float, Item]]:
    """The left edge and the width of each column, and the worst of the items that fall in it."""
    number = min(len(items), _COLUMNS)
    groups = (items[len(items) * i // number : len(items) * (i + 1) // number] for i in range(number))
    return [(across(i, number), round(WIDTH / number, 2), max(group, key=key)) for i, group in enumerate(groups)]


def shares(nodes: Sequence[NodeLoss]) -> list[tuple[float, float, NodeLoss]]:
    return columns(nodes, lambda node: (node.loss,))


def ranges(tensors: Sequence[TensorRange]) -> list[tuple[float, float, TensorRange]]:
    return columns(tensors, lambda each: (is_beyond(each), each.largest / (each.ceiling or 1)))


def is_beyond(tensor: TensorRange) -> bool:
    return tensor.largest > 1.01 * tensor.ceiling or 0 < tensor.typical < tensor.floor


def scale_of_ranges(tensors: Sequence[TensorRange]) -> Scale:
    """Masks, and the limits of bfloat16, are far beyond all else, and lie on the edges."""
    values = (value for each in tensors for value in (each.typical, each.largest, each.floor, each.ceiling))
    return Scale.of((value for value in values if 1e-15 < value < 1e15), decades=20)
