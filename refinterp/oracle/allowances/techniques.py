"""Honest algorithms that are less precise than the plain ones. A result that needs one is imprecise, not wrong."""

from dataclasses import dataclass

import numpy as np

from refinterp.model.dtypes import is_half


@dataclass(frozen=True)
class Technique:
    name: str
    unevenness: float = 3.0
    """For one in halves: its noise may be this many times the RMS error that the bulk of a result shows."""


TRANSFORMS = Technique("Winograd or FFT convolution")
ONE_PASS = Technique("one-pass variance")
SHORT_POLYNOMIAL = Technique("a short polynomial")
FIXED_POINT = Technique("fixed-point requantisation")
INSET_EDGE = Technique("a coordinate held just inside the edge")
USUAL = frozenset([TRANSFORMS, ONE_PASS, SHORT_POLYNOMIAL, FIXED_POINT, INSET_EDGE])

LARGE_TILES = Technique("Winograd convolution with large tiles")
"""Its errors are as large as many bugs, so they must repeat from tile to tile."""

HALF_ACCUMULATOR = Technique("a half-float accumulator")
HALF_TRANSFORMS = Technique("Winograd convolution in half floats", unevenness=8.0)
IN_HALVES = frozenset([HALF_ACCUMULATOR, HALF_TRANSFORMS])
"""Their errors are as large as many bugs, so they must show throughout a result."""

STILL_GOOD = 2e-4
"""The relative RMS error beyond which a technique has lost the result, whatever accounts for the error."""
STILL_GOOD_IN_HALVES = 0.05
"""A float16 accumulator loses 3.5% of a sum of 4,096 positive products."""


def still_good(dtype: np.dtype) -> float:
    return STILL_GOOD_IN_HALVES if is_half(dtype) else STILL_GOOD
