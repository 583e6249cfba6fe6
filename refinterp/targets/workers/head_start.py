"""Starts a framework before a command imports onnx, so that the imports of both processes overlap.

Nothing here may import onnx, however indirectly.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from refinterp.errors import RefinterpError
from refinterp.targets.catalog import validate_target
from refinterp.targets.install.environments import Environment, environment_for, is_built, is_installed, recipe_for
from refinterp.targets.interpreters import Interpreters, interpreter_for
from refinterp.targets.workers.worker import Worker

_started: list[tuple[tuple[Any, ...], Worker]] = []


@contextmanager
def head_start(spec: str, options: Mapping[str, str], python: Interpreters) -> Iterator[None]:
    """For a target that the block will open on an ONNX model. This installs nothing, and leaves errors to the block."""
    with suppress(RefinterpError):
        choice, python = validate_target(spec), interpreter_for(spec, python)
        framework = choice.framework
        is_importer = framework.takes_interpreter and "onnx" in framework.formats
        if is_importer and (python or is_installed(choice) or is_built(recipe_for(choice))):
            greeting = framework.function("describe"), choice.worker_options(options)
            wanted = choice.name, environment_for(choice, python), *greeting
            _started.append((wanted, Worker(*wanted)))
    try:
        yield
    finally:
        while _started:
            _started.pop()[1].close()


def worker_for(name: str, environment: Environment, greeting: str, request: Any) -> Worker:
    """The one that had a head start if it is the same, and else a new one."""
    wanted = name, environment, greeting, request
    return _started.pop()[1] if _started and _started[-1][0] == wanted else Worker(*wanted)
