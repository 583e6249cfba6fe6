"""The choices that a check takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For generated inputs."""
    repeat: int = 3
    """Further runs of the loaded model, to find nondeterminism."""
    device: str = "cpu"
    options: Mapping[str, str] = field(default_factory=dict)
    """For the framework."""
    python: str | None = None
    """The interpreter of the user's own environment."""
    timeout: float | None = None
    """Seconds after which a target counts as hung. None scales it with the model."""
    repro: Path | None = None
    explain: bool = True
    """Search for each fault's cause, and measure its effect on the outputs."""
    accumulate: bool = False
    """Also measure each node's end-to-end error, which costs one more oracle run."""
    allow_code: bool = False
    """Load native models that run code, such as a Keras Lambda layer."""
