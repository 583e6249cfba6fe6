"""`refinterp golden`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.cli import console, options
from refinterp.text import count, printable

_WARNINGS = 10


def golden(
    source: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file or folder.", show_default=False)],
    output: Annotated[Path, options.option("--output", "-o", metavar="DIR", help="The folder to write.")],
    inputs: Annotated[
        list[Path] | None,
        options.option("--inputs", metavar="FILE", help="The inputs of a data set, or a folder of them. It repeats."),
    ] = None,
    generated: Annotated[
        int | None,
        options.option(
            "--count", metavar="N", min=1, max=10_000, help="Data sets to generate.  [default: 1 if none is given]"
        ),
    ] = None,
    seed: options.Seed = 0,
    shapes: options.Shapes = None,
    intermediates: Annotated[bool, typer.Option("--intermediates", help="Also store every node's results.")] = False,
    npz: Annotated[bool, typer.Option("--npz", help="Also write inputs and outputs as .npz, by name.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Also write bare little-endian files, for a test in C.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an older golden folder.")] = False,
    python: options.ExporterPython = None,
    allow_code: options.AllowCode = False,
    device: options.Device = options.DeviceName.cpu,
) -> int:
    """Write a model's right outputs in ONNX's test layout.

    They are computed in float64 and rounded once. Beside them go the float64 values and an allowance for each element.
    """
    chosen_shapes, interpreters = options.parse_shapes(shapes), options.parse_python(python)
    from refinterp.golden.staging import staged
    from refinterp.golden.write import Extras, write_golden
    from refinterp.sweep.sources import model_files
    from refinterp.targets.interpreters import require_used
    from refinterp.targets.native import exporting_targets, open_model

    require_used(interpreters, exporting_targets([source]))
    with staged(output, [source, *model_files(source), *(inputs or ())], force=force) as folder:
        model, stored = open_model(
            source, inputs[0] if inputs else None, chosen_shapes, allow_code=allow_code, python=interpreters
        )
        given = inputs or ([] if generated or shapes else stored)
        sources = [*given, *[None] * (generated or (0 if given else 1))]
        extras = Extras(intermediates, npz, raw)
        manifest = write_golden(folder, model, sources, extras, seed=seed, shapes=chosen_shapes, device=device.value)
    first, several = manifest.data_sets[0], len(manifest.data_sets) > 1
    each = [count(len(first.inputs), "input"), count(len(first.outputs), "output")]
    each += [count(len(first.intermediates), "intermediate")] * intermediates
    lines = [f"wrote {output}: {count(len(manifest.data_sets), 'data set')} of {', '.join(each)}"]
    lines += dict.fromkeys(f"input {note}" for data_set in manifest.data_sets for note in data_set.notes)
    if exporter := manifest.versions.get("exporter"):
        lines.append(f"the values are those of the model as {exporter} converted it; `refinterp check` tests that step")
    console.show("\n".join(map(printable, lines)))
    warnings = [f"{d.folder}: " * several + warning for d in manifest.data_sets for warning in d.warnings]
    for warning in warnings[:_WARNINGS]:
        console.tell(f"warning: {warning}")
    if len(warnings) > _WARNINGS:
        console.tell(f"... and {count(len(warnings) - _WARNINGS, 'more warning')}, in the manifest")
    return 0
