"""Runs the cases of many operators on several targets. There is one result for each operator on each target."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from refinterp import progress
from refinterp.checking.api import DEFAULT_TARGET, require_sense
from refinterp.checking.settings import Settings
from refinterp.conform.causes import findings_of
from refinterp.conform.opened import close_targets, opened_target
from refinterp.conform.suite import cases_of, select
from refinterp.conform.trial import try_case
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding, NodeScore, Report, Result, bluntest, merged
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
) -> Report:
    """`cases` is the number of generated cases for each operator, and also bounds its node tests."""
    targets = list(dict.fromkeys(targets)) or [DEFAULT_TARGET]
    require_sense((), targets, settings)
    domains = set.intersection(*(set(validate_target(spec).framework.domains) for spec in targets))
    selected, tasks, unavailable = select(operators, domains), list[Task](), []
    fingerprint = fingerprints.frameworks(targets, settings.python)
    try:
        for spec in targets:
            if error := _why_unavailable(spec, settings):
                name = validate_target(spec).name
                unavailable += [Result(operator, name, unit="case", error=error) for operator in selected]
            else:
                work = partial(_test_operator, spec, settings, cases)
                tasks += [Task(operator, (spec,), partial(work, operator), fingerprint) for operator in selected]
        report = sweep(tasks, repr(("conform", targets, selected, settings, cases)), jobs=jobs, scheduler=scheduler)
    finally:
        close_targets()
    return Report((*report.results, *unavailable))


def _why_unavailable(spec: str, settings: Settings) -> str:
    """What every operator would run into is found once, before any work."""
    progress.working(f"starting {spec}")
    try:
        _ = opened_target(spec, settings).version
    except TargetUnavailable as error:
        return str(error)
    return ""


def _test_operator(spec: str, settings: Settings, number: int | None, operator: str) -> list[Result]:
    target, cases = opened_target(spec, settings), cases_of(operator, settings.seed, number)
    target.notes.clear()
    if settings.repro is not None:
        settings = replace(settings, repro=settings.repro / spec.replace(":", "-") / operator)
    with progress.listening(progress.Listener()):
        trials = [try_case(case, target, settings) for case in cases]
        failures = [failure for trial in trials for failure in trial.failures]
        findings, notes = findings_of(failures, target, settings)
    scores = tuple(
        replace(_score(case.model.name, operator, findings), sharpness=trial.sharpness)
        for case, trial in zip(cases, trials, strict=True)
    )
    result = Result(
        operator,
        target.name,
        target.version,
        judged=sum(score.status not in ("crashed", "unsupported", "unchecked") for score in scores),
        total=len(cases),
        unit="case",
        findings=tuple(findings),
        notes=(*notes, *target.notes),
        settings=dict(target.settings),
        cpu=describe_cpu(),
        scores=scores,
        sharpness=bluntest(trial.sharpness for trial in trials),
        cautions=merged(caution for trial in trials for caution in trial.cautions),
    )
    return [result]


def _score(case: str, operator: str, findings: Sequence[Finding]) -> NodeScore:
    own = sorted((finding for finding in findings if finding.nodes == (case,)), key=lambda f: not f.is_fault)
    return NodeScore(case, operator, own[0].kind if own else "right")
