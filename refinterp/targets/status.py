"""Which targets are ready on this machine, and getting one ready."""

from dataclasses import dataclass

from refinterp.errors import BadInput
from refinterp.targets.catalog import COMMAND, RECORDED, Choice, frameworks, usage, validate_target
from refinterp.targets.install.environments import (
    environment_for,
    is_built,
    is_installed,
    missing_tools,
    recipe_for,
    version_of,
)
from refinterp.targets.workers.worker import Worker


@dataclass(frozen=True)
class TargetStatus:
    name: str
    version: str
    ready: bool
    """It runs without installing anything."""
    detail: str
    """Where it runs, or what is missing."""


def list_targets() -> list[TargetStatus]:
    """Every target at its default release. Installs and starts nothing."""
    return [_status(Choice(framework)) for framework in frameworks().values()]


def install_target(spec: str) -> TargetStatus:
    """Build the environment and see that the framework starts in it. Raises `BadInput` or `TargetUnavailable`."""
    choice = validate_target(spec)
    if not choice.framework.takes_interpreter:
        raise BadInput(
            f"{spec} is a {'recording' if choice.framework is RECORDED else 'program'}, which needs no installing"
        )
    greeting = choice.framework.function("describe")
    with Worker(choice.name, environment_for(choice), greeting, choice.worker_options({})) as worker:
        worker.ready()
    return _status(choice)


def _status(choice: Choice) -> TargetStatus:
    name, version = choice.name if choice.argument else usage(choice.framework), version_of(choice)
    if choice.framework.name == COMMAND:
        return TargetStatus(name, version, True, "runs a program of yours")
    if is_installed(choice):
        return TargetStatus(name, version, True, "runs in refinterp's own environment")
    recipe = recipe_for(choice)
    if is_built(recipe):
        return TargetStatus(name, version, True, "installed")
    return TargetStatus(name, version, False, missing_tools(recipe) or "installs on first use")
