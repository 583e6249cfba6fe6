"""Operators whose weights are quantised in blocks, and mixtures of experts."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Constant, Operand, Shape, Sketch
from refinterp.model.values import Tensor

_FLOATS = (np.float32, np.float16)
_OPSET_OF_SMALL_TYPES = 21
"""An older model's IR version has no 4-bit types."""


def _bytes(s: Sketch, shape: Shape) -> Tensor:
    return s.numbers.integers(0, 256, shape, np.uint8)


def _scales(s: Sketch, shape: Shape, bits: int) -> Tensor:
    """They bring a weight to about 1. A quantiser that maps the largest size to the lowest code gives both signs."""
    signs = s.numbers.choice([-1, 1], shape) if s.chance(0.3) else 1
    return s.array(s.numbers.uniform(0.5, 2, shape) * signs * 2.0 ** (1 - bits))


def _activations(s: Sketch, length: int) -> Tensor:
    """Kernels take other paths for one row than for several."""
    return s.plain([*s.pick([1], [3], [1, 1], [2, 5], [1, 19]), length])


@generator("com.microsoft.MatMulNBits", types=_FLOATS)
def matmul_nbits(s: Sketch) -> None:
    bits, size = s.pick(4, 4, 4, 8, 2), s.pick(16, 32, 32, 64, 128, 256, 512)
    blocks, rows = s.between(1, 5), s.pick(9, 16, 33, 128)
    length = blocks * size - s.pick(0, 0, s.between(1, size - 1))
    scales = _scales(s, [rows, blocks], bits)
    packed = _bytes(s, [rows, -(-blocks * bits // 8)])
    floats = s.array(s.numbers.uniform(0, 2**bits - 1, scales.shape))
    zeros = s.pick(None, None, packed, packed, floats if bits < 8 else None)
    groups = (s.numbers.permutation(length) // size).astype(np.int32) if bits == 4 and s.chance(0.25) else None
    if s.chance(0.2):
        scales, zeros = scales.reshape(-1), None if zeros is None else zeros.reshape(-1)
    weights = _bytes(s, [rows, blocks, size * bits // 8])
    s.node(
        *(_activations(s, length), weights, scales, zeros, groups, s.maybe(s.plain([rows]))),
        K=length, N=rows, bits=bits, block_size=size, accuracy_level=s.maybe(1, 2, 3, 4, 4, 4),
    )  # fmt: skip


@generator("com.microsoft.MatMulBnb4", types=(np.float32,))
def matmul_bnb4(s: Sketch) -> None:
    """The weight is square without `transB`, or a kernel that ignores it would read beyond its input."""
    length, size, transposes = s.pick(7, 16, 50, 128), s.pick(16, 32, 64, 128), s.pick(None, None, 1, 0)
    rows = length if transposes == 0 else s.pick(1, 5, 16, 33)
    s.node(
        _activations(s, length),
        Constant(_bytes(s, [(rows * length + 1) // 2])),
        Constant(s.positive([-(-rows * length // size)])),
        K=length, N=rows, block_size=size, quant_type=s.pick(0, 1), transB=transposes,
    )  # fmt: skip


@generator("com.microsoft.GatherBlockQuantized", types=_FLOATS)
def gather_block_quantized(s: Sketch) -> None:
    dtype = np.dtype(s.pick(np.uint8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn))
    is_packed, is_float = dtype == np.uint8, dtype == ml_dtypes.float8_e4m3fn
    if not is_packed:
        s.opset = _OPSET_OF_SMALL_TYPES
    shape, size, bits = s.shape(2, 3), s.pick(16, 32), s.pick(4, 4, 8, 2) if is_packed else 4
    axis, along = (0, len(shape) - 1) if is_packed else (s.between(0, len(shape) - 1) for _ in range(2))
    shape[along] = s.pick(16, 32, 40, 96)
    blocks = [-(-side // size) if each == along else side for each, side in enumerate(shape)]

    def codes(sides: list[int]) -> Constant:
        if is_packed:
            return Constant(_bytes(s, [*sides[:-1], -(-sides[-1] * bits // 8)]))
        return Constant((s.numbers.integers(0, 16, sides) - 8 * (dtype != ml_dtypes.uint4)).astype(dtype))

    reach = shape[axis] + s.pick(0, 0, 2)
    indices = s.numbers.integers(-reach, reach, s.shape(0, 2)).astype(s.pick(np.int64, np.int32))
    s.node(
        *(codes(shape), indices, Constant(_scales(s, blocks, bits)), None if is_float else s.maybe(codes(blocks))),
        gather_axis=s.index(axis, len(shape)), quantize_axis=s.index(along, len(shape)), block_size=size, bits=bits,
    )  # fmt: skip


def _mixture(s: Sketch, hidden: int, inner: int) -> tuple[list[Operand], list[list[int]], dict[str, Any]]:
    """The tokens with their logits, the shapes of the two layers' weights, and the attributes."""
    experts, tokens = s.pick(2, 4, 8), s.pick([1], [5], [2, 3])
    kind = s.pick("swiglu", "swiglu", "swiglu", "relu", "gelu", "silu", "identity")
    settings = {"activation_type": kind, "k": s.between(1, 2), "normalize_routing_weights": s.pick(None, 1, 1)}
    if kind == "swiglu":
        settings |= {"swiglu_fusion": s.pick(1, 1, 1, 2), "swiglu_limit": s.maybe(0.5, 7.0)}
        settings |= {"activation_alpha": s.maybe(1.702), "activation_beta": s.maybe(1.0)}
    shapes = [[experts, inner * (2 if kind == "swiglu" else 1), hidden], [experts, hidden, inner]]
    return [s.plain([*tokens, hidden]), s.plain([math.prod(tokens), experts])], shapes, settings


@generator("com.microsoft.MoE", types=(np.float32,))
def moe(s: Sketch) -> None:
    inputs, shapes, settings = _mixture(s, s.pick(8, 20, 32), s.pick(4, 12, 48))
    for shape in shapes:
        inputs += [s.array(s.plain(shape) / math.sqrt(shape[2])), s.maybe(s.plain(shape[:2]))]
    s.node(*inputs, **settings)


@generator("com.microsoft.QMoE", types=_FLOATS)
def quantized_moe(s: Sketch) -> None:
    bits, size, has_zeros = s.pick(4, 4, 8, 2), s.maybe(16, 32), s.chance(0.4)
    inputs, shapes, settings = _mixture(s, s.pick(32, 64, 128), s.pick(32, 96, 128))
    zeros: list[Operand] = []
    for experts, rows, length in shapes:
        blocks = [experts, rows, length // size] if size else [experts, rows]
        scales = s.array(np.abs(_scales(s, blocks, bits)) / math.sqrt(length))
        inputs += [_bytes(s, [experts, rows, length * bits // 8]), scales, s.maybe(s.plain([experts, rows]))]
        zeros.append(_bytes(s, [*blocks[:-1], -(-blocks[-1] * bits // 8)]) if has_zeros else None)
    mixing = s.positive(np.shape(np.asarray(inputs[1]))) if s.chance(0.25) else None
    s.node(
        *inputs, None, None, None, *zeros, None, mixing,
        expert_weight_bits=bits, block_size=size, accuracy_level=s.maybe(1, 4), weights_prepacked=0, **settings,
    )  # fmt: skip
