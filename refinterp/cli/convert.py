"""`refinterp convert`."""

from pathlib import Path
from typing import Annotated

import typer

from refinterp.cli import console, options
from refinterp.cli.outputs import require_writable
from refinterp.errors import BadInput
from refinterp.text import count, printable


def convert(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A model in its framework's own format.", show_default=False)
    ],
    output: Annotated[Path, options.option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    inputs: Annotated[
        Path | None, options.option("--inputs", metavar="FILE", help="Take the shapes that SOURCE lacks from these.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        options.option("--shape", metavar="NAME=1x3x224x224", help="The shape of an input, if SOURCE lacks it."),
    ] = None,
    python: options.ExporterPython = None,
    allow_code: options.AllowCode = False,
) -> int:
    """Convert a PyTorch, Keras, TensorFlow or MXNet model to ONNX.

    Each layer's output keeps the layer's name. This is the model that `check` gives to the oracle.
    """
    chosen_shapes, interpreters = options.parse_shapes(shapes), options.parse_python(python)
    from refinterp.model.disk import first_bytes
    from refinterp.model.foreign import recognise
    from refinterp.model.save import save_model
    from refinterp.sweep.sources import given_files, model_files
    from refinterp.targets.catalog import families
    from refinterp.targets.interpreters import require_used
    from refinterp.targets.native import NativeModel, exporting_targets, family_of, open_model

    require_used(interpreters, exporting_targets([source]))
    if family_of(source) is None:
        kind = recognise(source) if not source.is_dir() and first_bytes(source) else None
        advice = "give " + ", or ".join(family.description for family in families().values())
        reason = f"it looks like {kind.what}; {kind.if_model}" if kind else advice
        raise BadInput(f"{source} is not a model that can be converted: {reason}")
    require_writable({"--output": output}, lambda: [*model_files(source), *given_files((), [inputs] if inputs else ())])
    model, _ = open_model(source, inputs, chosen_shapes, allow_code=allow_code, python=interpreters)
    assert isinstance(model, NativeModel)
    save_model(model, output)
    sizes = f"{count(len(model.layers), 'layer')} as {count(len(model.nodes), 'node')}"
    lines = [f"wrote {output}: {sizes}, by {model.exporter}", *(f"note: {note}" for note in model.notes)]
    console.show("\n".join(map(printable, lines)))
    return 3 if model.unconverted else 0
