"""`refinterp targets`."""

from typing import Annotated

from refinterp.cli import console, options
from refinterp.text import aligned, printable


def targets(
    install: Annotated[
        list[str] | None,
        options.option("--install", metavar="T", help="Build this target's environment now, not on first use."),
    ] = None,
) -> int:
    """Show which frameworks are ready, and what the others need."""
    from refinterp.targets import install_target, list_targets, validate_target

    for name in install or ():
        validate_target(name)
    statuses = [install_target(name) for name in install] if install else list_targets()
    rows = [(s.name, s.version, "ready" if s.ready else "missing", s.detail) for s in statuses]
    console.show("\n".join(map(printable, aligned(rows))))
    return 0
