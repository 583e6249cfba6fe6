"""Checking one model on several targets."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from refinterp.checking.pipeline import Pipeline
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.checking.witness import Witness
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.model.values import tensors_in
from refinterp.results import Report, Result
from refinterp.targets import validate_target
from refinterp.targets.catalog import COMMAND, DEFAULT_TARGET, RECORDED, Choice
from refinterp.targets.interpreters import require_used
from refinterp.targets.native import NativeModel, exporting_targets, family_of, open_model, require_runnable
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import FeedSources, Given, input_sets, naming, resolve_feeds
from refinterp.tensors.folders import numbered_files
from refinterp.tensors.generation.decoder import Stage


def check(
    model_or_path: ModelSource,
    targets: Sequence[str] | str = (),
    inputs: FeedSources = None,
    *,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    repeat: int | None = Settings.repeat,
    device: str = "cpu",
    options: Mapping[str, str] | None = None,
    python: str | Mapping[str, str] | None = None,
    timeout: float | None = None,
    repro: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
    computes_in: str | None = None,
    strict: bool = False,
    search: int = 0,
) -> Report:
    """Judge each target on the model. The keywords are the flags of `refinterp check`.

    The default target is onnxruntime, or for a Keras, TensorFlow or MXNet file its own framework.
    `inputs` is a mapping of arrays, one array, a file or a folder, or a list of mappings or of files for several input
    sets. Inputs that are not given are generated from `seed`.
    `python` is an interpreter for all targets, or a mapping from targets to theirs, with "" for all the others.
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
        search=search,
    )
    specs = [targets] if isinstance(targets, str) else targets
    require_sense([model_or_path], specs, settings)
    return Report(tuple(check_source(model_or_path, specs, inputs, settings)), strict)


def require_sense(sources: Sequence[object], targets: Sequence[str], settings: Settings) -> None:
    """Raises `BadInput` for a mistake in the targets or their settings, which every model would share."""
    for choice in map(validate_target, targets):
        choice.settings(settings.options)
        if choice.framework.name == COMMAND:
            _ = choice.command
    for key in settings.options:
        if (scope := key.rpartition(":")[0]).startswith(f"{COMMAND}:") and scope not in targets:
            raise BadInput(f"--option {key} is for {scope}, which is not among the targets; write it as after --target")
    if settings.python:
        own = [family.default_target if family else DEFAULT_TARGET for family in map(family_of, sources)]
        require_used(settings.python, [*(targets or own), *exporting_targets(sources)])


def check_source(source: ModelSource, targets: Sequence[str], inputs: FeedSources, settings: Settings) -> list[Result]:
    """A folder's data sets supply the inputs if none are given, and their stored outputs are then judged too."""
    choices = [validate_target(spec) for spec in targets]
    model, data_sets = open_model(
        source, inputs, settings.shapes, allow_code=settings.allow_code, python=settings.python
    )
    stored = data_sets if inputs is None and not settings.shapes else []
    if isinstance(model, NativeModel):
        require_runnable(model, choices)
    specs = list(targets) or [model.family.default_target if isinstance(model, NativeModel) else DEFAULT_TARGET]
    # A recording was made on the inputs that the other commands generate, and a native model may forbid a size of 0.
    is_free = not isinstance(model, NativeModel) and not any(choice.framework == RECORDED for choice in choices)
    subjects = subjects_of(model, stored or inputs, settings, Stage.PROMPT if is_free else Stage.CHUNK)
    heading = Result(model.name, "")
    with Witness(model, settings) if isinstance(model, NativeModel) else nullcontext() as witness:
        pipeline = Pipeline(model, subjects, settings, witness)
        results = [pipeline.check(heading, spec) for spec in specs]
    if answered := [path for path in stored if path.is_file() or numbered_files(path, "output")]:
        recording = Recording.read(
            Choice(RECORDED, argument=str(answered[0].parent if answered[1:] else answered[0])).name, answered, model
        )
        own = [subject for subject in subjects if subject.name in recording.iterations]
        results.append(Pipeline(model, own, settings).judge(heading, recording))
    return results


def subjects_of(model: Model, inputs: FeedSources, settings: Settings, stage: Stage = Stage.CHUNK) -> list[Subject]:
    """Every input set is read and checked before any work is done."""
    sets, subjects = input_sets(model, inputs, settings.shapes), []
    for name, given in sets.items():
        with naming(name, is_needed=len(sets) > 1):
            subjects.append(_subject_of(model, given, settings, name, stage))
    return subjects


def _subject_of(model: Model, given: Given | None, settings: Settings, name: str, stage: Stage) -> Subject:
    """A decoder that was exported to continue may reject an empty cache, or more than one token."""

    def at(stage: Stage) -> Subject:
        fed = resolve_feeds(model, given, seed=settings.seed, shapes=settings.shapes, stage=stage)
        return Subject.of(*fed, settings, name)

    first = at(stage)
    generated = tensors_in([first.feeds.values[each] for each in first.feeds.generated])
    if stage is not Stage.PROMPT or all(x.size for x in generated) or not first.survey.invalid:
        return first
    return next((other for other in map(at, (Stage.CHUNK, Stage.STEP)) if not other.survey.invalid), first)
