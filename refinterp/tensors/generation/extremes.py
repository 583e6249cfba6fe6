"""The kinds of values that runtimes get wrong, as changes to ordinary ones."""

from collections.abc import Callable
from typing import TypeAlias

import ml_dtypes
import numpy as np

from refinterp.model.dtypes import FLOAT32, integer_range, precision, round_to
from refinterp.model.values import Tensor, widen

Twist: TypeAlias = Callable[[Tensor, np.random.Generator], Tensor]
"""Gives other values of the same shape and type."""


def _of_floats(function: Callable[[Tensor, float, np.random.Generator], Tensor]) -> Twist:
    """`function` works in float64, and gets a large factor whose square is beyond the type's range."""

    def twist(x: Tensor, rng: np.random.Generator) -> Tensor:
        # The oracle has no wider type in which to square a float64, so that gets the values of float32.
        largest = min(precision(x.dtype).largest, precision(FLOAT32).largest)
        with np.errstate(all="ignore"):
            changed = np.asarray(function(widen(x), largest**0.6, rng))
        return round_to(np.where(np.isfinite(changed), np.clip(changed, -largest, largest), changed), x.dtype)

    return twist


def _with_one(value: float) -> Twist:
    def change(x: Tensor, _: float, rng: np.random.Generator) -> Tensor:
        changed = x.copy()
        changed.reshape(-1)[rng.integers(max(x.size, 1), size=min(x.size, 1))] = value
        return changed

    return _of_floats(change)


def _few_digits(x: Tensor, *_: object) -> Tensor:
    """With four significant bits, many values are equal, and many lie halfway between the steps of any binary grid."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 16) / 16, exponent)


def _sparse(x: Tensor, _: float, rng: np.random.Generator) -> Tensor:
    """With about two values in a row, every honest order of a sum is nearly exact."""
    return np.where(rng.random(x.shape) * max(x.shape[-1] if x.ndim else 1, 8) < 2, x, 0.0)


def _uneven(x: Tensor, large: float, rng: np.random.Generator) -> Tensor:
    return x * min(large**0.5, 1e3) ** rng.uniform(-1, 1, (*x.shape[:-1], 1) if x.ndim > 1 else x.shape)


FLOATS: dict[str, Twist] = {
    "large values": _of_floats(lambda x, large, _: x * min(large / 8, 100)),
    "very large values": _of_floats(lambda x, large, _: x * large),
    "small values": _of_floats(lambda x, *_: x / 100),
    "very small values": _of_floats(lambda x, large, _: x / large),
    "values far from zero": _of_floats(lambda x, large, _: x + min(large / 32, 1000)),
    "rows of very different sizes": _of_floats(_uneven),
    "values that are all negative": _of_floats(lambda x, *_: -np.abs(x)),
    "values that are all positive": _of_floats(lambda x, *_: np.abs(x)),
    "values that tie": _of_floats(_few_digits),
    "sparse values": _of_floats(_sparse),
    "zeros": _of_floats(lambda x, *_: np.zeros_like(x)),
    "a NaN": _with_one(np.nan),
    "an infinity": _with_one(np.inf),
}


def _large_integers(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Of every magnitude up to half the range, so that they pass the limits of float32, int32 and float64."""
    bits = ml_dtypes.iinfo(x.dtype).bits - 2
    return np.asarray(rng.integers(1, 1 << bits, x.shape) >> rng.integers(0, bits * 5 // 8 + 1, x.shape)).astype(
        x.dtype
    )


def _negated(x: Tensor, _: np.random.Generator) -> Tensor:
    """An index then counts from the other end of its table."""
    return np.asarray(-1 - x.astype(np.int64)).astype(x.dtype) if integer_range(x.dtype)[0] < 0 else x


INTEGERS: dict[str, Twist] = {"large integers": _large_integers, "negative integers": _negated}
INDICES: dict[str, Twist] = {"negative indices": _negated}
BOOLEANS: dict[str, Twist] = {"the opposite": lambda x, _: np.asarray(~x)}


def padded(mask: Tensor, _: np.random.Generator) -> Tensor:
    """The last quarter of the last row is flipped, as for a shorter text in a batch."""
    changed = mask.copy()
    if mask.size and mask.ndim and mask.shape[-1] > 1:
        tail = changed[(-1, ...) if mask.ndim > 1 else ...][..., -max(mask.shape[-1] // 4, 1) :]
        tail[...] = mask.flat[0] == 0
    return changed
