"""Judging targets against a folder of stored results.

Each data set is first checked as any model is, which names a faulty node. Where that finds no fault, the target must
also agree with what is stored.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from refinterp import progress
from refinterp.checking import recorded
from refinterp.checking.api import DEFAULT_TARGET
from refinterp.checking.conclusion import conclude
from refinterp.checking.examination import Examination, examine
from refinterp.checking.settings import Settings
from refinterp.diagnosis.problem import describe_failure
from refinterp.errors import BadInput
from refinterp.golden.folder import DataSet, open_folder
from refinterp.golden.stored import disagreements, disputes
from refinterp.model.values import Trace, identical
from refinterp.results import FAULTS, Finding, Kind, NodeScore, Report, Result, bluntest, merged
from refinterp.targets import open_target, validate_target
from refinterp.targets.interface import Crashed, Target, TargetFailure, TargetUnavailable
from refinterp.tensors.feeds import resolve_feeds
from refinterp.text import count


def verify_folder(folder: Path, targets: Sequence[str], settings: Settings) -> Report:
    """One result for each target, over all data sets."""
    specs = list(targets) or [DEFAULT_TARGET]
    for spec in specs:
        if not spec.startswith(recorded.PREFIX):
            validate_target(spec).settings(settings.options)
    data_sets = open_folder(folder, settings)
    notes = [note for data_set in data_sets for note in disputes(data_set)]
    notes += [warning for data_set in data_sets for warning in data_set.warnings]
    fed = data_sets[0].name if len(data_sets) == 1 else count(len(data_sets), "data set")
    heading = Result(str(folder), "", notes=tuple(notes), inputs=(f"{fed} of {folder}",))
    results = [
        _verify_recording(replace(heading, target=spec), data_sets, Path(spec.removeprefix(recorded.PREFIX)))
        if spec.startswith(recorded.PREFIX)
        else _verify_framework(heading, data_sets, spec, settings)
        for spec in specs
    ]
    return Report(tuple(results))


class _Tally:
    """One target's result, as it grows data set by data set. A node that is wrong in several is reported once."""

    def __init__(self, heading: Result, target: Target | None = None) -> None:
        self._heading, self._target = heading, target
        self._results: list[Result] = []
        self._findings: dict[tuple[Kind, tuple[str, ...]], Finding] = {}
        self._failed: list[str] = []

    def add(self, data_set: DataSet, found: Examination, further: Iterable[Finding]) -> None:
        """`further` is drawn on only if no fault was found, since a fault would account for them."""
        subject, has_fault = data_set.subject, any(problem.kind in FAULTS for problem in found.problems)
        others = [] if has_fault else [replace(finding, cause=number) for number, finding in enumerate(further)]
        if all((problem.kind, problem.names) in self._findings for problem in found.problems):
            found = replace(found, problems=[])  # spares explaining and reproducing them again
        result = conclude(self._heading, subject, found, self._target)
        self._results.append(result)
        self.record(result.findings)
        self.record(others)
        self._failed += [data_set.name] * (has_fault or any(finding.is_fault for finding in others))

    def record(self, findings: Iterable[Finding]) -> None:
        first = 1 + max((finding.cause for finding in self._findings.values()), default=-1)
        for finding in findings:
            self._findings.setdefault((finding.kind, finding.nodes), replace(finding, cause=first + finding.cause))

    def result(self) -> Result:
        results, findings = self._results, tuple(self._findings.values())
        notes = [note for result in results for note in result.notes]
        notes += [f"the faults show in {', '.join(self._failed)}"] * (0 < len(self._failed) < len(results))
        kinds = {finding.nodes: finding.kind for finding in sorted(findings, key=lambda finding: finding.is_fault)}
        worst = (max(row, key=_severity) for row in zip(*(result.scores for result in results), strict=True))
        return replace(
            results[0],
            judged=min(result.judged for result in results),
            findings=findings,
            sharpness=bluntest(result.sharpness for result in results),
            cautions=merged(caution for result in results for caution in result.cautions),
            notes=tuple(dict.fromkeys(notes)),
            inputs=tuple(dict.fromkeys(line for result in (self._heading, *results) for line in result.inputs)),
            scores=tuple(replace(score, status=kinds.get((score.name,), score.status)) for score in worst),
        )


