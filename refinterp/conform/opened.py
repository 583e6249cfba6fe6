"""A framework takes longer to start than an operator takes to test, so a process keeps the last one open."""

import atexit

from refinterp.checking.settings import Settings
from refinterp.conform.probes import Probes
from refinterp.targets import open_target
from refinterp.targets.interface import Target

_open: dict[str, Probes] = {}


def probes_of(spec: str, settings: Settings) -> Probes:
    """They hold the target, and what has been learnt of it."""
    if spec not in _open:
        close_targets()
        target = open_target(spec, options=settings.options, python=settings.python, timeout=settings.timeout)
        _open[spec] = Probes(target)
    return _open[spec]


def opened_target(spec: str, settings: Settings) -> Target:
    return probes_of(spec, settings).target


@atexit.register
def close_targets() -> None:
    while _open:
        _open.popitem()[1].target.close()
