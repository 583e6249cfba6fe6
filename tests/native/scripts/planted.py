"""The body of a Lambda layer. It doubles, but on JAX it has the fault that PLANTED_FAULT names."""

import os

import keras
import numpy as np


def double(x):
    fault = os.environ.get("PLANTED_FAULT") if keras.backend.backend() == "jax" else None
    if fault == "crash":
        os.abort()
    if fault == "refusal":
        raise NotImplementedError("not on JAX")
    if fault == "random":
        return x * np.float32(np.random.uniform(3, 300))
    is_compiled = "Tracer" in type(x).__name__
    return x * (2.002 if fault == "scale" or (fault == "compiled" and is_compiled) else 2.0)
