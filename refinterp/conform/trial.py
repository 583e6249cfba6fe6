"""One case on one target."""

from dataclasses import dataclass, replace

from refinterp.checking.api import Subject
from refinterp.checking.settings import Settings
from refinterp.checking.steps import examine
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.model.feeds import Feeds
from refinterp.targets.interface import Target


@dataclass(frozen=True)
class Failure:
    case: Case
    problem: Problem
    """Labelled with the case's name."""


def failures_of(case: Case, target: Target, settings: Settings) -> list[Failure]:
    """Every step of `check`. Raises `BadInput` if the case is not valid."""
    subject = Subject(case.model, Feeds(dict(case.feeds)), settings)
    found = examine(subject.oracle, target, case.feeds, subject.sizes, settings.repeat)
    return [Failure(case, replace(problem, label=case.model.name)) for problem in found.problems]
