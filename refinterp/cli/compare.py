"""`refinterp compare`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.checking.settings import Settings
from refinterp.cli import options
from refinterp.cli.outputs import Reports, require_writable_folder
from refinterp.results import RECORDING, Report

Original = Annotated[
    str,
    typer.Argument(
        metavar="ORIGINAL", help="An ONNX, .pt2, Keras, TensorFlow or MXNet file, or recorded:FILE.", show_default=False
    ),
]
Converted = Annotated[
    str, typer.Argument(metavar="CONVERTED", help="The ONNX file that was made from it.", show_default=False)
]


def compare(
    original: Original,
    converted: Converted,
    inputs: options.InputSets = None,
    seed: options.Seed = Settings.seed,
    shapes: options.Shapes = None,
    search: options.Search = 0,
    strict: options.Strict = False,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    repro: options.Repro = None,
    python: options.Python = None,
    allow_code: options.AllowCode = False,
    device: options.Device = options.DeviceName.cpu,
) -> int:
    """Name every place where a conversion changed a model.

    The converted model is evaluated in float64 on the original's tensors. No runtime takes part, and there is no
    tolerance to pick.
    """
    options.require_model_names((original, converted))
    settings = Settings(
        seed=seed,
        shapes=options.parse_shapes(shapes),
        device=device.value,
        python=options.parse_python(python),
        repro=repro,
        search=search,
        allow_code=allow_code,
    )
    options.require_inputs(inputs)
    if repro:
        require_writable_folder("--repro", repro)
    from refinterp.comparison.api import compare_sources
    from refinterp.sweep.sources import given_files, model_files

    recordings = [original] if original.startswith(f"{RECORDING}:") else []
    models = [Path(name) for name in (original, converted) if name not in recordings]
    reports = Reports(
        lambda: [*given_files(recordings, inputs), *(file for model in models for file in model_files(model))],
        json=json,
        html=html,
        junit=junit,
        strict=strict,
    )
    return reports.deliver(Report((compare_sources(original, converted, inputs, settings),)))
