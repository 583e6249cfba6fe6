"""Checking several models with the same targets, inputs and settings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from refinterp import progress
from refinterp.checking.api import check_source
from refinterp.checking.settings import Settings
from refinterp.results import Report
from refinterp.sweep import fingerprints
from refinterp.sweep.run import sweep
from refinterp.sweep.sources import given_files, model_files
from refinterp.sweep.tasks import Task
from refinterp.targets.catalog import DEFAULT_TARGET


def check_models(
    models: Sequence[Path],
    targets: Sequence[str],
    inputs: Sequence[Path] | None,
    settings: Settings,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Report:
    shared = fingerprints.content(given_files(targets, inputs)), fingerprints.frameworks(targets, settings.python)
    tasks = []
    for done, model in enumerate(models):
        progress.working("reading the models", done, len(models))
        own = replace(settings, repro=settings.repro / _folder_name(model)) if settings.repro else settings
        work = partial(check_source, model, targets, inputs, own if len(models) > 1 else settings)
        fingerprint = fingerprints.digest(shared, fingerprints.content(model_files(model)))
        tasks.append(Task(str(model), tuple(targets) or (DEFAULT_TARGET,), work, fingerprint))
    return sweep(tasks, repr(("check", models, targets, inputs, settings)), jobs=jobs, scheduler=scheduler)


def _folder_name(model: Path) -> str:
    """Readable, and different for each model, though many are called model.onnx."""
    name = model.parent.name if model.stem == "model" else model.stem
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:60] or 'model'}-{fingerprints.digest(str(model))[:6]}"
