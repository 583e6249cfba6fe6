"""Quantisation, and products of quantised tensors."""

import numpy as np

from refinterp.conform.generators.reductions import matmul_shapes
from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Shape, Sketch
from refinterp.conform.generators.windows import convolution_shapes
from refinterp.model.values import Tensor


def scale(s: Sketch, shape: Shape = ()) -> Tensor:
    """A power of two makes exact ties."""
    return np.asarray(s.numbers.choice([0.25, 1] if s.chance() else [0.02, 0.07, 0.3], shape), np.float32)


def zero_point(s: Sketch, dtype: type | np.dtype, shape: Shape = ()) -> Tensor:
    return np.asarray(s.numbers.integers(-5, 6, shape) + 128 * (dtype == np.uint8), dtype)


def codes(s: Sketch, dtype: type | np.dtype, shape: Shape) -> Tensor:
    """Half of the time they are too small for a pair of products to saturate 16 bits, which would hide other faults."""
    spread = s.pick(128, 32)
    return (s.numbers.integers(-spread, spread, shape) + 128 * (dtype == np.uint8)).astype(dtype)


@generator("QuantizeLinear DequantizeLinear")
def quantize(s: Sketch) -> None:
    """One scale for the tensor, one for each position along an axis, or one for each block."""
    shape, dtype = s.several(s.between(2, 4), 2, 5), s.pick(np.uint8, np.int8)
    axis, block, granularity = None, None, []
    if s.takes("axis") and s.chance():
        axis = s.maybe(s.axis(len(shape)))
        along = 1 if axis is None else axis
        granularity = [shape[along]]
        if s.takes("block_size") and s.chance(0.4):
            block, granularity = 2, list(shape)
            granularity[along] = -(-shape[along] // block)
    x = s.terms(shape, np.float32) if s.operator == "QuantizeLinear" else codes(s, dtype, shape)
    zero = zero_point(s, dtype, granularity) if s.chance(0.8) else None
    s.node(x, scale(s, granularity), zero, axis=axis, block_size=block)


@generator("DynamicQuantizeLinear")
def quantize_dynamically(s: Sketch) -> None:
    s.node(s.terms(s.several(2, 3, 6)), outputs=3)


@generator("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def quantized_product(s: Sketch) -> None:
    first, second, attributes = convolution_shapes(s) if "Conv" in s.operator else (*matmul_shapes(s), {})
    types = s.dtype, np.dtype(s.pick(np.uint8, np.int8))
    a, b = codes(s, types[0], first), codes(s, types[1], second)
    a_zero, b_zero = (zero_point(s, dtype) for dtype in types)
    if s.operator.endswith("Integer"):
        s.node(a, b, s.maybe(a_zero), s.maybe(b_zero), **attributes)
        return
    a_scale, b_scale = scale(s), scale(s)
    result = np.asarray(a_scale * b_scale * s.pick(256, 300)), zero_point(s, s.dtype)
    bias = [s.maybe(500 * s.plain(second[:1], np.int32))] if "Conv" in s.operator else []
    s.node(a, a_scale, a_zero, b, b_scale, b_zero, *result, *bias, **attributes)
