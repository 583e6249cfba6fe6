"""Runs the cases of many operators on several targets. There is one result for each operator on each target."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from refinterp import progress
from refinterp.checking.api import require_sense
from refinterp.checking.settings import Settings
from refinterp.conform.budget import Plan
from refinterp.conform.graphs.run import graph_tasks, joined
from refinterp.conform.limits import Limits
from refinterp.conform.naming import cases_named, graphs_named
from refinterp.conform.opened import close_targets, opened_target
from refinterp.conform.operators import judge_operator
from refinterp.conform.suite import select
from refinterp.errors import BadInput
from refinterp.results import GRAPHS, Report, Result
from refinterp.sweep import fingerprints
from refinterp.sweep.run import Interrupted, sweep
from refinterp.sweep.tasks import Task
from refinterp.targets import validate_target
from refinterp.targets.catalog import DEFAULT_TARGET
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
    graphs: int = 0,
) -> Report:
    """`cases`, `limits` and `batch` make the `Plan`. `named` are single cases, as OPERATOR/CASE.

    Random `graphs` take the place of the operators, unless `operators` or `cases` asks for those too.
    """
    targets, plan = list(dict.fromkeys(targets)) or [DEFAULT_TARGET], Plan(cases, limits or Limits(), batch)
    require_sense((), targets, settings)
    domains = set.intersection(*(set(validate_target(spec).framework.domains) for spec in targets))
    selected = {operator: [case.model.name for case in some] for operator, some in cases_named(named).items()}
    if operators or cases or not (named or graphs):
        selected = {operator: [] for operator in select(operators, domains)}
    numbers = graphs_named(named) or range(graphs)
    tasks, unavailable = list[Task](), list[Result]()
    fingerprint = fingerprints.frameworks(targets, settings.python)
    try:
        for spec in targets:
            work = partial(judge_operator, spec, settings, plan)
            own = [Task(name, (spec,), partial(work, name, only), fingerprint) for name, only in selected.items()]
            if error := _why_unavailable(spec, settings):
                rows = [*selected, *[GRAPHS] * bool(numbers)]
                unavailable += [Result(row, validate_target(spec).name, unit="case", error=error) for row in rows]
            else:
                tasks += own + graph_tasks(spec, settings, numbers, fingerprint)
        command = repr(("conform", targets, selected, numbers, settings, plan))
        results = (*_with_graphs_joined(sweep(tasks, command, jobs=jobs, scheduler=scheduler).results), *unavailable)
    except Interrupted as stop:
        raise Interrupted(Report(_with_graphs_joined(stop.report.results)), stop.done, stop.total) from None
    finally:
        close_targets()
    if beyond := sorted(selected.keys() - {result.model for result in results}):
        if not results:
            raise BadInput("--opsets and --types leave no case of the chosen operators")
        progress.announce(f"left out, since they have no case within --opsets and --types: {', '.join(beyond)}")
    return Report(results)


def _with_graphs_joined(results: Iterable[Result]) -> tuple[Result, ...]:
    """A target's chunks of graphs follow one another. Two releases of it share a name, but repeat the chunks' names."""
    groups: list[list[Result]] = []
    for result in results:
        last = groups[-1] if groups and result.model.startswith(GRAPHS) else []
        is_of_last = all(o.model.startswith(GRAPHS) and o.target == result.target for o in last)
        if last and is_of_last and result.model not in (other.model for other in last):
            last.append(result)
        else:
            groups.append([result])
    return tuple(joined(group) if group[0].model.startswith(GRAPHS) else group[0] for group in groups)


def _why_unavailable(spec: str, settings: Settings) -> str:
    """What every operator would run into is found once, before any work."""
    progress.working(f"starting {spec}")
    try:
        _ = opened_target(spec, settings).version
    except TargetUnavailable as error:
        return str(error)
    return ""
