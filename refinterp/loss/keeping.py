"""Chooses the units to keep wide. Estimates propose a set, and a whole run decides."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping

from refinterp.loss.mixture import Kept, Mixture, Source

_LARGEST = 10.0
"""Stands for any larger effect, infinity included, so that effects can be added and taken away."""
_ROUNDS, _MOST_DROPS, _MOST_REFUSALS = 5, 10, 2
_CLOSE = 0.93
"""A set that uses this much of the limit is not worth improving on."""
_HOPEFUL = 1.25
"""Dropping a unit is tried if the estimate then stays within so many times the limit."""


class Estimates:
    """The loss of any set, from the effects of the sources that it leaves."""

    def __init__(self, mixture: Mixture, effects: Mapping[Source, float]) -> None:
        self._owners, self._units = mixture.sources, mixture.units
        self._squares = {source: min(effects[source], _LARGEST) ** 2 for source in self._owners}
        self._owned: list[list[Source]] = [[] for _ in mixture.units]
        for source, owners in self._owners.items():
            for unit in owners:
                self._owned[unit].append(source)
        # Half of the cost of keeping everything lies in the number of nodes, and half in their FLOPs and weights.
        flops, weights = mixture.flops or 1.0, mixture.weights or 1.0
        self._costs = [1 / len(self._units) + (u.flops / flops + u.weights / weights) / 2 for u in self._units]
        self.order = self._greedy()
        """Sets of units in the order of their worth, each with the loss that is left once it is kept too."""

    def cost(self, units: Iterable[int]) -> float:
        return math.fsum(self._costs[unit] for unit in units)

    def loss(self, kept: Kept) -> float:
        return math.sqrt(math.fsum(self._squares[each] for each, owners in self._owners.items() if not owners <= kept))

    def reaching(self, target: float) -> Kept:
        """A cheap set whose estimate is within the target."""
        kept, left = set[int](), self.loss(frozenset())
        for units, after in self.order:
            if left <= target:
                break
            kept, left = kept | units, after
        spare = target**2 - left**2
        for unit in sorted(kept, key=lambda unit: (self.worth(unit, kept) / self._costs[unit], unit)):
            if (worth := self.worth(unit, kept)) <= spare:
                kept.remove(unit)
                spare -= worth
        return self.tidied(frozenset(kept))

    def worth(self, unit: int, kept: Kept | set[int]) -> float:
        """By how much the square of the loss grows if this unit is lowered after all."""
        return math.fsum(self._squares[source] for source in self._owned[unit] if self._owners[source] <= kept)

    def tidied(self, kept: Kept) -> Kept:
        """With the nodes that only move a tensor between kept ones. Lowered, they would add two Casts for nothing."""
        between = (
            owners
            for owners in self._owners.values()
            if owners & kept and all(self._units[unit].only_moves for unit in owners - kept)
            if sum(not self._units[unit].only_moves for unit in owners) > 1
        )
        return kept.union(*between)

    def _greedy(self) -> list[tuple[Kept, float]]:
        sources, kept, moves = list(self._owners), set[int](), list[tuple[Kept, float]]()
        position = {source: index for index, source in enumerate(sources)}

        def offer(source: Source) -> tuple[float, float, Kept]:
            added = self._owners[source] - kept
            touched = {other for unit in added for other in self._owned[unit]}
            gain = math.fsum(self._squares[other] for other in touched if self._owners[other] - added <= kept)
            return -gain / (self.cost(added) or 1.0), gain, added

        heap = sorted((offer(source)[0], index) for index, source in enumerate(sources))
        while heap:
            promised, index = heapq.heappop(heap)
            rate, gain, added = offer(sources[index])
            if added and rate > promised:
                heapq.heappush(heap, (rate, index))
            elif added:
                kept |= added
                moves.append((added, gain))
                near = {unit for each in added for source in self._owned[each] for unit in self._owners[source]}
                for source in {source for unit in near for source in self._owned[unit]}:
                    if not self._owners[source] <= kept:
                        heapq.heappush(heap, (offer(source)[0], position[source]))
        left, order = 0.0, []
        for added, gain in reversed(moves):  # from the small end, where adding up loses no digits
            order.append((added, math.sqrt(left)))
            left += gain
        return order[::-1]


def cheapest_within(estimates: Estimates, within: float, loss_of: Callable[[Kept], float]) -> Kept:
    """The cheapest set that `loss_of` found to be within the limit, or else the one with the least loss."""
    everything = frozenset(unit for units, _ in estimates.order for unit in units)
    tried = {frozenset[int](): loss_of(frozenset())}
    if tried[frozenset()] <= within:
        return frozenset()
    target, too_high, low_enough = within, math.inf, 0.0
    for turn in range(4 * _ROUNDS):
        kept = estimates.reaching(target) if turn < 4 * _ROUNDS - 1 else everything
        loss = tried[kept] = tried[kept] if kept in tried else loss_of(kept)
        low_enough, too_high = (target, too_high) if loss <= within else (low_enough, target)
        if (loss <= within and loss > _CLOSE * within) or (low_enough and turn >= _ROUNDS - 1):
            break
        if kept == everything and loss > within:
            break
        target = _next_target(target, estimates.loss(kept), loss / within, low_enough, too_high)
    passing = [kept for kept, loss in tried.items() if loss <= within]
    if not passing:
        return min(tried, key=lambda kept: (tried[kept], estimates.cost(kept)))
    best = min(passing, key=estimates.cost)
    return _thinned(estimates, best, tried[best], within, loss_of)


def _next_target(target: float, estimate: float, excess: float, low_enough: float, too_high: float) -> float:
    """Corrects for how far off the last estimate was, and stays between the targets that are known to bracket it."""
    guess = min(max(0.98 * estimate / excess if excess else math.inf, target / 8), 8 * target)
    if low_enough < guess < too_high:
        return guess
    return target * 1.5 if too_high == math.inf else math.sqrt(low_enough * too_high) or too_high / 2


def _thinned(estimates: Estimates, kept: Kept, loss: float, within: float, loss_of: Callable[[Kept], float]) -> Kept:
    """Without the units that a whole run shows it can spare."""
    refusals = 0
    order = sorted(kept, key=lambda unit: (estimates.worth(unit, kept) / estimates.cost([unit]), unit))
    hopeful = [unit for unit in order if loss**2 + estimates.worth(unit, kept) <= (_HOPEFUL * within) ** 2]
    for unit in hopeful[:_MOST_DROPS]:
        if refusals < _MOST_REFUSALS and (fewer := estimates.tidied(kept - {unit})) < kept:
            if loss_of(fewer) <= within:
                kept = fewer
            else:
                refusals += 1
    return kept
