"""`refinterp verify`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.checking.settings import Settings
from refinterp.cli import options
from refinterp.cli.outputs import Reports, require_writable_folder


def verify(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A golden folder, or any ONNX test folder.", show_default=False)
    ],
    targets: options.Targets = None,
    computes_in: options.ComputesIn = None,
    strict: options.Strict = False,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    repro: options.Repro = None,
    framework_options: options.Options = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    device: options.Device = options.DeviceName.cpu,
) -> int:
    """Judge a framework, or recorded outputs, against a golden folder.

    Every data set is checked node by node, and the results must also agree with the stored ones.
    """
    settings = Settings(
        device=device.value,
        options=options.parse_options(framework_options),
        python=options.parse_python(python),
        timeout=timeout,
        repro=repro,
        computes_in=computes_in,
        accumulate=html is not None,
    )
    from refinterp.golden.manifest import MANIFEST
    from refinterp.sweep.sources import given_files, model_files

    names = list(dict.fromkeys(targets or ()))
    if repro:
        require_writable_folder("--repro", repro)
    reports = Reports(
        lambda: [folder / MANIFEST, *model_files(folder), *given_files(names, None)],
        json=json,
        html=html,
        junit=junit,
        strict=strict,
    )
    from refinterp.golden.verify import verify_folder

    return reports.deliver(verify_folder(folder, names, settings))
