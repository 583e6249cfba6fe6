"""Honest algorithms that are less precise than the plain ones. A result that needs one is imprecise, not wrong."""

from dataclasses import dataclass

import numpy as np

from refinterp.model.dtypes import is_half


@dataclass(frozen=True)
class Technique:
    name: str
    in_halves: bool = False
    """It rounds to a half type on the way. Its errors are as large as many bugs, so they must show throughout."""
    unevenness: float = 3.0
    """Its noise may be this many times the RMS error that the bulk of such a result shows."""


TRANSFORMS = Technique("Winograd or FFT convolution")
HALF_TRANSFORMS = Technique("Winograd convolution in half floats", in_halves=True, unevenness=8.0)
"""Its error is largest in the corners of each tile."""
ONE_PASS = Technique("one-pass variance")
SHORT_POLYNOMIAL = Technique("a short polynomial")
HALF_ACCUMULATOR = Technique("a half-float accumulator", in_halves=True)
FIXED_POINT = Technique("fixed-point requantisation")

STILL_GOOD = 2e-4
"""The relative RMS error beyond which a technique has lost the result, whatever accounts for the error."""
STILL_GOOD_IN_HALVES = 0.05
"""A float16 accumulator loses 3.5% of a sum of 4,096 positive products."""


def still_good(dtype: np.dtype) -> float:
    return STILL_GOOD_IN_HALVES if is_half(dtype) else STILL_GOOD
