"""Matrix products with a weight that is quantised in blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.limits import require_size
from refinterp.model.lowering import Format, Lowering
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.packed import packed_bound
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.kernels.packed import Blocks, Packed, unpack
from refinterp.oracle.ops.microsoft.block_weights import bytes_for, require_block_size, require_codes, shaped, zeros_of
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.registry import Stored

_ACCURACY_LEVELS: dict[int, Format] = {2: "float16", 3: "bfloat16", 4: "int8"}


def _terms(step: Step) -> int:
    return int(step.inputs[0].shape[-1])


def _sizes(attributes: Mapping[str, Any]) -> tuple[int, int, int]:
    rows, length, size = attributes["N"], attributes["K"], attributes["block_size"]
    require_block_size(size)
    if min(rows, length) < 0:
        raise InvalidNode(f"K and N can't be negative, but are {length} and {rows}")
    return rows, length, size


@dataclass(frozen=True)
class _Regrouped(Packed):
    """Each column takes the scale and the zero of the block that `groups` names, as after GPTQ's reordering."""

    blocks: Blocks
    groups: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks.shape

    def widen(self, rows: slice) -> Tensor:
        codes = unpack(self.blocks.codes[rows], self.blocks.bits)
        zeros, scales = (widen(x[rows])[:, self.groups] for x in (self.blocks.zeros, self.blocks.scales))
        return np.asarray((codes.reshape(len(codes), -1)[:, : self.blocks.length] - zeros) * scales)

    def offsets(self) -> Tensor:
        return self.blocks.offsets()


def _nbits_weight(
    b: Tensor, scales: Tensor, zero_points: Tensor | None, g_idx: Tensor | None, attributes: Mapping[str, Any]
) -> Packed | None:
    """None for a projection that is omitted, which a zero in the shape of B stands for."""
    (rows, length, size), bits = _sizes(attributes), attributes["bits"]
    require_codes("B", b, bits)
    count = -(-length // size)
    shape = (rows, count, bytes_for(size, bits))
    if not b.size and b.ndim == 3 and all(given in (0, usual) for given, usual in zip(b.shape, shape, strict=True)):
        return None
    codes, scales = shaped("B", b, *shape), shaped("scales", scales, rows, count)
    blocks = Blocks(codes, bits, zeros_of(zero_points, bits, scales.shape), scales, length)
    if g_idx is None:
        return blocks
    if g_idx.shape not in ((length,), (count * size,)) or not np.isin(g_idx[:length], range(count)).all():
        raise InvalidNode(f"g_idx must name one of the {count} blocks for each of the {length} columns of A")
    return _Regrouped(blocks, g_idx[:length].astype(np.intp))


def _accuracy(attributes: Mapping[str, Any]) -> Lowering | None:
    level = attributes["accuracy_level"]
    return Lowering(_ACCURACY_LEVELS[level], f"accuracy_level={level}") if level in _ACCURACY_LEVELS else None


def _nbits_bound(step: Step) -> Bound:
    (_, b, scales), (zero_points, g_idx) = step.inputs[:3], [*step.inputs, None, None][3:5]
    weight, lowering = _nbits_weight(b, scales, zero_points, g_idx, step.attributes), _accuracy(step.attributes)
    if weight is None:
        return Bound()
    if lowering and (lower := lowering.working_type(step.dtype, has_products=True)) is not None:
        step = replace(step, lowered=lower)
    is_int8 = lowering is not None and lowering.format == "int8"
    return packed_bound(step, weight, step.input(5), step.attributes["block_size"] if is_int8 else 0)


@vendor("MatMulNBits", allowance=Rule("sum", _nbits_bound, products=_terms, lowering=_accuracy))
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
    if bias is not None and bias.shape != (N,):
        raise InvalidNode(f"the bias must have shape {[N]}, not {list(bias.shape)}")
    weight = _nbits_weight(B, scales, zero_points, g_idx, {"K": K, "N": N, "bits": bits, "block_size": block_size})
    require_size(shape := (*A.shape[:-1], N))
    y = np.zeros(shape) if weight is None else k.packed_matmul(A, weight)
    return y if bias is None else k.add(y, bias)


_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
"""bitsandbytes' sizes for the lower three bits. The fourth is the sign."""
_NF4 = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
]  # fmt: skip
"""The quantiles of the normal distribution that QLoRA defines."""
_BNB4_LEVELS = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4)}


@dataclass(frozen=True)
class _Bnb4(Packed):
    """Blocks run through the flattened matrix, so one may span rows. A byte's first code is in its upper half."""

    codes: Tensor
    absmax: Tensor
    levels: Tensor
    block_size: int
    sizes: tuple[int, int]
    steps: tuple[int, int]
    """From one row to the next and from one column to the next, in the flattened matrix."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes

    def widen(self, rows: slice) -> Tensor:
        starts = np.arange(*rows.indices(self.sizes[0])) * self.steps[0]
        at = starts[:, None] + np.arange(self.sizes[1]) * self.steps[1]
        pairs = self.codes.take(at >> 1)
        codes = np.where(at & 1, pairs & 15, pairs >> 4)
        return np.asarray(self.levels.take(codes) * widen(self.absmax.take(at // self.block_size)))


def _bnb4_weight(b: Tensor, absmax: Tensor, attributes: Mapping[str, Any]) -> Packed:
    (rows, length, size), kind = _sizes(attributes), attributes["quant_type"]
    require_codes("B", b, 4)
    if kind not in _BNB4_LEVELS:
        raise InvalidNode(f"quant_type must be 0 for FP4 or 1 for NF4, not {kind}")
    b, absmax = shaped("B", b, bytes_for(rows * length, 4)), shaped("absmax", absmax, -(-rows * length // size))
    layout = ((rows, length), (length, 1)) if attributes["transB"] else ((length, rows), (1, length))
    return _Bnb4(b, absmax, _BNB4_LEVELS[kind], size, *layout)


def _bnb4_bound(step: Step) -> Bound:
    return packed_bound(step, _bnb4_weight(step.inputs[1], step.inputs[2], step.attributes))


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
    return k.packed_matmul(A, _bnb4_weight(B, absmax, attributes))
