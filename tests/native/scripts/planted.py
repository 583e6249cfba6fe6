"""The bodies of Lambda layers. Each doubles, but has a fault in the exporter or on a backend."""

import os
import sys

import keras
import numpy as np


def double(x):
    """With the fault that PLANTED_FAULT names, which is JAX's unless it says otherwise."""
    fault = os.environ.get("PLANTED_FAULT")
    if (fault, _who()) == ("invalid export", "exporter"):
        return sys.modules["tensorflow"].gather(x, [0, 1, 2, 7], axis=1) * 2.0
    if (fault, _who()) == ("no witness", "tensorflow"):
        raise NotImplementedError("not on TensorFlow")
    fault = fault if _who() == "jax" else None
    if fault == "crash":
        os.abort()
    if fault == "refusal":
        raise NotImplementedError("not on JAX")
    if fault == "random":
        return x * np.float32(np.random.uniform(3, 300))
    return x * (2.002 if fault in ("scale", "no witness") or (fault == "compiled" and _is_compiled(x)) else 2.0)


def double_unless(x, **factors):
    """`factors` has another factor for some of `_who`.

    A formula that is "lossy" is right only in float64. One that is "compiled" is wrong only when JAX compiles it.
    """
    factor = factors.get(_who(), 2.0)
    if factor == "compiled":
        factor = 2.002 if _is_compiled(x) else 2.0
    return keras.ops.relu(x * 2.0 + 2.0**20) - 2.0**20 if factor == "lossy" else x * factor


def _is_compiled(x):
    return "Tracer" in type(x).__name__


def _who():
    return "exporter" if "tf2onnx" in sys.modules else keras.backend.backend()
