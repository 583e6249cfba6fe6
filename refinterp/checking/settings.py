"""The choices that a check takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from refinterp.errors import BadInput

COMPUTES_IN: tuple[Literal["tf32", "float16", "bfloat16"], ...] = ("tf32", "float16", "bfloat16")


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For generated inputs."""
    repeat: int | None = None
    """Further runs of the loaded model, to find nondeterminism. None chooses by the model's size."""
    device: str = "cpu"
    options: Mapping[str, str] = field(default_factory=dict)
    """For the framework."""
    python: str | Mapping[str, str] | None = None
    """The interpreter of the user's own environment, or one for each target that has its own."""
    timeout: float | None = None
    """Seconds after which a target counts as hung. None scales it with the model."""
    repro: Path | None = None
    explain: bool = True
    """Search for each fault's cause, and measure its effect on the outputs."""
    accumulate: bool = False
    """Also measure each node's end-to-end error, which costs one more oracle run."""
    allow_code: bool = False
    """Load native models that run code, such as a Keras Lambda layer."""
    computes_in: str | None = None
    """A lower precision than the model declares, in which the target is meant to work."""
    search: int = 0
    """How many further input sets to try, with extreme sizes and values."""

    def __post_init__(self) -> None:
        if self.computes_in not in (None, *COMPUTES_IN):
            raise BadInput(f"--computes-in must be one of {', '.join(COMPUTES_IN)}, not {self.computes_in!r}")
        if self.seed < 0 or (self.repeat or 0) < 0 or self.search < 0 or not (self.timeout is None or self.timeout > 0):
            raise BadInput("seed, repeat and search can't be negative, and timeout must be positive")

    @classmethod
    def of(
        cls,
        shapes: Mapping[str, Sequence[int]] | None = None,
        options: Mapping[str, object] | None = None,
        repro: str | os.PathLike[str] | None = None,
        **others: Any,
    ) -> Self:
        """From the keywords of the Python API."""
        return cls(
            shapes={name: tuple(shape) for name, shape in (shapes or {}).items()},
            options={key: str(value) for key, value in (options or {}).items()},
            repro=None if repro is None else Path(repro),
            **others,
        )
