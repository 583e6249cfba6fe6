"""Small valid models that stay clear of what the spec leaves open. Importing a family registers its generators."""

from refinterp.conform.generators import (
    chains,
    elementwise,
    indexing,
    interpolation,
    layers,
    microsoft,
    quantization,
    reductions,
    shapes,
    windows,
)
from refinterp.conform.generators.registry import GENERATORS, generate, opsets_of

__all__ = [
    "GENERATORS",
    "chains",
    "elementwise",
    "generate",
    "indexing",
    "interpolation",
    "layers",
    "microsoft",
    "opsets_of",
    "quantization",
    "reductions",
    "shapes",
    "windows",
]
