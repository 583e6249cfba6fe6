"""Matrix products with a weight that is quantised in blocks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.packed import packed_bound
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.kernels import packed
from refinterp.oracle.kernels.packed import Packed
from refinterp.oracle.ops.microsoft.block_weights import (
    accuracy_lowering,
    block_matrix,
    bytes_for,
    codes_in_byte,
    require_block_size,
    shaped,
)
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.registry import Stored


def _rows(a: Tensor, weight: Packed) -> Tensor:
    if a.shape[-1:] != weight.shape[1:]:
        raise InvalidNode(f"the last axis of A must have length {weight.shape[1]}, but A has shape {list(a.shape)}")
    return widen(a).reshape(math.prod(a.shape[:-1]), weight.shape[1])


def _product(a: Tensor, weight: Packed) -> Tensor:
    return packed.matmul(_rows(a, weight), weight).reshape(*a.shape[:-1], weight.shape[0])


def _terms(step: Step) -> int:
    return int(step.inputs[0].shape[-1])


def _sizes(attributes: Mapping[str, Any]) -> tuple[int, int, int]:
    rows, length, size = attributes["N"], attributes["K"], attributes["block_size"]
    require_block_size(size)
    if min(rows, length) < 0:
        raise InvalidNode(f"K and N can't be negative, but are {length} and {rows}")
    return rows, length, size


def _nbits_weight(
    b: Tensor, scales: Tensor, zero_points: Tensor | None, g_idx: Tensor | None, attributes: Mapping[str, Any]
) -> Packed | None:
    """None for a projection that is omitted, which a zero in the shape of B stands for."""
    (rows, length, size), bits = _sizes(attributes), attributes["bits"]
    blocks = -(-length // size)
    shape = (rows, blocks, bytes_for(size, bits))
    if not b.size and b.ndim == 3 and all(given in (0, usual) for given, usual in zip(b.shape, shape, strict=True)):
        return None
    if zero_points is not None:
        width = bytes_for(blocks, bits) if zero_points.dtype == np.uint8 else blocks
        zero_points = shaped("zero_points", zero_points, rows, width)
    if g_idx is not None:
        if g_idx.shape not in ((length,), (blocks * size,)) or not np.isin(g_idx[:length], range(blocks)).all():
            raise InvalidNode(f"g_idx must name one of the {blocks} blocks for each of the {length} columns of A")
        g_idx = g_idx[:length].astype(np.intp)
    codes, scales = shaped("B", b, *shape), shaped("scales", scales, rows, blocks)
    return block_matrix(codes, scales, zero_points, bits, length, g_idx)


def _nbits_bound(step: Step) -> Bound:
    a, b, scales, zero_points, g_idx = [*step.inputs, None, None][:5]
    weight, lowering = _nbits_weight(b, scales, zero_points, g_idx, step.attributes), accuracy_lowering(step.attributes)
    if weight is None:
        return Bound()
    if lowering is not None and (lower := lowering.working_type(step.dtype, has_products=True)) is not None:
        step = replace(step, lowered=lower)
    int8_block = step.attributes["block_size"] if lowering and lowering.format == "int8" else 0
    return packed_bound(step, _rows(a, weight), weight, step.input(5), int8_block)


@vendor("MatMulNBits", allowance=Rule("sum", _nbits_bound, products=_terms, lowering=accuracy_lowering))
def matmul_nbits(
    A: Tensor,
    B: Stored,
    scales: Stored,
    zero_points: Stored | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """A times the transposed, dequantised B. `accuracy_level` sizes the allowance, and leaves the result alone."""
    if weight_prepacked:
        raise UnsupportedOperator("the oracle does not read weights that are prepacked for CUDA")
    if not 0 <= accuracy_level <= 4:
        raise InvalidNode(f"accuracy_level must lie in [0, 4], not {accuracy_level}")
    weight = _nbits_weight(B, scales, zero_points, g_idx, {"K": K, "N": N, "bits": bits, "block_size": block_size})
    if weight is None:
        require_size((*A.shape[:-1], N))
    y = np.zeros((*A.shape[:-1], N)) if weight is None else _product(A, weight)
    return y if bias is None else k.add(y, shaped("bias", bias, N))


_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
"""bitsandbytes' sizes for the lower three bits. The fourth is the sign."""
_NF4 = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
]  # fmt: skip
"""The quantiles of the normal distribution that QLoRA defines."""
_BNB4_UNIT = 256
"""Longer blocks are widened in parts of this size, so that a panel costs no more than its own elements."""
_BNB4_TABLES = [np.asarray(levels)[codes_in_byte(4).astype(int)[:, ::-1]] for levels in ([*_FP4, *-_FP4], _NF4)]
"""By `quant_type`. bitsandbytes puts the first code of a byte in its upper half."""


def _bnb4_weight(b: Tensor, absmax: Tensor, attributes: Mapping[str, Any]) -> Packed:
    """Blocks run through the flattened [N, K], so one may span rows."""
    (count, length, size), kind = _sizes(attributes), attributes["quant_type"]
    if kind not in (0, 1):
        raise InvalidNode(f"quant_type must be 0 for FP4 or 1 for NF4, not {kind}")
    b, absmax = shaped("B", b, bytes_for(count * length, 4)), shaped("absmax", absmax, -(-count * length // size))
    table = _BNB4_TABLES[kind]

    def by_rows(rows: slice) -> Tensor:
        start, stop = rows.start * length, rows.stop * length
        unit = min(size, _BNB4_UNIT)
        first, last = start // unit, -(-stop // unit)
        codes = b[first * unit // 2 : last * unit // 2]
        codes = np.pad(codes, (0, -len(codes) % (unit // 2))).reshape(-1, unit // 2)
        values = k.dequantize(codes, table, 0.0, absmax[np.arange(first, last) // (size // unit)])
        return values.reshape(-1)[start - first * unit : stop - first * unit].reshape(rows.stop - rows.start, length)

    def by_columns(columns: slice) -> Tensor:
        at = np.arange(columns.start, columns.stop)[:, None] + np.arange(count) * length
        return np.asarray(table[b[at // 2], at % 2] * widen(absmax[at // size]))

    return Packed((count, length), by_rows) if attributes["transB"] else Packed((length, count), by_columns)


def _bnb4_bound(step: Step) -> Bound:
    a, b, absmax = step.inputs
    weight = _bnb4_weight(b, absmax, step.attributes)
    return packed_bound(step, _rows(a, weight), weight)


@vendor("MatMulBnb4", allowance=Rule("sum", _bnb4_bound, products=_terms))
def matmul_bnb4(
    A: Tensor,
    B: Stored,
    absmax: Stored,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """A times a weight in one of bitsandbytes' 4-bit formats. `training_mode` leaves the result alone."""
    attributes = {"K": K, "N": N, "block_size": block_size, "quant_type": quant_type, "transB": transB}
    return _product(A, _bnb4_weight(B, absmax, attributes))
