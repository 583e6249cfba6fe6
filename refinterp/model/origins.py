"""Where a weight's bytes lie in the user's files, so that a worker can read them there."""

import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from refinterp.errors import BadInput

Weight = TypeVar("Weight")


class _Stamp(NamedTuple):
    identity: tuple[int, int]
    content: tuple[int, int]
    """The size, and the time of the last write."""
    touched: int
    """The time of the last change of any kind. No program can set it back."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls((status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns), status.st_ctime_ns)


class SourceFile:
    """A file as it was when a model was loaded from it."""

    def __init__(self, path: Path, descriptor: int, *, is_mapped: bool) -> None:
        self.path = Path(os.path.realpath(path))
        self.is_mapped = is_mapped
        """The weights may be views of it, which change when it is written to."""
        self.is_lent = False
        """A worker has been told to read weights at its path."""
        self._stamp = _Stamp.of(os.fstat(descriptor))

    def is_unchanged(self) -> bool:
        return self._now() == self._stamp

    def require_intact(self) -> None:
        """Raise `BadInput` if this process or a worker may have read other weights than those that were loaded.

        A map keeps the old content of a file that is deleted or replaced by another, but a worker goes by the path.
        """
        now, then = self._now(), self._stamp
        is_overwritten = now is not None and now.identity == then.identity and now.content != then.content
        if (self.is_lent and now != then) or (self.is_mapped and is_overwritten):
            raise BadInput(f"{self.path} changed while its weights were in use; run again once nothing writes to it")

    def _now(self) -> _Stamp | None:
        try:
            return _Stamp.of(self.path.stat())
        except OSError:
            return None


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


def require_intact(files: Iterable[SourceFile]) -> None:
    for file in files:
        file.require_intact()


def origin_of(weight: object) -> Origin | None:
    return _origins.get(id(weight))
