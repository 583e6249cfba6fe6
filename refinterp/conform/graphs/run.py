"""Runs random graphs on a target in chunks, and joins the chunks' results."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from uuid import UUID, uuid4

from refinterp import progress
from refinterp.checking.settings import Settings
from refinterp.conform.graphs.causes import findings_of, numbered
from refinterp.conform.graphs.growth import random_graph
from refinterp.conform.graphs.obstacles import Obstacles
from refinterp.conform.opened import opened_target
from refinterp.conform.outcome import result_of
from refinterp.conform.trial import Trial, try_case
from refinterp.results import GRAPHS, Finding, Result, bluntest, merged
from refinterp.sweep.tasks import Task
from refinterp.targets.catalog import file_name

CHUNK = 100


def graph_tasks(spec: str, settings: Settings, numbers: Sequence[int], fingerprint: str = "") -> list[Task]:
    """A task for each chunk of the graphs. Its one result has the task's `model`, such as "graphs 0-99"."""
    if settings.repro is not None:
        settings = replace(settings, repro=settings.repro / file_name(spec) / GRAPHS)
    chunks = [numbers[start : start + CHUNK] for start in range(0, len(numbers), CHUNK)]
    work = partial(_test_chunk, spec, settings, uuid4())
    return [Task(_name_of(chunk), (spec,), partial(work, chunk), fingerprint) for chunk in chunks]


def joined(results: Sequence[Result]) -> Result:
    """One target's chunks as one result, with the findings numbered by cause. It keeps the errors of failed chunks."""
    scores = sorted((score for result in results for score in result.scores), key=lambda s: (len(s.name), s.name))
    return replace(
        max(results, key=lambda result: not result.error),
        model=GRAPHS,
        unit="case",
        judged=sum(result.judged for result in results),
        total=sum(result.total for result in results),
        findings=numbered(finding for result in results for finding in result.findings),
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
        scores=tuple(scores),
        error="\n".join(f"{result.model}: {result.error}" for result in results if result.error),
        bad_input=any(result.bad_input for result in results),
        sharpness=bluntest(result.sharpness for result in results),
        cautions=merged(caution for result in results for caution in result.cautions),
    )


def _name_of(numbers: Sequence[int]) -> str:
    return f"{GRAPHS} {numbers[0]}-{numbers[-1]}"


@lru_cache(maxsize=1)
def _reproduced(run: UUID) -> set[Hashable]:
    """The causes for which this process has written a reproducer in this run."""
    return set()


def _test_chunk(spec: str, settings: Settings, run: UUID, numbers: Sequence[int]) -> list[Result]:
    target, obstacles = opened_target(spec, settings), Obstacles()
    target.notes.clear()
    trials, left_out = list[Trial](), list[Finding]()
    with progress.listening(progress.Listener()):
        for number in numbers:
            graph = random_graph(settings.seed, number)
            rest, findings = obstacles.cleared(graph)
            left_out += findings
            trial = try_case(rest, target, settings) if rest else Trial(graph, [], [], None)
            trials.append(replace(trial, case=graph))
            obstacles.learn(rest or graph, trial.failures)
        failures = [failure for trial in trials for failure in trial.failures]
        findings, notes = findings_of(failures, target, settings, _reproduced(run))
    result = result_of(GRAPHS, target, trials, numbered([*findings, *left_out]), notes)
    return [replace(result, model=_name_of(numbers))]
