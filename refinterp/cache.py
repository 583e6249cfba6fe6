"""Where environments, logs and compiled kernels are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("REFINTERP_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "refinterp"
