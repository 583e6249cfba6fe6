"""Checking one model on several targets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from refinterp.checking import recorded
from refinterp.checking.conclusion import conclude
from refinterp.checking.examination import examine
from refinterp.checking.native import check_native, with_doubts_about
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.results import Report, Result
from refinterp.targets import open_target, validate_target
from refinterp.targets.interface import TargetUnavailable
from refinterp.targets.native import NativeModel, open_model, require_runnable
from refinterp.tensors.feeds import FeedSource, resolve_feeds

DEFAULT_TARGET = "onnxruntime"


def check(
    model_or_path: ModelSource,
    targets: Sequence[str] | str = (),
    inputs: FeedSource = None,
    *,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    repeat: int | None = Settings.repeat,
    device: str = "cpu",
    options: Mapping[str, str] | None = None,
    python: str | None = None,
    timeout: float | None = None,
    repro: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
    computes_in: str | None = None,
    strict: bool = False,
) -> Report:
    """Judge each target on the model. The keywords are the flags of `refinterp check`.

    The default target is onnxruntime, or for a Keras, TensorFlow or MXNet file its own framework.
    `inputs` is a mapping of arrays, one array, or a file. Inputs that are not given are generated from `seed`.
    Raises `BadInput` if the model, the inputs or an argument can't be used.
    """
    settings = Settings.of(
        shapes,
        options,
        repro,
        seed=seed,
        repeat=repeat,
        device=device,
        python=python,
        timeout=timeout,
        allow_code=allow_code,
        computes_in=computes_in,
    )
    specs = [targets] if isinstance(targets, str) else targets
    return Report(tuple(check_source(model_or_path, specs, inputs, settings)), strict)


def check_source(source: ModelSource, targets: Sequence[str], inputs: FeedSource, settings: Settings) -> list[Result]:
    """A folder's first data set supplies the inputs if none are given, and its stored outputs are then judged too."""
    choices = [validate_target(spec) for spec in targets if not spec.startswith(recorded.PREFIX)]
    stored = None
    model, data_sets = open_model(source, inputs, settings.shapes, allow_code=settings.allow_code)
    if inputs is None and data_sets and not settings.shapes:
        inputs = stored = data_sets[0]
    specs = list(targets) or [model.family.default_target if isinstance(model, NativeModel) else DEFAULT_TARGET]
    if isinstance(model, NativeModel):
        require_runnable(model, choices)
    subject = Subject(*resolve_feeds(model, inputs, seed=settings.seed, shapes=settings.shapes), settings)
    results = [
        _check_recording(model, Path(spec.removeprefix(recorded.PREFIX)), inputs, settings)
        if spec.startswith(recorded.PREFIX)
        else _check_framework(subject, spec)
        for spec in specs
    ]
    if stored is not None and (stored.is_file() or any(stored.glob("output_*.pb"))):
        results.append(_check_recording(model, stored, stored, settings))
    return with_doubts_about(model, results) if isinstance(model, NativeModel) else results


def _check_framework(subject: Subject, spec: str) -> Result:
    settings, model, choice = subject.settings, subject.oracle.model, validate_target(spec)
    try:
        if isinstance(model, NativeModel) and model.format in choice.framework.formats:
            return check_native(model, subject, choice)
        with open_target(spec, options=settings.options, python=settings.python, timeout=settings.timeout) as target:
            found = examine(subject.oracle, target, subject.feeds.values, subject.sizes, settings.repeat)
            heading = Result(model.name, target.name, target.version, settings=dict(target.settings))
            return conclude(heading, subject, found, target)
    except TargetUnavailable as error:
        return Result(model.name, choice.name, choice.version or "", error=str(error))


def _check_recording(model: Model, path: Path, inputs: FeedSource, settings: Settings) -> Result:
    """Generated inputs would not be the ones that were recorded, so they must be given, or be in the recording."""
    recording = recorded.read_recording(model, path)
    if inputs is None:
        if missing := [name for name in model.inputs if name not in recording and not path.is_dir()]:
            raise BadInput(f"{path} does not hold the input {missing[0]!r}; pass the inputs that it was recorded with")
        inputs = {name: recording[name] for name in model.inputs if name in recording} or path
    subject = Subject(*resolve_feeds(model, inputs), settings)
    found = recorded.examine_recording(subject.oracle, subject.feeds.values, recording)
    return conclude(Result(model.name, f"{recorded.PREFIX}{path}"), subject, found)
