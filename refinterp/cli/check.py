"""`refinterp check`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.checking.settings import Settings
from refinterp.cli import options
from refinterp.cli.outputs import Reports, require_writable_folder, showing_what_is_done
from refinterp.errors import BadInput
from refinterp.results import Report

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL", help="Model files, or folders to search for them.", show_default=False)
]
Repeat = Annotated[
    int | None,
    options.option(
        "--repeat", metavar="N", min=0, help="Further runs, to find nondeterminism. The default is 3 to 40."
    ),
]


def check(
    context: typer.Context,
    paths: Models,
    targets: options.Targets = None,
    inputs: options.InputSets = None,
    seed: options.Seed = Settings.seed,
    shapes: options.Shapes = None,
    repeat: Repeat = Settings.repeat,
    search: options.Search = 0,
    computes_in: options.ComputesIn = None,
    strict: options.Strict = False,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    repro: options.Repro = None,
    baseline: options.Baseline = None,
    framework_options: options.Options = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    allow_code: options.AllowCode = False,
    device: options.Device = options.DeviceName.cpu,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
) -> int:
    """Judge a framework on a model, node by node.

    Each node is evaluated in float64 on the framework's own inputs to it, so errors don't spread and there is no
    tolerance to pick.
    """
    options.require_model_names(paths)
    settings = Settings(
        seed=seed,
        shapes=options.parse_shapes(shapes),
        repeat=repeat,
        device=device.value,
        options=options.parse_options(framework_options),
        python=options.parse_python(python),
        timeout=timeout,
        repro=repro,
        computes_in=computes_in,
        search=search,
        accumulate=html is not None,
        allow_code=allow_code,
    )
    from refinterp.targets.catalog import DEFAULT_TARGET
    from refinterp.targets.workers.head_start import head_start

    names = list(dict.fromkeys(targets or ()))
    if len(paths) == 1 and paths[0].endswith(".onnx") and not scheduler:
        context.with_resource(head_start((names or [DEFAULT_TARGET])[0], settings.options, settings.python))
    from refinterp.checking.api import check_source, require_sense
    from refinterp.sweep.sources import find_models, given_files, model_files

    options.require_inputs(inputs)
    if repro:
        require_writable_folder("--repro", repro)
    models = find_models(map(Path, paths), skip=repro)
    require_sense(models, names, settings)
    reports = Reports(
        lambda: [*given_files(names, inputs), *(file for model in models for file in model_files(model))],
        json=json,
        html=html,
        junit=junit,
        strict=strict,
        baseline=baseline,
    )
    if len(models) == 1 and not scheduler:
        return reports.deliver(Report(tuple(check_source(models[0], names, inputs, settings))))

    from refinterp.sweep.models import check_models
    from refinterp.sweep.run import until_saved

    with until_saved(), showing_what_is_done():
        report = check_models(models, names, inputs, settings, jobs=jobs, scheduler=scheduler)
        if len(models) == 1 and report.results[0].bad_input:
            raise BadInput(report.results[0].error)
        return reports.deliver(report)
