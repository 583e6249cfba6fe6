"""From a mixture and its inputs to a set of nodes to keep that holds for every input set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from refinterp import progress
from refinterp.loss.effects import Effect, effects_of
from refinterp.loss.keeping import Estimates, cheapest_within
from refinterp.loss.measure import InputSet, Measured
from refinterp.loss.mixture import Kept, Mixture, Source
from refinterp.loss.ranges import Ranges
from refinterp.model.values import Trace
from refinterp.oracle.context import Scope

NOTABLE = 0.25
"""The part of the limit from which one source's effect counts as harm."""
_SLIGHT = 0.001
_MOST_PROBED = 3
"""Input sets on which the effects are measured. Any others only have to pass."""
_RETRIES, _NOTHING = 3, 1e-30

Runner = Callable[[Trace], Scope]


@dataclass(frozen=True)
class Study:
    mixture: Mixture
    ranges: Ranges
    effects: Mapping[Source, Effect]
    mistakes: Mapping[Source, str]
    kept: Kept
    before: Sequence[Measured]
    """For each input set, with nothing kept."""
    after: Sequence[Measured]
    trials: Mapping[Kept, float]
    """The sets that were run on the way."""


def measured(sets: Sequence[InputSet], run: Runner, what: str) -> list[Measured]:
    found = []
    for done, each in enumerate(sets):
        progress.working(what, done, len(sets) * (len(sets) > 1))
        found.append(each.measure(run))
    return found


def worst_of(sets: Sequence[InputSet], results: Sequence[Measured]) -> InputSet:
    return max(zip(sets, results, strict=True), key=lambda pair: pair[1].loss)[0]


def study(
    mixture: Mixture,
    sets: Sequence[InputSet],
    before: Sequence[Measured],
    within: float,
    verified: Callable[[Kept], Runner],
    mistakes_in: Callable[[Ranges], Mapping[Source, str]] = lambda _: {},
) -> Study:
    """`verified` runs the whole model with a set kept, and with every node in its declared type."""
    ranges, working = Ranges(), [worst_of(sets, before)]
    measured(sets, partial(mixture.run, switches=ranges), "measuring the ranges")
    suspects = mistakes_in(ranges)
    effects, limit, retries = effects_of(mixture, working[0], ranges, within, suspects), within, 0
    mistakes = {source: text for source, text in suspects.items() if effects[source].loss > _SLIGHT * within}
    trials = {frozenset[int](): max(each.loss for each in before)}

    def loss_of(kept: Kept) -> float:
        if kept:
            runs = measured(
                working, lambda feeds: mixture.run(feeds, mixture.keeping(kept, declared=True)), "trying a set to keep"
            )
            trials[kept] = max(each.loss for each in runs)
        return trials[kept]

    found: dict[Kept, Sequence[Measured]] = {}
    while True:
        # An overflow or a mistake may just fit the limit on these inputs, but no set should rely on that.
        overflows = [each for each in effects if ranges.overflows(each) and effects[each].loss > NOTABLE * within]
        estimates = Estimates(
            mixture, {each: x.loss for each, x in effects.items()} | dict.fromkeys([*overflows, *mistakes], math.inf)
        )
        kept = cheapest_within(estimates, limit, loss_of)
        after = found[kept] = found.get(kept) or measured(sets, verified(kept), "verifying the set to keep")
        if max(each.loss for each in after) <= within:
            break
        if (worst := worst_of(sets, after)) not in working:
            working.append(worst)
            if len(working) <= _MOST_PROBED:
                further = effects_of(mixture, worst, ranges, within, suspects)
                effects = {source: max(x, further[source], key=lambda x: x.loss) for source, x in effects.items()}
        elif retries <= _RETRIES:  # the mixture and the model itself round a little differently
            limit, retries = (0.9 * limit if retries < _RETRIES else _NOTHING), retries + 1
        else:
            kept = min(found, key=lambda kept: max(each.loss for each in found[kept]))
            break
    return Study(mixture, ranges, effects, mistakes, kept, before, found[kept], trials)
