"""The oracle's word that a rewritten model means the same as the original."""

from collections.abc import Mapping

import numpy as np

from refinterp.errors import RefinterpError
from refinterp.model.graph import Model
from refinterp.model.values import Data, Typed, identical, widen
from refinterp.oracle.interpreter import Interpreter
from refinterp.targets.interface import Refused


def verify(original: Model, rewritten: Model, feeds: Mapping[str, Data]) -> None:
    """Raises `Refused` unless both give the same outputs on these feeds, bit for bit.

    Each node's result is rounded to its declared type, as a folded constant is.
    """
    try:
        before, after = (_outputs(model, [feeds[name] for name in original.inputs]) for model in (original, rewritten))
    except RefinterpError as error:
        raise Refused(f"it needs a rewrite that the oracle can't verify: {error}") from error
    for name, a, b in zip(original.outputs, before, after, strict=True):
        if a.dtype != b.dtype or not identical(widen(a.data), widen(b.data)):
            raise Refused(f"it needs a rewrite that would change {name!r}")


def _outputs(model: Model, feeds: list[Data]) -> list[Typed]:
    with np.errstate(all="ignore"):
        results = Interpreter(model, precision="declared").run_typed(dict(zip(model.inputs, feeds, strict=True)))
    return [results[name] for name in model.outputs]
