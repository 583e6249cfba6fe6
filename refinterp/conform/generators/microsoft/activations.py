"""Gelu and its relatives."""

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Sketch


@generator("com.microsoft.Gelu com.microsoft.QuickGelu", types=(np.float32, np.float16))
@generator("com.microsoft.BiasGelu com.microsoft.FastGelu", types=(np.float32, np.float16))
def gelu(s: Sketch) -> None:
    """A tensor that lies wholly in the negative tail could not be told from zeros."""
    x = s.terms(s.shape())
    has_bias = s.operator.endswith("BiasGelu") or (s.takes("bias") and s.chance())
    s.node(-x if x.max() < -1 else x, *[s.plain(x.shape[-1:])] * has_bias)
