"""The geometry of the plots of `precision`, as SVG coordinates."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from refinterp.report.figures import COLUMNS, WIDTH, Scale
from refinterp.results import NodeLoss, TensorRange

Item = TypeVar("Item")


def across(position: float, total: int) -> float:
    return round(WIDTH * position / max(total, 1), 1)


def columns(items: Sequence[Item], key: Callable[[Item], tuple[float, ...]]) -> list[tuple[float, float, Item]]:
    """The left edge and the width of each column, and the worst of the items that fall in it."""
    number = min(len(items), COLUMNS)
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
