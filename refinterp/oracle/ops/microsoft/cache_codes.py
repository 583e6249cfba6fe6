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
    """Floats, which are stored as they are. A level is what the cache holds for one element."""

    def levels(self, cache: Tensor) -> Tensor:
        return cache

    def encoded(self, x: Stage) -> Stage:
        return x

    def decoded(self, levels: Stage) -> Stage:
        return levels

    def stored(self, levels: Stage, unspecified: Tensor) -> Stage:
        return left_open(levels, unspecified)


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

    def encoded(self, x: Stage) -> Stage:
        steps = k.div(x.value, self.scale)

        def error(step: Step) -> Bound:
            """Near a tie, either level. The quotient may be a product with the scale's rounded reciprocal."""
            slack = x.bound(step).limit / abs(self.scale) + 3 * precision(FLOAT32).unit * abs(steps)
            gap = self._nearest(steps + slack) - self._nearest(steps - slack)
            return Bound(gap, gap, 0.0)

        return Stage(self._nearest(steps), error)

    def decoded(self, levels: Stage) -> Stage:
        result = k.mul(levels.value, self.scale)

        def error(step: Step) -> Bound:
            ties, rounding = levels.errors(step)[0] * abs(self.scale), step.unit * abs(result)
            return Bound(ties + 2 * rounding, ties + rounding, rounding)

        return Stage(result, error)

    def _paired(self, x: Tensor) -> tuple[Tensor, Tensor]:
        even = np.pad(x, [(0, 0)] * 3 + [(0, self.width % 2)])
        return even[..., ::2], even[..., 1::2]

    def stored(self, levels: Stage, unspecified: Tensor) -> Stage:
        def error(step: Step) -> Bound:
            limit = np.where(unspecified, np.inf, levels.errors(step)[0])
            if self.bits == 8:
                return Bound(limit)

            def plausible(got: Tensor) -> Tensor:
                return ~np.logical_or(*self._paired(abs(self.levels(got) - levels.value) > limit))

            return open_where(np.logical_or(*self._paired(limit > 0)), plausible)

        if self.bits == 8:
            return Stage(levels.value.astype(np.int8), error)
        low, high = self._paired(levels.value)
        return Stage((low + 8 + 16 * (high + 8)).astype(np.uint8), error)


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
