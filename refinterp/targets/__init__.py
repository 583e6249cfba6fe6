"""Starts workers, and builds their environments.

These names load on first use, so that a worker can be started before onnx is imported.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refinterp.targets.catalog import validate_target
    from refinterp.targets.opening import open_target
    from refinterp.targets.status import TargetStatus, install_target, list_targets

__all__ = ["TargetStatus", "install_target", "list_targets", "open_target", "validate_target"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = {"validate_target": "catalog", "open_target": "opening"}.get(name, "status")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
