"""Starts workers, and builds their environments."""

from refinterp.targets.catalog import validate_target
from refinterp.targets.onnx_target import open_target

__all__ = ["open_target", "validate_target"]
