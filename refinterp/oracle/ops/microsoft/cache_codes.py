"""How GroupQueryAttention stores keys and values in its cache: as floats, or as integers of 8 or 4 bits."""

from dataclasses import dataclass

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import FLOAT32, is_float, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bound, Step
from refinterp.oracle.allowances.stages import Stage, left_open
from refinterp.oracle.ops.quantization import real


class Code:
    """Floats, which are stored as they are. `levels` reads a cache, and `encoded` puts new tokens on that scale."""

    def levels(self, cache: Tensor) -> Tensor:
        return cache

    def encoded(self, x: Stage) -> Stage:
        return x

    def decoded(self, steps: Stage) -> Stage:
        return steps

    def stored(self, steps: Stage, unspecified: Tensor) -> Stage:
        return left_open(steps, unspecified)


@dataclass(frozen=True)
class _Integers(Code):
    """A level is x / scale, rounded and clamped. Two of 4 bits share a byte, each plus 8, the first in the low half."""

    bits: int
    scale: Tensor
    width: int

    def levels(self, cache: Tensor) -> Tensor:
        if self.bits == 8:
            return real(cache)
        halves = np.stack([real(cache) % 16, real(cache) // 16], axis=-1)
        return np.asarray(halves.reshape(*cache.shape[:3], 2 * cache.shape[3])[..., : self.width] - 8)

    def _nearest(self, steps: Tensor) -> Tensor:
        return np.asarray(np.clip(np.rint(np.nan_to_num(steps)), -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1))

    def _range(self, steps: Stage, step: Step) -> tuple[Tensor, Tensor]:
        """The lowest and the highest level that rounding could give. They differ near a tie."""
        slack = steps.bound(step).limit
        return self._nearest(steps.value - slack), self._nearest(steps.value + slack)

    def encoded(self, x: Stage) -> Stage:
        """Not yet rounded. The quotient may be a product with the scale's rounded reciprocal."""
        steps = k.div(x.value, self.scale)
        own = 3 * precision(FLOAT32).unit * abs(steps)
        return Stage(steps, lambda step: Bound(x.bound(step).limit / abs(self.scale) + own))

    def decoded(self, steps: Stage) -> Stage:
        result = k.mul(self._nearest(steps.value), self.scale)

        def error(step: Step) -> Bound:
            low, high = self._range(steps, step)
            ties, rounding = (high - low) * abs(self.scale), step.unit * abs(result)
            return Bound(ties + 2 * rounding, ties + rounding, rounding)

        return Stage(result, error)

    def _paired(self, x: Tensor) -> list[Tensor]:
        """The first and the second element of each byte, or its only one."""
        even = np.pad(x, [(0, 0)] * 3 + [(0, self.width % 2)])
        return [x] if self.bits == 8 else [even[..., ::2], even[..., 1::2]]

    def stored(self, steps: Stage, unspecified: Tensor) -> Stage:
        def error(step: Step) -> Bound:
            low, high = self._range(steps, step)

            def plausible(got: Tensor) -> Tensor:
                levels = self.levels(got)
                return np.asarray(~np.any(self._paired((levels < low) | (levels > high)), axis=0) | unspecified)

            return open_where(np.any(self._paired(low < high), axis=0) | unspecified, plausible)

        first, *second = self._paired(self._nearest(steps.value))
        return Stage((first + 8 + 16 * (second[0] + 8)).astype(np.uint8) if second else first.astype(np.int8), error)


def code_of(mode: str, bits: int, scale: Tensor | None, cache_type: np.dtype | None, heads: int, width: int) -> Code:
    """`cache_type` is None where there is no past."""
    if mode == "NONE":
        if bits or (cache_type is not None and not is_float(cache_type)):
            raise InvalidNode("a quantised cache needs k_quant_type and v_quant_type")
        return Code()
    if cache_type is not None and is_float(cache_type) and cache_type.itemsize == 1:
        raise UnsupportedOperator("the oracle has no GroupQueryAttention with a float8 cache")
    if bits not in (4, 8) or cache_type not in (None, np.int8 if bits == 8 else np.uint8):
        raise InvalidNode("kv_cache_bit_width must be 8 with an int8 cache, or 4 with a uint8 cache")
    shape = {"PER_TENSOR": (1, 1, 1), "PER_CHANNEL": (heads, 1, width)}.get(mode)
    if shape is None or scale is None or scale.size != np.prod(shape):
        raise InvalidNode("a quantised cache needs one scale for PER_TENSOR, or one for each channel for PER_CHANNEL")
    return _Integers(bits, scale.reshape(shape), width)
