"""Models in a framework's own format: converted to ONNX for the oracle, and run as they are by the framework."""

from refinterp.targets.native.export import NativeModel, exporting_targets, open_model
from refinterp.targets.native.formats import family_of
from refinterp.targets.native.target import NativeTarget, require_runnable

__all__ = ["NativeModel", "NativeTarget", "exporting_targets", "family_of", "open_model", "require_runnable"]
