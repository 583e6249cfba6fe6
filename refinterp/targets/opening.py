"""From what the user wrote to a running target."""

from collections.abc import Mapping
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.targets.catalog import COMMAND, RECORDED, validate_target
from refinterp.targets.interface import Target
from refinterp.targets.interpreters import Interpreters, interpreter_for
from refinterp.targets.native import NativeModel, NativeTarget
from refinterp.targets.onnx_target import OnnxTarget
from refinterp.targets.recorded import Recording


def open_target(
    spec: str,
    model: Model | None = None,
    *,
    options: Mapping[str, str] | None = None,
    python: Interpreters = None,
    timeout: float | None = None,
    allow_code: bool = False,
) -> Target:
    """Open a target for `model`, or with None for any ONNX model.

    This builds the environment if need be, but does not wait for the framework to start. So `version` and `load` may
    also raise `BadInput` (a bad option or backend module) or `TargetUnavailable`.
    """
    choice, python = validate_target(spec), interpreter_for(spec, python)
    if choice.framework is RECORDED:
        if model is None:
            raise BadInput(f"this command makes its own models, so it needs a framework to run them, not {spec}")
        return Recording.read(spec, [Path(choice.argument)], model)
    if isinstance(model, NativeModel) and model.format in choice.framework.formats:
        return NativeTarget(model, choice, python, timeout, allow_code, options=options)
    if "onnx" not in choice.framework.formats:
        raise BadInput(f"{choice.name} does not run ONNX models, only {' and '.join(choice.framework.formats)} files")
    if choice.framework.name == COMMAND:
        from refinterp.targets.command.target import CommandTarget  # loads the oracle, and so numba

        target = CommandTarget(choice, model, options or {}, timeout)
        if python is not None:
            target.note("--python does not apply to a program; name the interpreter in the command")
        return target
    if not choice.framework.rewrites:
        return OnnxTarget(choice, options or {}, python, timeout)
    from refinterp.targets.rewrites.target import RewritingTarget  # loads the oracle, and so numba

    return RewritingTarget(choice, options or {}, python, timeout)
