"""What a comparison needs from an original."""

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.values import Trace, Typed
from refinterp.results import Place
from refinterp.targets.interface import Closable


class Rejected(BadInput):
    """The original itself can't run on these inputs."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One tensor that the original was given or computed."""

    value: Typed
    place: Place | None
    """None for an input."""
    parents: tuple["Entry", ...] = field(default=(), repr=False)
    hint: str = ""
    """A name that the converted model may have kept."""


@dataclass(frozen=True)
class Run:
    """The original on one input set. Names are those of the converted model."""

    entries: Sequence[Entry]
    """In the order of computation."""
    inputs: Mapping[str, Entry]
    results: Mapping[str, Entry]
    """What the converted model must give: its outputs, and any recorded tensor."""
    is_exact: bool
    """It was computed in float64, and not in the declared types."""
    unknown: Mapping[str, str] = field(default_factory=dict)
    """The outputs that the original has no value for, each with the reason."""
    could_give: Callable[[Entry, Typed, Container[Entry]], bool] = field(default=lambda *_: False)
    """Whether the original's own rounding could give this value for the entry, starting from those other entries."""


@dataclass(frozen=True)
class Port:
    """An input or an output of an original."""

    name: str
    shape: tuple[int | None, ...] | None = None
    """None where any size, or any rank, will do."""
    dtype: np.dtype | None = None
    is_needed: bool = True


class Original(Closable):
    name: str
    version: str = ""
    notes: Sequence[str] = ()
    inputs: Mapping[str, Port]
    """By the names of the converted model's inputs."""
    model: Model | None = None
    """Its graph, if it has one in ONNX."""

    @abstractmethod
    def run(self, feeds: Trace) -> Run:
        """Raises `Rejected`."""

    def close(self) -> None:
        pass
