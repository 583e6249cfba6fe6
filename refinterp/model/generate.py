"""Seeded inputs that suit a model."""

import numpy as np

from refinterp.model.graph import element_type
from refinterp.model.tensors import declared_shape


def generate(model, given, seed, shapes):  # type: ignore
    rng, values = np.random.default_rng(seed), {}
    for name, type_ in model.inputs.items():
        if name not in given:
            shape = shapes.get(name) or [dim if isinstance(dim, int) else 1 for dim in declared_shape(type_) or ()]
            dtype = element_type(type_)
            values[name] = np.asarray(rng.standard_normal(shape) if dtype.kind == "f" else np.ones(shape), dtype)
    return values, [f"{name}: generated" for name in values]
