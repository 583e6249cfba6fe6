"""Finding where a lower precision loses a model's accuracy."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from refinterp.checking.settings import Settings
from refinterp.comparison.ports import narrowed, paired_inputs, ports_of
from refinterp.errors import BadInput
from refinterp.loss.against.attribution import attributed
from refinterp.loss.half.prediction import predicted
from refinterp.model.disk import PathLike
from refinterp.model.graph import Model
from refinterp.model.load import ModelSource
from refinterp.model.save import save_model
from refinterp.oracle import kernels
from refinterp.results import AGAINST, Caution, Report, Result
from refinterp.targets.interpreters import require_used
from refinterp.targets.native import exporting_targets, open_model
from refinterp.tensors.feeds import Feeds, FeedSources, input_sets, naming, resolve_feeds

_HALVES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}


def precision(
    model: ModelSource,
    inputs: FeedSources = None,
    *,
    to: str | None = None,
    against: ModelSource | None = None,
    within: float = 0.01,
    output: PathLike | None = None,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "cpu",
    python: str | Mapping[str, str] | None = None,
    allow_code: bool = False,
) -> Report:
    """Find the nodes that lose the accuracy in a lower precision, and few to keep in float32 to stay `within` a limit.

    Give either `to`, which is "float16" or "bfloat16", or `against`, a model that another tool lowered. `output` is
    where `to` writes the mixed model. `inputs` is as for `check`, and the keywords are the flags of
    `refinterp precision`. Raises `BadInput` if a model, the inputs or an argument can't be used.
    """
    settings = Settings.of(shapes, seed=seed, device=device, python=python, allow_code=allow_code)
    _require_sense(to, against, within, output)
    require_used(python, exporting_targets([model, against]))
    original, data_sets = open_model(model, inputs, settings.shapes, allow_code=allow_code, python=python)
    other = None if against is None else open_model(against, allow_code=allow_code, python=python)[0]
    if output is not None and isinstance(model, str | os.PathLike) and _is_same_file(model, output):
        raise BadInput(f"the mixed model would overwrite {model}; choose another name")
    inputs = data_sets if inputs is None and data_sets and not shapes else inputs
    sets = _input_sets(original if other is None else _fitting_both(original, other), inputs, settings)
    heading, feeds = _heading(original, to or "", sets), {name: each.values for name, each in sets.items()}
    with kernels.using(kernels.open_device(settings.device)):
        if other is not None:
            heading = replace(heading, target=f"{AGAINST}:{other.name}")
            return Report((attributed(heading, original, other, feeds, within),))
        result, mixed = predicted(heading, original, _HALVES[str(to)], feeds, within)
    if output is not None and result.precision is not None:
        save_model(mixed, output)
        result = replace(result, precision=replace(result.precision, written=os.fspath(output)))
    return Report((result,))


def _require_sense(to: str | None, against: ModelSource | None, within: float, output: PathLike | None) -> None:
    if (to is None) == (against is None):
        raise BadInput("give either --to float16|bfloat16 or --against OTHER.onnx")
    if to is not None and to not in _HALVES:
        raise BadInput(f"--to must be float16 or bfloat16, not {to!r}; for int8, quantise the model and use --against")
    if not 0 < within < math.inf:
        raise BadInput(f"--within must be a positive fraction, such as 0.01 for 1%, not {within}")
    if against is not None and output is not None:
        raise BadInput("-o goes with --to; with --against, lower the model again and exclude the nodes to keep")


def _is_same_file(a: PathLike, b: PathLike) -> bool:
    return os.path.exists(b) and os.path.samefile(a, b)


def _fitting_both(original: Model, other: Model) -> Model:
    """The original, with each size of an input fixed that the other model fixes."""
    pairs, _ = paired_inputs(ports_of(original), other)
    return narrowed(original, {pairs[port.name].name: port for port in ports_of(other)})


def _input_sets(model: Model, inputs: FeedSources, settings: Settings) -> dict[str, Feeds]:
    sets, found = input_sets(model, inputs, settings.shapes), {}
    for name, given in sets.items():
        with naming(name, is_needed=len(sets) > 1):
            fed, found[name] = resolve_feeds(model, given, seed=settings.seed, shapes=settings.shapes)
            if fed is not model:
                raise BadInput("a value was given for an initializer, which counts as a constant here; leave it out")
    return found


def _heading(model: Model, target: str, sets: Mapping[str, Feeds]) -> Result:
    notes = tuple(dict.fromkeys(note for feeds in sets.values() for note in feeds.notes))
    warning = "inputs were generated, but ranges and losses depend on real data; give some with --inputs"
    cautions = (Caution("sensitive", (), warning),) * any(feeds.generated for feeds in sets.values())
    return Result(model.name, target, inputs=notes, cautions=cautions)
