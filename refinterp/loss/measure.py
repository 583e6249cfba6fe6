"""The loss: how far a lowered model's outputs are from the original's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refinterp.diagnosis.impact import effect_on, holds_scores
from refinterp.errors import BadInput
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Model
from refinterp.model.values import Trace, leaves, outline, widen
from refinterp.oracle.context import Scope
from refinterp.tensors.feeds import naming


class Measured(NamedTuple):
    loss: float
    agreeing: int = 0
    """How many of a classifier's `rows` keep their best class."""
    rows: int = 0
    text: str = ""
    """What happens to the worst output."""


@dataclass(frozen=True, eq=False)
class InputSet:
    name: str
    model: Model
    feeds: Trace
    right: Scope
    """The original's outputs."""

    def measure(self, run: Callable[[Trace], Scope]) -> Measured:
        """The worst output counts, so that a large one can't hide a small one."""
        try:
            got = run(self.feeds)
        except BadInput as error:  # as when a NaN becomes an index
            return Measured(math.inf, text=f"keeps the model from running: {error}")
        effects, agreeing, rows = [], 0, 0
        for name, (right, dtype) in self.right.items():
            effects.append(effect_on(self.model, name, widen(right), widen(got[name].data)))
            is_comparable = isinstance(right, np.ndarray) and outline(right) == outline(got[name].data)
            if (
                is_comparable
                and is_float(dtype)
                and right.size
                and right.ndim
                and holds_scores(self.model, name, right)
            ):
                same = _same_class(widen(right), widen(got[name].data))
                agreeing, rows = agreeing + int(same.sum()), rows + same.size
        worst = max(effects, key=lambda effect: effect.size)
        return Measured(worst.size, agreeing, rows, worst.text)


def input_sets_of(model: Model, feeds: Mapping[str, Trace], run: Callable[[Trace], Scope]) -> list[InputSet]:
    """`run` is the original. With no finite output, any lowered model would seem to lose nothing."""
    found = []
    for name, values in feeds.items():
        with naming(name, is_needed=len(feeds) > 1):
            found.append(InputSet(name, model, values, run(values)))
            outputs = leaves([value.data for value in found[-1].right.values()])
            if not any(np.isfinite(widen(x)).any() if is_float(x.dtype) else x.size for x in outputs):
                raise BadInput(f"on these inputs, {model.name} itself has no finite output, so no loss can be measured")
    return found


def _same_class(right: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Classes lie along the last axis, or in a picture along its channels."""
    axis = 1 if right.ndim > 3 else right.ndim - 1
    if right.shape[axis] < 2:
        return np.zeros(0, bool)
    return np.asarray((right.argmax(axis) == got.argmax(axis)) & ~np.isnan(got).any(axis))


def top_1(measured: Sequence[Measured]) -> float | None:
    rows = sum(each.rows for each in measured)
    return sum(each.agreeing for each in measured) / rows if rows else None
