"""A framework takes longer to start than an operator takes to test, so a process keeps the last one open."""

import atexit

from refinterp.checking.settings import Settings
from refinterp.targets import open_target
from refinterp.targets.interface import Target

_open: dict[str, Target] = {}


def opened_target(spec: str, settings: Settings) -> Target:
    if spec not in _open:
        close_targets()
        _open[spec] = open_target(spec, options=settings.options, python=settings.python, timeout=settings.timeout)
    return _open[spec]


@atexit.register
def close_targets() -> None:
    while _open:
        _open.popitem()[1].close()
