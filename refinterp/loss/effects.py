"""What each source of error does to the outputs by itself.

Small effects add up in quadrature, so sources are tried in groups, and only the groups that matter are taken apart.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from refinterp import progress
from refinterp.loss.formats import Half
from refinterp.loss.measure import InputSet
from refinterp.loss.mixture import Aspect, Mixture, Source
from refinterp.loss.ranges import Ranges

_FEW = 48
"""So many sources are simply tried one by one."""
_GROUPS, _PARTS = 20, 4
_RUNS, _MOST_RUNS = 72, 240
"""The runs that go into groups. A large model gets more, if its loss is spread thinly."""
_LEADERS = 3
_MOST_SPLIT = 10


@dataclass(frozen=True)
class Effect:
    loss: float
    is_estimate: bool = False
    clipping: float = 0.0
    """The part that comes from values beyond the format's range."""

    @property
    def rounding(self) -> float:
        return 0.0 if self.clipping >= self.loss else math.sqrt(self.loss**2 - self.clipping**2)


class Prober:
    def __init__(self, mixture: Mixture, inputs: InputSet) -> None:
        self._mixture, self._inputs, self._baseline = mixture, inputs, mixture.baseline(inputs.feeds)
        self.runs = 0

    def loss(self, sources: Collection[Source], aspect: Aspect = "both") -> float:
        self.runs += 1
        progress.working(f"measuring what each node loses (run {self.runs:,})")
        switches = self._mixture.only(sources, aspect)
        return self._inputs.measure(lambda _: self._mixture.rerun(self._baseline, switches)).loss


def effects_of(
    mixture: Mixture, inputs: InputSet, ranges: Ranges, within: float, singly: Collection[Source]
) -> dict[Source, Effect]:
    prober = Prober(mixture, inputs)
    overflowing = [source for source in mixture.sources if ranges.overflows(source)]
    found = {source: Effect(loss := prober.loss([source]), clipping=loss) for source in overflowing}
    others = {source: Effect(prober.loss([source])) for source in singly if source not in found}
    rest = [source for source in mixture.sources if source not in found and source not in others]
    others |= _in_groups(prober, _by_likeness(mixture, rest), within, found)
    measured = [source for source, effect in others.items() if source.format and effect.loss and not effect.is_estimate]
    for rank, source in enumerate(sorted(measured, key=lambda source: -others[source].loss)):
        is_underflow = isinstance(source.format, Half) and ranges.found[source].typical < ranges.found[source].floor
        if rank < _MOST_SPLIT or others[source].loss > within or is_underflow or ranges.exceeds(source):
            clipping = min(prober.loss([source], "range"), others[source].loss)
            others[source] = replace(others[source], clipping=clipping)
    return found | others


def _by_likeness(mixture: Mixture, sources: Sequence[Source]) -> list[Source]:
    """Neighbours are then of one kind, so that an even share of their group is a fair estimate."""
    return sorted(sources, key=lambda source: (source.is_weights, mixture.units[source.blamed[0]].operator))


def _in_groups(
    prober: Prober, sources: Sequence[Source], within: float, known: Mapping[Source, Effect]
) -> dict[Source, Effect]:
    start, budget = prober.runs, min(max(_RUNS, len(sources) // 3), _MOST_RUNS)
    groups = {part: prober.loss(part) for part in _parts(sources, len(sources) if len(sources) <= _FEW else _GROUPS)}
    while several := {group: loss for group, loss in groups.items() if len(group) > 1 and loss > 0}:
        worst, spent = max(several, key=several.__getitem__), prober.runs - start
        singles = [*(x.loss for x in known.values()), *(loss for group, loss in groups.items() if len(group) == 1)]
        may_hide_a_leader = spent < _RUNS and sum(loss >= several[worst] for loss in singles) < _LEADERS
        fill_the_limit = spent < budget and math.hypot(*several.values()) > within / 2
        breaks_the_limit = spent < 4 * budget and several[worst] > within
        if not (may_hide_a_leader or fill_the_limit or breaks_the_limit):
            break
        del groups[worst]
        groups |= {part: prober.loss(part) for part in _parts(worst, _PARTS)}
    return {
        source: Effect(loss / math.sqrt(len(group)), is_estimate=len(group) > 1 and loss > 0)
        for group, loss in groups.items()
        for source in group
    }


def _parts(sources: Sequence[Source], number: int) -> list[tuple[Source, ...]]:
    parts = (sources[len(sources) * i // number : len(sources) * (i + 1) // number] for i in range(number))
    return [tuple(part) for part in parts if part]
