"""Models in a framework's own format: converted to ONNX for the oracle, and run as they are by the framework."""

from refinterp.targets.native.backend import Backend, require_runnable
from refinterp.targets.native.export import Layer, NativeModel, open_model
from refinterp.targets.native.formats import family_of

__all__ = ["Backend", "Layer", "NativeModel", "family_of", "open_model", "require_runnable"]
