"""`refinterp conform`."""

from typing import Annotated

from refinterp.checking.settings import Settings
from refinterp.cli import options
from refinterp.cli.outputs import Reports, require_writable_folder
from refinterp.errors import BadInput

Targets = Annotated[
    list[str] | None,
    options.option(
        "--target",
        "-t",
        metavar="T",
        help="NAME, NAME@VERSION or backend:MODULE. Repeat it to compare several.  [default: onnxruntime]",
    ),
]
Operators = Annotated[
    list[str] | None, options.option("--ops", metavar="A,B", help="Only these operators.  [default: all]")
]
Cases = Annotated[
    int | None,
    options.option(
        "--cases",
        metavar="N",
        min=1,
        max=10_000,
        help="For each operator, generate N cases and run at most N node tests.  "
        "[default: more for an operator with more attributes, and every node test]",
    ),
]


def conform(
    targets: Targets = None,
    operators: Operators = None,
    cases: Cases = None,
    seed: options.Seed = Settings.seed,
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
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
) -> int:
    """Test a framework's operators, with no model of yours.

    It runs ONNX's node tests, and generated cases across opsets, attributes, types and awkward values.
    """
    settings = Settings(
        seed=seed,
        options=options.parse_options(framework_options),
        python=options.parse_python(python),
        timeout=timeout,
        repro=repro,
        computes_in=computes_in,
    )
    names = [name.strip() for listed in operators or () for name in listed.split(",") if name.strip()]
    if operators and not names:
        raise BadInput("--ops names no operator; write it as in --ops Conv,MaxPool")
    if repro:
        require_writable_folder("--repro", repro)
    reports = Reports(list, json=json, html=html, junit=junit, strict=strict, baseline=baseline)
    from refinterp.conform.run import run_suite
    from refinterp.report.matrix_terminal import MatrixPage
    from refinterp.sweep.run import until_saved

    with until_saved():
        report = run_suite(targets or (), names, settings, cases=cases, jobs=jobs, scheduler=scheduler)
        return reports.deliver(report, MatrixPage, "conform.html.j2")
