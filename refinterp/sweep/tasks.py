"""A unit of work whose failure costs only its own results."""

import errno
import os
import traceback
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from refinterp import progress
from refinterp.errors import BadInput, RefinterpError
from refinterp.results import Result


@dataclass(frozen=True)
class Task:
    model: str
    targets: tuple[str, ...]
    """With `model`, these name the results when the work fails."""
    work: Callable[[], Sequence[Result]]
    """It may be pickled, so make it a partial of a module's function."""
    fingerprint: str = ""
    """A digest of the files that the work reads. Results are resumed only while it stays the same."""

    def run(self) -> Sequence[Result]:
        try:
            return self.work()
        except (Exception, SystemExit) as error:
            return self.failed(describe_error(error), bad_input=is_bad_input(error))

    def failed(self, error: str, *, bad_input: bool = False) -> list[Result]:
        names = [name if ":" in name else name.partition("@")[0] for name in self.targets]
        return [Result(self.model, name, error=error, bad_input=bad_input) for name in names]


Finished: TypeAlias = Generator[tuple[int, Sequence[Result]], None, None]
"""Each task's position and results, in the order in which they finish."""


def is_bad_input(error: BaseException) -> bool:
    """Even asking whether a path exists raises an error if the path is too long."""
    return isinstance(error, BadInput) or (isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG)


def describe_error(error: BaseException) -> str:
    if isinstance(error, RefinterpError):
        return str(error)
    if os.environ.get("REFINTERP_TRACEBACK"):
        progress.announce("".join(traceback.format_exception(error)))
    if isinstance(error, MemoryError):
        return "out of memory; try smaller inputs"
    if isinstance(error, OSError) and error.errno in (errno.ENAMETOOLONG, errno.EACCES, errno.ENOSPC, errno.EROFS):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    return f"internal error: {type(error).__name__}: {error}\nSet REFINTERP_TRACEBACK=1 to see where it arose."
