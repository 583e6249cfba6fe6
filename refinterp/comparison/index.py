"""Finds an original's tensors by their values, and by where they lie in its graph."""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from refinterp.comparison.likeness import gap, in_type, is_numeric, layouts, near_limit, signature
from refinterp.comparison.originals.interface import Entry, Run
from refinterp.model.values import Typed, identical, widen

_SAME_SUM = 1e-12


@dataclass(frozen=True, eq=False)
class Match:
    """An entry, in the layout and the type of a tensor of the converted model."""

    entry: Entry
    value: Typed
    gap: float = 1.0


def aligned(entry: Entry, own: Typed, *, rearrange: bool = True) -> Match | None:
    """The entry in its layout that is nearest to `own`. None if it has none of that shape and type."""
    data, dtype = in_type(entry.value, own.dtype)
    if dtype != own.dtype or not is_numeric(data) or not is_numeric(own.data) or data.size != own.data.size:
        return None
    forms = layouts(data, own.data.shape) if rearrange else [data] * (data.shape == own.data.shape)
    matches = (Match(entry, Typed(form, dtype), gap(own.data, form)) for form in forms)
    return min(matches, key=lambda match: match.gap, default=None)


def laid_out_as_entry(own: Typed, match: Match) -> Typed | None:
    """Undoes for `own` the change of layout that made the match from its entry."""
    data = match.entry.value.data
    if not is_numeric(own.data) or not is_numeric(data) or own.data.shape != match.value.data.shape:
        return None
    positions = np.arange(data.size).reshape(data.shape)
    for form, order in zip(layouts(data, own.data.shape), layouts(positions, own.data.shape), strict=True):
        if identical(widen(form), widen(match.value.data)):
            restored = np.empty(data.size, own.data.dtype)
            restored[order] = own.data
            return Typed(restored.reshape(data.shape), own.dtype)
    return None


def is_same_sum(a: float, b: float) -> bool:
    return abs(a - b) <= _SAME_SUM * a


class Index:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._order = {entry: position for position, entry in enumerate(run.entries)}
        self._sums = {entry: signature(entry.value.data) for entry in run.entries if is_numeric(entry.value.data)}
        self._by_size: dict[int, list[Entry]] = {}
        self._children: dict[Entry, list[Entry]] = {}
        for entry in self._sums:
            self._by_size.setdefault(entry.value.data.size, []).append(entry)
        for entry in run.entries:
            for parent in entry.parents:
                self._children.setdefault(parent, []).append(entry)

    def near(self, own: Typed, own_sum: float, *, rearrange: bool) -> list[Match]:
        """The entries that may differ from the tensor by rounding alone. The nearest, and then the earliest, first."""
        found = []
        for entry in self._by_size.get(own.data.size, ()):
            limit = near_limit(own.dtype, entry.value.dtype)
            is_like = entry.place is not None and abs(self._sums[entry] - own_sum) <= 4 * limit * own_sum
            if is_like and (match := aligned(entry, own, rearrange=rearrange)) and match.gap <= limit:
                found.append(match)
        return sorted(found, key=lambda match: (match.gap, match.entry.value.data.shape != own.data.shape))

    def of_size(self, size: int) -> list[Entry]:
        return self._by_size.get(size, [])

    def after(self, start: Iterable[Entry], taken: Container[Entry]) -> Iterator[tuple[Entry, int]]:
        """The entries that follow from `start` up to those that are `taken`, each with its number of steps."""
        steps = dict.fromkeys(start, 0)
        pending = deque(steps)
        while pending:
            entry = pending.popleft()
            rearranged = [parent for parent in entry.parents if not steps[entry] and self._is_alias(entry, parent)]
            for other in (*rearranged, *self._children.get(entry, ())):
                is_alias = self._is_alias(entry, other)
                if other not in steps and (other not in taken or is_alias):
                    steps[other] = steps[entry] + (not is_alias)
                    pending.append(other)
                    if other not in taken and other.place is not None:
                        yield other, steps[other]

    def before(self, last: Entry, taken: Container[Entry]) -> list[Entry]:
        """The entries that lead from those that are `taken` to `last`, in the order of computation."""
        found, pending = {last}, [last]
        while pending:
            for parent in pending.pop().parents:
                if parent not in found and parent not in taken:
                    found.add(parent)
                    pending.append(parent)
        return sorted(found, key=lambda entry: self._order.get(entry, -1))

    def _is_alias(self, entry: Entry, other: Entry) -> bool:
        """Whether one only rearranges the other."""
        if entry not in self._sums or other not in self._sums or entry.value.data.size != other.value.data.size:
            return False
        return is_same_sum(self._sums[entry], self._sums[other])
