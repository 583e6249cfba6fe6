"""The geometry of the HTML report's plots and heat maps, as SVG coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from refinterp.results import FAULTS, NodeScore

WIDTH, HEIGHT = 440, 150
_COLUMNS = 220
"""Nodes that fall in one column are drawn as the worst of them, so the size of a plot is bounded."""
_SHADES = 4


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
    low, high = decades[0], min(max(decades[1], math.ceil(math.log10(largest or 1e-300))), 12)

    def height(value: float) -> float:
        exponent = min(max(math.log10(value), low), high) if value > 0 else low
        return round(HEIGHT * (high - exponent) / (high - low), 1)

    columns: dict[int, Point] = {}
    for index, value in sorted(values, key=lambda pair: (scores[pair[0]].status in FAULTS, pair[1])):
        along = (index + 0.5) / len(scores)
        point = Point(round(WIDTH * along, 1), height(value), scores[index], value, scores[index].status in FAULTS)
        columns[int(along * _COLUMNS)] = point
    step = math.ceil((high - low) / 6)
    ticks = [(height(10.0**exponent), exponent) for exponent in range(low, high + 1) if exponent % step == 0]
    return Plot([point for _, point in sorted(columns.items())], ticks, height(1))


def shades(heat_map: Sequence[Sequence[float]]) -> list[tuple[float, Markup]]:
    """An opacity and a path of unit squares for each shade. A cell with any wrong element is visible."""
    squares: dict[int, list[str]] = {}
    for y, row in enumerate(heat_map):
        for x, fraction in enumerate(row):
            if fraction > 0:
                squares.setdefault(math.ceil(min(fraction, 1) * _SHADES), []).append(f"M{x} {y}h1v1h-1z")
    return [(0.2 + 0.8 * shade / _SHADES, Markup("".join(path))) for shade, path in sorted(squares.items())]
