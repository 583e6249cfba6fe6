"""`refinterp precision`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.checking.settings import Settings
from refinterp.cli import options
from refinterp.cli.options import option
from refinterp.cli.outputs import Reports, require_writable
from refinterp.report.loss_terminal import LossPage

ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="The float32 model, in ONNX or a native form.", show_default=False)
]
To = Annotated[str | None, option("--to", metavar="TYPE", help="Predict the loss in float16 or bfloat16.")]
Against = Annotated[
    str | None, option("--against", metavar="OTHER.onnx", help="The same model in float16, int8 or int4, by any tool.")
]
Within = Annotated[
    float,
    option("--within", metavar="FRACTION", help="The limit on the outputs' relative RMS error.", show_default=True),
]
Output = Annotated[Path | None, option("--output", "-o", metavar="OUT.onnx", help="With --to, write the mixed model.")]


def precision(
    model: ModelPath,
    to: To = None,
    against: Against = None,
    inputs: options.InputSets = None,
    within: Within = 0.01,
    output: Output = None,
    seed: options.Seed = Settings.seed,
    shapes: options.Shapes = None,
    json: options.Json = None,
    html: options.Html = None,
    python: options.ExporterPython = None,
    allow_code: options.AllowCode = False,
    device: options.Device = options.DeviceName.cpu,
) -> int:
    """Find the nodes that lose the accuracy in float16 or int8, and few to keep in float32.

    The exit status is 0 if the converted model is within the limit: OTHER, or the mixed model that --to makes.
    """
    options.require_model_names((model, against))
    options.require_inputs(inputs)
    from refinterp.loss import api
    from refinterp.sweep.sources import given_files, model_files

    def sources() -> list[Path]:
        return [
            *given_files((), inputs),
            *(file for name in (model, against) if name for file in model_files(Path(name))),
        ]

    require_writable(
        {flag: path for flag, path in {"-o": output, "--json": json, "--html": html}.items() if path}, sources
    )
    reports = Reports(sources, json=json, html=html)
    report = api.precision(
        model,
        inputs,
        to=to,
        against=against,
        within=within,
        output=output,
        seed=seed,
        shapes=options.parse_shapes(shapes),
        device=device.value,
        python=options.parse_python(python),
        allow_code=allow_code,
    )
    return reports.deliver(report, LossPage, "precision.html.j2")
