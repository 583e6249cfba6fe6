"""Comparing a converted model with its original."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from refinterp import progress
from refinterp.checking.conclusion import Tally, conclude
from refinterp.checking.recordings import pair
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.comparison.cautions import about_lowering
from refinterp.comparison.differences import differences
from refinterp.comparison.looks import Looks
from refinterp.comparison.opening import open_converted, open_original, recording_in, subjects_for
from refinterp.comparison.originals.interface import Original
from refinterp.comparison.originals.recorded import RecordedOriginal
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.results import ORIGINAL, Report, Result
from refinterp.targets.interface import TargetFailure, TargetUnavailable
from refinterp.targets.interpreters import require_used
from refinterp.targets.native import family_of
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import FeedSources, naming
from refinterp.text import count


def compare(
    original: Any,
    converted: ModelSource,
    inputs: FeedSources = None,
    *,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    search: int = 0,
    device: str = "cpu",
    python: str | Mapping[str, str] | None = None,
    repro: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
) -> Report:
    """Name every place where `converted`, an ONNX model, computes something else than `original`.

    The original is an ONNX model, a .pt2, Keras, TensorFlow or MXNet file, "recorded:FILE", a `torch.nn.Module` or an
    `ExportedProgram`. `inputs` is as for `check`, by either model's names, and may hold torch tensors. The keywords are
    the flags of `refinterp compare`. Raises `BadInput` if a model, the inputs or an argument can't be used.
    """
    settings = Settings.of(
        shapes, None, repro, seed=seed, search=search, device=device, python=python, allow_code=allow_code
    )
    return Report((compare_sources(original, converted, inputs, settings),))


def compare_sources(source: Any, converted: ModelSource, inputs: FeedSources, settings: Settings) -> Result:
    if settings.python:
        require_used(settings.python, [family.default_target] if (family := family_of(source)) else [])
    model, data_sets = open_converted(converted)
    inputs = data_sets if inputs is None and data_sets and not settings.shapes else inputs
    heading, tally = Result(model.name, ""), Tally()
    if recording := recording_in(source, model):
        _compare_each(list(_iterations(recording, model, inputs, settings, tally)), tally)
        tally.skipped.append(
            f"the second look{' and the search' * bool(settings.search)}, since a recording can't be run"
        )
        return _concluded(heading, tally, recording.name, "", settings)
    try:
        with open_original(source, model, inputs, settings) as original:
            subjects, settings = subjects_for(original, model, inputs, settings)
            _compare_each([(subject, original) for subject in subjects], tally)
            _look_further(Looks(subjects[0], original, settings, tally))
            tally.notes += [*original.notes, *about_lowering(original, model)]
            return _concluded(heading, tally, original.name, original.version, settings)
    except (TargetUnavailable, TargetFailure) as error:
        return replace(heading, target=ORIGINAL, error=f"the original could not be run: {error}")


def _iterations(
    recording: Recording, model: Model, inputs: FeedSources, settings: Settings, tally: Tally
) -> Iterator[tuple[Subject, Original]]:
    pairing = pair(recording, model, subjects_for(None, model, inputs, settings)[0], settings)
    tally.notes += [*pairing.notes, *recording.notes]
    tally.add("", findings=pairing.gaps)
    return ((subject, RecordedOriginal(each, subject.values, model.outputs)) for subject, each in pairing.pairs)


def _compare_each(runs: Sequence[tuple[Subject, Original]], tally: Tally) -> None:
    is_several = len(runs) > 1
    for subject, original in runs:
        with progress.within(subject.name) if is_several else nullcontext(), naming(subject.name, is_needed=is_several):
            found = differences(subject, original, is_given=True)
        tally.summaries.append(found.summary)
        tally.add(subject.name if is_several else "", found.problems, found.findings)
    tally.tried += [count(len(runs), "input set")] * is_several


def _look_further(looks: Looks) -> None:
    looks.second()
    if looks.settings.search:
        looks.search()
    first = looks.tally.summaries[0]
    looks.tally.summaries[0] = replace(first, reached=first.reached | looks.reached)


def _concluded(heading: Result, tally: Tally, name: str, version: str, settings: Settings) -> Result:
    """To the diagnosis, the original's tensors are a recording."""
    result = conclude(heading, tally, Recording(f"{ORIGINAL}:{name}", {}), settings)
    return replace(result, version=version)
