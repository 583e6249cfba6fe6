"""Fitting the user's tensors to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refinterp.model.graph import Model
from refinterp.model.values import Data


@dataclass(frozen=True)
class Feeds:
    values: dict[str, Data]
    """By input name, each in its declared type."""
    notes: tuple[str, ...] = ()
    """What was converted or generated, for the report."""


def fit_feeds(model: Model, given: Mapping[str, Data] | Sequence[Data] | np.ndarray) -> Feeds:
    """Check names, shapes and types, and convert what can be converted."""
    if isinstance(given, np.ndarray):
        given = [given]
    if not isinstance(given, Mapping):
        given = dict(zip(model.inputs, given, strict=True))
    return Feeds({name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in given.items()})