def _severity(score: NodeScore) -> tuple[bool, bool, float]:
    return score.status in FAULTS, score.status != "right", score.share or 0


def _verify_framework(heading: Result, data_sets: Sequence[DataSet], spec: str, settings: Settings) -> Result:
    try:
        with open_target(spec, options=settings.options, python=settings.python, timeout=settings.timeout) as target:
            heading = replace(heading, target=target.name, version=target.version, settings=dict(target.settings))
            tally = _Tally(heading, target)
            for data_set in data_sets:
                subject = data_set.subject
                with progress.within(data_set.name):
                    found = examine(subject.oracle, target, subject.feeds.values, subject.sizes, settings.repeat)
                    tally.add(data_set, found, _as_shipped(data_set, target, found))
            return tally.result()
    except TargetUnavailable as error:
        choice = validate_target(spec)
        return replace(heading, target=choice.name, version=choice.version or "", error=str(error))


def _as_shipped(data_set: DataSet, target: Target, found: Examination) -> Iterator[Finding]:
    """The outputs come from the model as its users run it, and the intermediates from the run that exposed them."""
    subject = data_set.subject
    try:
        outputs = target.run_once(subject.oracle.model, subject.feeds.values, optimize=True)
    except TargetFailure as failure:
        message = f"the stored outputs were not compared, as {describe_failure(failure)}"
        yield Finding("crashed" if isinstance(failure, Crashed) else "unchecked", (), message)
    else:
        yield from disagreements(data_set, {**found.trace, **outputs}, found)


def _verify_recording(heading: Result, data_sets: Sequence[DataSet], path: Path) -> Result:
    tally, recordings = _Tally(heading), _recordings(data_sets, path)
    for data_set in data_sets:
        if file := recordings.get(data_set.name):
            oracle, feeds = data_set.subject.oracle, data_set.subject.feeds.values
            recording = recorded.read_recording(oracle.model, file)
            if not _has_inputs_of(data_set, recording):
                raise BadInput(f"{file} was recorded on other inputs than those of {data_set.name}")
            with progress.within(data_set.name):
                found = recorded.examine_recording(oracle, feeds, recording)
                tally.add(data_set, found, disagreements(data_set, recording, found))
    if absent := [data_set.name for data_set in data_sets if data_set.name not in recordings]:
        message = (
            f"nothing was recorded for {', '.join(absent)}; give a folder with a recording named after each data set"
        )
        tally.record([Finding("unchecked", (), message)])
    return tally.result()


def _recordings(data_sets: Sequence[DataSet], path: Path) -> dict[str, Path]:
    """A folder may hold one for each data set, named after it. A lone one is placed by its name, else by its inputs."""
    named = {
        data_set.name: candidate
        for data_set in data_sets
        for candidate in (path / data_set.name, path / f"{data_set.name}.npz")
        if os.path.exists(candidate)
    }
    if named:
        return named
    names = {path.stem, path.name, path.absolute().parent.name}
    fitting = [data_set for data_set in data_sets if data_set.name in names]
    if not fitting and len(data_sets) > 1:
        recording = recorded.read_recording(data_sets[0].subject.oracle.model, path)
        fitting = [data_set for data_set in data_sets if _has_inputs_of(data_set, recording)]
    return {(fitting or data_sets)[0].name: path}


def _has_inputs_of(data_set: DataSet, recording: Trace) -> bool:
    """True also of a recording that holds no inputs."""
    model, feeds = data_set.subject.oracle.model, data_set.subject.feeds.values
    held = {name: recording[name] for name in feeds if name in recording}
    return all(identical(feeds[name], data) for name, data in resolve_feeds(model, feeds | held)[1].values.items())
