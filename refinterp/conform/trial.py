"""One case on one target."""

from dataclasses import dataclass, replace

from refinterp.checking.examination import examine, runner_for
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.diagnosis.cautions import about_lowerings
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.results import FAULTS, Caution
from refinterp.targets.interface import Target
from refinterp.tensors.feeds import Feeds


@dataclass(frozen=True)
class Failure:
    case: Case
    problem: Problem
    """Labelled with the case's name."""


@dataclass(frozen=True)
class Trial:
    case: Case
    failures: list[Failure]
    cautions: list[Caution]
    """On what was imprecise or waived, naming the case. Its awkward values are meant, and get none."""
    sharpness: float | None

    @property
    def has_crashed(self) -> bool:
        return any(failure.problem.kind == "crashed" for failure in self.failures)

    @property
    def is_refused(self) -> bool:
        kinds = {failure.problem.kind for failure in self.failures}
        return "unsupported" in kinds and kinds.isdisjoint(FAULTS)


def try_case(case: Case, target: Target, settings: Settings) -> Trial:
    """The steps that `check` takes for one input set. Raises `BadInput` if the case is not valid."""
    subject = Subject.of(case.model, Feeds(dict(case.feeds)), settings)
    found = examine(subject, runner_for(subject, target), settings.repeat)
    failures = [Failure(case, replace(problem, labels=(case.model.name,))) for problem in found.problems]
    cautions = [*about_lowerings(subject.oracle, found.lowerings), *found.cautions]
    named = [replace(caution, nodes=(case.model.name,)) for caution in cautions]
    return Trial(case, failures, named, found.sharpness)
