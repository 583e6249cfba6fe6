"""Which of the user's own interpreters runs which target."""

import os
from collections.abc import Collection, Mapping
from typing import TypeAlias

from refinterp.errors import BadInput
from refinterp.targets.catalog import validate_target

Interpreters: TypeAlias = str | Mapping[str, str] | None
"""One path for all targets, or paths by the target as it is written. The empty key stands for all the others."""


def by_target(python: Interpreters) -> dict[str, str]:
    paths = {} if python is None else python if isinstance(python, Mapping) else {"": python}
    return {spec: os.fspath(path) for spec, path in paths.items()}


def interpreter_for(spec: str, python: Interpreters) -> str | None:
    paths = by_target(python)
    return paths.get(spec, paths.get(""))


def require_used(python: Interpreters, specs: Collection[str]) -> None:
    """Raises `BadInput` if an interpreter is given for a target that takes none, or that is not among `specs`."""
    for spec, path in by_target(python).items():
        if not spec:
            continue
        try:
            choice = validate_target(spec)
        except BadInput as error:
            raise BadInput(f"--python {spec}={path}: {error}") from None
        if not choice.framework.takes_interpreter:
            raise BadInput(f"--python {spec}={path}: that target takes no interpreter")
        if spec not in specs:
            here = f"only {', '.join(dict.fromkeys(specs))}" if specs else "nor any other"
            raise BadInput(f"--python {spec}={path}: this command does not run {spec}, {here}")
