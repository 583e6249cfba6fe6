"""Assertions for test suites."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from refinterp.checking.api import check, subjects_of
from refinterp.checking.pipeline import Pipeline
from refinterp.checking.settings import Settings
from refinterp.comparison.api import compare
from refinterp.errors import BadInput
from refinterp.golden.verify import verify_folder
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.model.values import Data
from refinterp.report import terminal
from refinterp.results import Report, Result
from refinterp.targets.interpreters import require_used
from refinterp.targets.native import exporting_targets, family_of, open_model
from refinterp.targets.recorded import Recording
from refinterp.tensors.convert import structured
from refinterp.tensors.feeds import FeedSources, Given

__all__ = ["assert_conforms", "assert_equivalent"]


def assert_conforms(
    model_or_path: ModelSource,
    targets: Sequence[str] | str = (),
    inputs: FeedSources = None,
    *,
    outputs: Given | None = None,
    allow_incomplete: bool = False,
    strict: bool = False,
    **keywords: Any,
) -> Report:
    """Raise AssertionError, with the terminal report as its message, unless everything is judged and right.

    The arguments are those of `refinterp.check`. A folder with stored data is verified, unless inputs are chosen.
    `outputs` are judged in place of a target: by name, with any intermediates, or in order, or one array.
    `allow_incomplete` tolerates nodes that could not be run or judged, but not a target that never started.
    `strict` tolerates no caution.
    """
    __tracebackhide__ = True
    if outputs is not None:
        if targets:
            raise BadInput("give either targets to run or outputs to judge, not both")
        report = _check_outputs(model_or_path, inputs, outputs, Settings.of(**keywords))
    elif inputs is None and not keywords.get("shapes") and (folder := _folder_with_data(model_or_path)):
        report = verify_folder(folder, [targets] if isinstance(targets, str) else targets, Settings.of(**keywords))
    else:
        report = check(model_or_path, targets, inputs, **keywords)
    return _required_to_pass(report, allow_incomplete, strict)


def assert_equivalent(
    original: Any,
    converted: ModelSource,
    inputs: FeedSources = None,
    *,
    allow_incomplete: bool = False,
    strict: bool = False,
    **keywords: Any,
) -> Report:
    """Raise AssertionError, with the terminal report as its message, unless `converted` computes what `original` does.

    The arguments are those of `refinterp.compare`. `allow_incomplete` and `strict` are as for `assert_conforms`.
    """
    __tracebackhide__ = True
    return _required_to_pass(compare(original, converted, inputs, **keywords), allow_incomplete, strict)


def _required_to_pass(report: Report, allow_incomplete: bool, strict: bool) -> Report:
    __tracebackhide__ = True
    tolerated = allow_incomplete and report.verdict == "incomplete" and not any(r.error for r in report.results)
    report = replace(report, strict=strict)
    if report.fails_on_cautions or (report.verdict != "pass" and not tolerated):
        raise AssertionError(terminal.render(report, width=100, height=None))
    return report


def _folder_with_data(source: ModelSource) -> Path | None:
    if isinstance(source, str | os.PathLike) and family_of(source) is None and any(Path(source).glob("test_data_*")):
        return Path(source)
    return None


def _check_outputs(source: ModelSource, inputs: FeedSources, outputs: Given, settings: Settings) -> Report:
    require_used(settings.python, exporting_targets([source]))
    model, _ = open_model(source, inputs, settings.shapes, allow_code=settings.allow_code, python=settings.python)
    subjects = subjects_of(model, {} if inputs is None else inputs, replace(settings, shapes={}))  # none is generated
    recording = Recording("the given outputs", _by_name(model, outputs))
    return Report((Pipeline(model, subjects, settings).judge(Result(model.name, ""), recording),))


def _by_name(model: Model, outputs: Given) -> dict[str, Data]:
    """Each keeps its own element type, which is judged too."""
    if not isinstance(outputs, Mapping):
        values = outputs if isinstance(outputs, list | tuple) else [outputs]
        if len(values) != len(model.outputs):
            raise BadInput(f"got {len(values)} unnamed output(s), but the model has {list(model.outputs)}; name them")
        outputs = dict(zip(model.outputs, values, strict=True))
    if strangers := [name for name in outputs if name not in model.producers and name not in model.outputs]:
        raise BadInput(f"the model computes no tensor {strangers[0]!r}; its outputs are {list(model.outputs)}")
    types = {name: model.types.get(name, onnx.TypeProto()) for name in outputs}
    return {name: structured(raw, types[name], lambda tensor, _: tensor) for name, raw in outputs.items()}
