"""Starts workers, and builds their environments."""

from refinterp.targets.catalog import validate_target
from refinterp.targets.opening import open_target
from refinterp.targets.status import TargetStatus, install_target, list_targets

__all__ = ["TargetStatus", "install_target", "list_targets", "open_target", "validate_target"]
