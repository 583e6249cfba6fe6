"""Spends an operator's cases on what the target can run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from refinterp.checking.settings import Settings
from refinterp.conform import node_tests
from refinterp.conform.batches import try_cases
from refinterp.conform.limits import Limits
from refinterp.conform.probes import Probes
from refinterp.conform.reach import Reach, Reason
from refinterp.conform.suite import default_number, draws_of
from refinterp.conform.trial import Trial
from refinterp.judge.case import Case

_MOST_DRAWS = 20
"""For each case that is wanted. A target may take only one in ten."""
_LEAST_DRAWS = 2000
"""Enough to hold several probes of a rare type."""
_LEAST_TRIES = 8
_OF_A_MISSING_OPERATOR = 2


@dataclass(frozen=True)
class Plan:
    cases: int | None = None
    """The number of generated cases for each operator, which also bounds its node tests."""
    limits: Limits = field(default_factory=Limits)
    batch: int | None = None
    """The most cases in one model. None chooses by how long the target takes to load."""


def spend(operator: str, plan: Plan, probes: Probes, settings: Settings) -> tuple[list[Trial], list[str]]:
    """The trials, and notes on the limits that were found.

    Of the refused cases that limits explain, one of each kind stays among the trials, so that the result is incomplete
    and holds the target's own words. Others take their place.
    """
    wanted = plan.cases or default_number(operator)
    draws = draws_of(operator, settings.seed, max(_MOST_DRAWS * wanted, _LEAST_DRAWS))
    reach = Reach(plan.limits, probes, draws, max(wanted, _LEAST_TRIES))
    spending = _Spending(reach, probes, settings, plan.batch or 1)
    candidates = filter(reach.may_take, draws[: _MOST_DRAWS * max(wanted, _LEAST_TRIES)])
    generated = spending.on((draw.case for draw in candidates), wanted, stops_early=True)
    tests = node_tests.cases(operator)
    own = spending.on(iter(tests), plan.cases or len(tests), stops_early=False)
    trials = [*own, *generated]
    if trials and all(trial.is_refused for trial in trials):  # it lacks the operator, which is all there is to say
        return [*trials, *(trial for trial in spending.beyond.values() if trial.has_crashed)], []
    return [*trials, *spending.beyond.values()], reach.notes


class _Spending:
    def __init__(self, reach: Reach, probes: Probes, settings: Settings, batch: int) -> None:
        self._reach, self._target, self._settings, self._batch = reach, probes.target, settings, batch
        self.beyond: dict[tuple[Reason, bool], Trial] = {}
        """By the kind of limit, and whether it showed as a crash."""

    def on(self, cases: Iterator[Case], wanted: int, *, stops_early: bool) -> list[Trial]:
        reach, trials, again = self._reach, list[Trial](), list[Case]()
        while len(trials) < wanted:
            forms = ((case, form) for case in itertools.chain(again, cases) if (form := reach.fitted(case)))
            if not (chosen := list(itertools.islice(forms, min(wanted - len(trials), self._batch)))):
                break
            counted, again = self._try(chosen)
            trials += counted
            if stops_early and trials and all(trial.is_refused for trial in trials) and not reach.has_operator:
                wanted = min(wanted, _OF_A_MISSING_OPERATOR)
        return trials[:wanted]

    def _try(self, chosen: Sequence[tuple[Case, Case]]) -> tuple[list[Trial], list[Case]]:
        """The trials that count, and the plain cases that may have another form within the limits."""
        trials = try_cases([form for _, form in chosen], self._target, self._settings)
        for trial in trials:
            if not trial.is_refused and not trial.has_crashed:
                self._reach.note_run(trial.case)
        counted, again = [], []
        for (plain, form), trial in zip(chosen, trials, strict=True):
            reason = self._reach.learn(plain, form) if trial.is_refused else None
            reason = "opset" if trial.has_crashed and self._reach.fails_for_its_opset(form) else reason
            fitted = self._reach.fitted(plain) if reason else form
            if reason is None or (fitted is not None and fitted.model.name == form.model.name):
                counted.append(trial)
            else:
                self.beyond.setdefault((reason, trial.has_crashed), trial)
                again.append(plain)
        return counted, again
