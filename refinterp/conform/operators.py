"""One operator on one target."""

from collections.abc import Sequence
from dataclasses import replace

from refinterp import progress
from refinterp.checking.settings import Settings
from refinterp.conform.batches import BATCH, try_cases
from refinterp.conform.budget import Plan, spend
from refinterp.conform.causes import findings_of
from refinterp.conform.naming import case_named
from refinterp.conform.opened import probes_of
from refinterp.conform.outcome import result_of
from refinterp.results import Result
from refinterp.targets.catalog import file_name


def judge_operator(spec: str, settings: Settings, plan: Plan, operator: str, names: Sequence[str]) -> list[Result]:
    """With `names`, only those cases. There is no result if the limits that were told leave no case."""
    probes = probes_of(spec, settings)
    target = probes.target
    batch = plan.batch or (BATCH if not names and probes.is_slow else 1)
    target.notes.clear()
    if settings.repro is not None:
        settings = replace(settings, repro=settings.repro / file_name(spec) / operator)
    with progress.listening(progress.Listener()):
        if names:
            cases, limits = [case_named(operator, name) for name in names], list[str]()
            groups = (cases[at : at + batch] for at in range(0, len(cases), batch))
            trials = [trial for group in groups for trial in try_cases(group, target, settings)]
        else:
            trials, limits = spend(operator, replace(plan, batch=batch), probes, settings)
        findings, notes = findings_of([failure for trial in trials for failure in trial.failures], target, settings)
    return [result_of(operator, target, trials, findings, [*limits, *notes])] if trials else []
