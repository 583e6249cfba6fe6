"""Where a weight's bytes lie in the user's files, so that a worker can read them there."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

Weight = TypeVar("Weight")


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when a model was loaded from it."""

    path: Path
    """Absolute, and without links."""
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, path: Path, descriptor: int) -> Self:
        return cls(Path(os.path.realpath(path)), _stamp(os.fstat(descriptor)))

    def is_unchanged(self) -> bool:
        try:
            return _stamp(self.path.stat()) == self.stamp
        except OSError:
            return False


@dataclass(frozen=True)
class Origin:
    file: SourceFile
    offset: int
    length: int


_origins: dict[int, Origin] = {}
"""By the identity of each weight. Models share their weights, and a weight that is altered is a new object."""


def with_origin(weight: Weight, origin: Origin | None) -> Weight:
    """Remember the origin for as long as the weight lives."""
    if origin is not None:
        _origins[id(weight)] = origin
        weakref.finalize(weight, _origins.pop, id(weight), None).atexit = False
    return weight


def origin_of(weight: object) -> Origin | None:
    return _origins.get(id(weight))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
