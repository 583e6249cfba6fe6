"""`refinterp conform`."""

from pathlib import Path
from typing import Annotated

from refinterp.checking.settings import Settings
from refinterp.cli import console, options
from refinterp.cli.outputs import Reports, require_writable_folder, showing_what_is_done
from refinterp.errors import BadInput
from refinterp.text import printable

Targets = Annotated[
    list[str] | None,
    options.option(
        "--target",
        "-t",
        metavar="T",
        help="NAME, NAME@VERSION, backend:MODULE or 'command:PROGRAM ARGS'. Repeat it to compare several.  "
        "[default: onnxruntime]",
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
Graphs = Annotated[
    int,
    options.option(
        "--graphs", metavar="N", min=0, max=10**7, help="Run N random graphs. Operators too only with --ops or --cases."
    ),
]
Named = Annotated[
    list[str] | None,
    options.option("--case", metavar="OPERATOR/CASE", help="Only this case, such as Resize/case-12. Repeat it."),
]
Export = Annotated[
    Path | None,
    options.option("--export", metavar="DIR", help="Write each --case as a golden folder. Nothing runs."),
]
Opsets = Annotated[
    list[str] | None,
    options.option("--opsets", metavar="9-13,17", help="The opsets that the target reads.  [default: found out]"),
]
Types = Annotated[
    list[str] | None,
    options.option("--types", metavar="A,B", help="The element types that it has.  [default: found out]"),
]
Constant = Annotated[
    list[str] | None,
    options.option(
        "--constant",
        metavar="A,B",
        help="The operands that it takes only as constants: Pad.pads, axes, or all.  [default: found out]",
    ),
]
Batch = Annotated[
    int | None,
    options.option(
        "--batch", metavar="N", min=1, help="Put up to N cases in one model.  [default: 32 if loading is slow, else 1]"
    ),
]


def conform(
    targets: Targets = None,
    operators: Operators = None,
    cases: Cases = None,
    graphs: Graphs = 0,
    named: Named = None,
    export: Export = None,
    opsets: Opsets = None,
    types: Types = None,
    constant: Constant = None,
    batch: Batch = None,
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
    names = _items("--ops", operators, "operator", "Conv,MaxPool")
    told = (
        _items("--opsets", opsets, "opset", "9-13"),
        _items("--types", types, "type", "float32,int64"),
        _items("--constant", constant, "operand", "Pad.pads"),
    )
    if named and (names or cases or graphs or any(told)):
        raise BadInput(
            "--case names its cases in full; drop --ops, --cases, --graphs, --opsets, --types and --constant"
        )
    if named and seed and not any(name.startswith("graphs/") for name in named):
        raise BadInput(f"the name of an operator's case holds its seed, as in case-3-seed{seed}; drop --seed")
    if graphs and not (names or cases) and (batch or any(told)):
        raise BadInput("--opsets, --types, --constant and --batch are for the operators' cases, and not for --graphs")
    if export:
        of_a_run = targets, batch, computes_in, strict, json, html, junit, repro, baseline, framework_options, python
        if not named or any(of_a_run) or timeout or scheduler:
            raise BadInput("--export runs no target; give it one --case or more, and no other flag")
        return _export(named, seed, export)
    if repro:
        require_writable_folder("--repro", repro)
    reports = Reports(list, json=json, html=html, junit=junit, strict=strict, baseline=baseline)
    from refinterp.conform.limits import Limits
    from refinterp.conform.run import run_suite
    from refinterp.report.matrix_terminal import MatrixPage
    from refinterp.sweep.run import until_saved

    with until_saved(), showing_what_is_done(MatrixPage):
        report = run_suite(
            targets or (),
            names,
            settings,
            cases=cases,
            jobs=jobs,
            scheduler=scheduler,
            limits=Limits.of(*told),
            batch=batch,
            named=named or (),
            graphs=graphs,
        )
        return reports.deliver(report, MatrixPage, "conform.html.j2")


def _items(flag: str, lists: list[str] | None, noun: str, example: str) -> list[str]:
    items = [item.strip() for listed in lists or () for item in listed.split(",") if item.strip()]
    if lists and not items:
        raise BadInput(f"{flag} names no {noun}; write it as in {flag} {example}")
    return items


def _export(named: list[str], seed: int, root: Path) -> int:
    from refinterp.conform.export import export_cases

    for folder in export_cases(named, seed, root):
        console.show(printable(f"wrote {folder}"))
    return 0
