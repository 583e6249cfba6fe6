"""Where a target's output is kept once it has refused, crashed or hung."""

import contextlib
from pathlib import Path

from refinterp.cache import cache_folder
from refinterp.targets.catalog import file_name
from refinterp.targets.scratch import Scratch

KEPT_BYTES = 1 << 20


def kept_log_of(name: str) -> Path:
    return cache_folder() / "logs" / f"{file_name(name)}.log"


def keep_log(scratch: Scratch, path: Path) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(scratch.log_tail(KEPT_BYTES), encoding="utf-8")
