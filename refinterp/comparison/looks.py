"""Further input sets, which find a branch or a size that the conversion baked in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from refinterp import progress
from refinterp.checking.conclusion import Tally
from refinterp.checking.looks.search import describe_search, with_further
from refinterp.checking.looks.second import NAME
from refinterp.checking.looks.trials import Trial, Trials
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.comparison.differences import Differences, differences
from refinterp.comparison.originals.interface import Original, Rejected
from refinterp.diagnosis.caveats import overflows_by_definition
from refinterp.diagnosis.problem import Problem
from refinterp.model.values import same
from refinterp.tensors.generation.variations import Change


@dataclass
class Looks:
    first: Subject
    original: Original
    settings: Settings
    tally: Tally
    """Takes what is found."""
    reached: set[str] = field(default_factory=set)
    """The bodies that some further set ran."""

    def second(self) -> None:
        """Other sizes, where the inputs were generated and the original takes them. Else other data."""
        trials, seed = Trials(self.first), self.settings.seed + 1
        sizes = trials.variations.ordinary(self.settings.shapes)
        with progress.within(NAME):
            for changes in [sizes, []] if sizes else [[]]:
                if self._look(trials, trials.make_modest(changes, seed, NAME)):
                    facts = ", ".join(change.fact for change in changes)
                    self.tally.tried.append("a second look on other data" + f", with {facts}" * bool(facts))
                    return
        self.tally.skipped.append("the second look, since no other valid inputs could be derived")

    def search(self) -> None:
        """Each extreme change by itself, and then a few together."""
        trials, rng, sets = Trials(self.first), np.random.default_rng(self.settings.seed), self.settings.search
        singles = trials.variations.extreme()
        singles = [singles[at] for at in rng.permutation(len(singles))]
        latest, rejected, too_large = tuple[Change, ...](), 0, 0
        for number in range(sets if singles else 0):
            alone = number < len(singles)
            changes = (singles[number],) if alone else with_further(latest, singles[rng.integers(len(singles))])
            with progress.within(f"searching, set {number + 1} of {sets}"):
                trial = trials.make(changes, int(rng.integers(2**31)), f"set {number + 1} of the search")
                is_taken = self._look(trials, trial)
            latest = changes if is_taken else ()
            rejected += not is_taken and not trial.is_too_large
            too_large += trial.is_too_large
        self.tally.tried.append(describe_search(sets if singles else 0, "the original", rejected, too_large))

    def _look(self, trials: Trials, trial: Trial) -> bool:
        """Tells whether the trial could be compared."""
        if (found := self._compared(trial)) is None:
            return False
        blamed = self.tally.blamed
        problems = trials.with_triggers(trial, _news(found, blamed), partial(self._problems, blamed))
        self.tally.add(trial.subject.name, problems, [finding for finding in found.findings if finding.is_fault])
        self.reached |= found.summary.reached
        return True

    def _problems(self, blamed: Collection[str], trial: Trial) -> Sequence[Problem]:
        return _news(found, blamed) if (found := self._compared(trial)) else ()

    def _compared(self, trial: Trial) -> Differences | None:
        """A set that only the converted model rejects is compared too, and shows a fault."""
        feeds = self.first.feeds.values
        if trial.is_too_large or same(feeds, feeds, trial.subject.feeds.values):
            return None
        try:
            return differences(trial.subject, self.original)
        except Rejected:
            return None


def _news(found: Differences, blamed: Collection[str]) -> list[Problem]:
    """Values that we made up can overflow the declared type. The judge then has only infinities to hold together."""
    faults = (problem for problem in found.problems if problem.kind == "conversion")
    return [p for p in faults if not any(name in blamed for name in p.names) and not overflows_by_definition(p)]
