"""The geometry of the HTML report's plots and heat maps, as SVG coordinates."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from refinterp.results import FAULTS, NodeScore

WIDTH, HEIGHT = 440, 150
COLUMNS = 220
"""Nodes that fall in one column are drawn as the worst of them, so the size of a plot is bounded."""
_SHADES = 4


@dataclass(frozen=True)
class Scale:
    """Logarithmic, between two powers of ten. Zero lies on the bottom edge, and infinity on the top."""

    low: int
    high: int

    @classmethod
    def of(cls, values: Iterable[float], *, holding: Iterable[float] = (), decades: int) -> "Scale":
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


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    score: NodeScore
    value: float
    faulty: bool


@dataclass(frozen=True)
class Plot:
    """Values on a logarithmic scale, along the graph. Zero lies on the bottom edge, and infinity on the top."""

    points: list[Point]
    ticks: list[tuple[float, int]]
    """The height and the exponent of each grid line."""
    one: float
    """The height of the value 1."""


def plot(scores: Sequence[NodeScore], attribute: str, decades: tuple[int, int]) -> Plot | None:
    """The scale covers `decades` at least, and grows upwards to hold the values."""
    values = [
        (i, math.inf if math.isnan(v) else v) for i, s in enumerate(scores) if (v := getattr(s, attribute)) is not None
    ]
    if not values:
        return None
    largest = max((value for _, value in values if 0 < value < math.inf), default=0.0)
    scale = Scale(decades[0], min(max(decades[1], math.ceil(math.log10(largest or 1e-300))), 12))
    columns: dict[int, Point] = {}
    for index, value in sorted(values, key=lambda pair: (scores[pair[0]].status in FAULTS, pair[1])):
        along = (index + 0.5) / len(scores)
        point = Point(round(WIDTH * along, 1), scale.y(value), scores[index], value, scores[index].status in FAULTS)
        columns[int(along * COLUMNS)] = point
    return Plot([point for _, point in sorted(columns.items())], scale.ticks, scale.y(1))


def shades(heat_map: Sequence[Sequence[float]]) -> list[tuple[float, Markup]]:
    """An opacity and a path of unit squares for each shade. A cell with any wrong element is visible."""
    squares: dict[int, list[str]] = {}
    for y, row in enumerate(heat_map):
        for x, fraction in enumerate(row):
            if fraction > 0:
                squares.setdefault(math.ceil(min(fraction, 1) * _SHADES), []).append(f"M{x} {y}h1v1h-1z")
    return [(0.2 + 0.8 * shade / _SHADES, Markup("".join(path))) for shade, path in sorted(squares.items())]
