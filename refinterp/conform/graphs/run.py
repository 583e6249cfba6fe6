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
from refinterp.conform.trial import Trial, try_case
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import GRAPHS, Finding, NodeScore, Result, bluntest, merged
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
    trials, left_out = dict[str, Trial](), list[Finding]()
    with progress.listening(progress.Listener()):
        for number in numbers:
            graph = random_graph(settings.seed, number)
            rest, findings = obstacles.cleared(graph)
            left_out += findings
            trials[graph.model.name] = trial = try_case(rest, target, settings) if rest else Trial(graph, [], [], None)
            obstacles.learn(rest or graph, trial.failures)
        failures = [failure for trial in trials.values() for failure in trial.failures]
        findings, notes = findings_of(failures, target, settings, _reproduced(run))
    ranked = numbered([*findings, *left_out])
    scores = tuple(_score(name, ranked, trial) for name, trial in trials.items())
    result = Result(
        _name_of(numbers),
        target.name,
        target.version,
        judged=sum(score.status not in ("crashed", "unsupported", "unchecked") for score in scores),
        total=len(scores),
        unit="case",
        findings=ranked,
        notes=(*notes, *target.notes),
        settings=dict(target.settings),
        cpu=describe_cpu(),
        scores=scores,
        sharpness=bluntest(trial.sharpness for trial in trials.values()),
        cautions=merged(caution for trial in trials.values() for caution in trial.cautions),
    )
    return [result]


def _score(name: str, ranked: Sequence[Finding], trial: Trial) -> NodeScore:
    worst = next((finding for finding in ranked if finding.nodes == (name,)), None)
    return NodeScore(name, GRAPHS, worst.kind if worst else "right", sharpness=trial.sharpness)
