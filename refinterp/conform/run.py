"""Runs the cases of many operators on several targets. There is one result for each operator on each target."""

from collections.abc import Collection, Sequence
from functools import partial

from refinterp import progress
from refinterp.checking.api import DEFAULT_TARGET, require_sense
from refinterp.checking.settings import Settings
from refinterp.conform.budget import Plan
from refinterp.conform.limits import Limits
from refinterp.conform.opened import close_targets, opened_target
from refinterp.conform.operators import judge_operator
from refinterp.conform.suite import cases_named, select
from refinterp.errors import BadInput
from refinterp.results import Report, Result
from refinterp.sweep import fingerprints
from refinterp.sweep.run import sweep
from refinterp.sweep.tasks import Task
from refinterp.targets import validate_target
from refinterp.targets.interface import TargetUnavailable


def run_suite(
    targets: Sequence[str],
    operators: Collection[str],
    settings: Settings,
    *,
    cases: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    limits: Limits | None = None,
    batch: int | None = None,
    named: Sequence[str] = (),
) -> Report:
    """`cases`, `limits` and `batch` make the `Plan`. `named` are single cases, as OPERATOR/CASE."""
    targets, plan = list(dict.fromkeys(targets)) or [DEFAULT_TARGET], Plan(cases, limits or Limits(), batch)
    require_sense((), targets, settings)
    domains = set.intersection(*(set(validate_target(spec).framework.domains) for spec in targets))
    selected = {operator: [case.model.name for case in some] for operator, some in cases_named(named).items()}
    selected = selected or {operator: [] for operator in select(operators, domains)}
    tasks, unavailable = list[Task](), list[Result]()
    fingerprint = fingerprints.frameworks(targets, settings.python)
    try:
        for spec in targets:
            work = partial(judge_operator, spec, settings, plan)
            own = [Task(name, (spec,), partial(work, name, only), fingerprint) for name, only in selected.items()]
            if error := _why_unavailable(spec, settings):
                name = validate_target(spec).name
                unavailable += [Result(task.model, name, unit="case", error=error) for task in own]
            else:
                tasks += own
        report = sweep(tasks, repr(("conform", targets, selected, settings, plan)), jobs=jobs, scheduler=scheduler)
    finally:
        close_targets()
    results = (*report.results, *unavailable)
    if beyond := sorted(selected.keys() - {result.model for result in results}):
        if not results:
            raise BadInput("--opsets and --types leave no case of the chosen operators")
        progress.announce(f"left out, since they have no case within --opsets and --types: {', '.join(beyond)}")
    return Report(results)


def _why_unavailable(spec: str, settings: Settings) -> str:
    """What every operator would run into is found once, before any work."""
    progress.working(f"starting {spec}")
    try:
        _ = opened_target(spec, settings).version
    except TargetUnavailable as error:
        return str(error)
    return ""
