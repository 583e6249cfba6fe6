"""`refinterp run`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from refinterp import progress
from refinterp.cli import console, options
from refinterp.cli.outputs import require_writable


class Precision(StrEnum):
    float64 = "float64"
    declared = "declared"


def run(
    source: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file or folder.", show_default=False)],
    inputs: options.Inputs = None,
    seed: options.Seed = 0,
    shapes: options.Shapes = None,
    output: Annotated[
        Path | None, options.option("--output", "-o", metavar="OUT.npz", help="Write the outputs, by name.")
    ] = None,
    precision: Annotated[
        Precision, typer.Option(help="With `declared`, each node's result is rounded to its declared type.")
    ] = Precision.float64,
    device: options.Device = options.DeviceName.cpu,
    python: options.ExporterPython = None,
    allow_code: options.AllowCode = False,
) -> int:
    """Run a model on the float64 oracle."""
    chosen_shapes, interpreters = options.parse_shapes(shapes), options.parse_python(python)
    from refinterp.report.values import summarise
    from refinterp.sweep.sources import given_files, model_files
    from refinterp.targets.interpreters import require_used
    from refinterp.targets.native import exporting_targets, open_model
    from refinterp.tensors.feeds import digest_of, resolve_feeds
    from refinterp.tensors.files import write_npz

    require_used(interpreters, exporting_targets([source]))
    if output:
        require_writable(
            {"--output": output}, lambda: [*model_files(source), *given_files((), [inputs] if inputs else ())]
        )
    model, data_sets = open_model(source, inputs, chosen_shapes, allow_code=allow_code, python=interpreters)
    stored = data_sets[0] if data_sets and not inputs and not shapes else None
    model, feeds = resolve_feeds(model, inputs or stored, seed=seed, shapes=chosen_shapes)

    from refinterp.oracle.interpreter import Interpreter

    progress.working("running the oracle")
    interpreter = Interpreter(model, device.value, precision=precision.value, seed=seed)
    values = interpreter.run(feeds.values)
    others = f", the first of {len(data_sets):,} data sets" if len(data_sets) > 1 else ""
    notes = [f"inputs from {stored}{others}"] * bool(stored) + [f"input {note}" for note in feeds.notes]
    if device is options.DeviceName.cuda:
        on_host = ", ".join(interpreter.host_operators)
        notes.append(f"on the host: {on_host}" if on_host else "every operator ran on the GPU")
    if output:
        write_npz(output, values, oracle_inputs=digest_of(feeds.values))
        notes.append(f"wrote {output}")
    console.show(summarise(values, notes))
    return 0
