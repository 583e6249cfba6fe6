"""From what the user wrote to a running target."""

from collections.abc import Mapping

from refinterp.errors import BadInput
from refinterp.targets.catalog import validate_target
from refinterp.targets.interface import Target
from refinterp.targets.onnx_target import OnnxTarget


def open_target(
    spec: str, *, options: Mapping[str, str] | None = None, python: str | None = None, timeout: float | None = None
) -> Target:
    """Builds the environment if need be, but does not wait for the framework to start.

    So `version` and `load` may also raise `BadInput` (a bad option or backend module) or `TargetUnavailable`.
    """
    choice = validate_target(spec)
    if "onnx" not in choice.framework.formats:
        raise BadInput(f"{choice.name} does not run ONNX models, only {' and '.join(choice.framework.formats)} files")
    if not choice.framework.rewrites:
        return OnnxTarget(choice, options or {}, python, timeout)
    from refinterp.targets.rewrites.target import RewritingTarget  # loads the oracle, and so numba

    return RewritingTarget(choice, options or {}, python, timeout)
