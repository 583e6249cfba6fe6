"""One case on one target."""

from dataclasses import dataclass, replace

from refinterp.checking.examination import examine
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.diagnosis.cautions import about_judgements, about_lowerings
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.results import Caution
from refinterp.targets.interface import Target
from refinterp.tensors.feeds import Feeds


@dataclass(frozen=True)
class Failure:
    case: Case
    problem: Problem
    """Labelled with the case's name."""


@dataclass(frozen=True)
class Trial:
    failures: list[Failure]
    cautions: list[Caution]
    """On what was imprecise or waived, naming the case. Its awkward values are meant, and get none."""
    sharpness: float | None


def try_case(case: Case, target: Target, settings: Settings) -> Trial:
    """Every step of `check`. Raises `BadInput` if the case is not valid."""
    subject = Subject(case.model, Feeds(dict(case.feeds)), settings)
    found = examine(subject.oracle, target, case.feeds, subject.sizes, settings.repeat)
    failures = [Failure(case, replace(problem, label=case.model.name)) for problem in found.problems]
    cautions = [*about_lowerings(subject.oracle, found.lowerings), *about_judgements(found.segments)]
    return Trial(failures, [replace(caution, nodes=(case.model.name,)) for caution in cautions], found.sharpness)
