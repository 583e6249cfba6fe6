"""A motif adds a few nodes to a float32 tensor of a growing graph, and gives its own float32 result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from refinterp.conform.graphs.seedling import Seedling

Grow: TypeAlias = Callable[[Seedling, str], str]


@dataclass(frozen=True)
class Motif:
    grow: Grow
    weight: float
    """How often it is drawn, relative to the others."""
    ranks: Sequence[int]
    """Those that its tensor may have. One that is listed twice is more likely for a new input."""


MOTIFS: list[Motif] = []


def motif(weight: float = 1, ranks: Sequence[int] = (1, 2, 2, 3, 3, 4, 4, 4, 5)) -> Callable[[Grow], Grow]:
    def register(grow: Grow) -> Grow:
        MOTIFS.append(Motif(grow, weight, ranks))
        return grow

    return register
