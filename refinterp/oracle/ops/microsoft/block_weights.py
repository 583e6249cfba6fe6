"""Weights that are quantised in blocks, and packed several to a byte."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.lowering import Format, Lowering
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.kernels.packed import Packed

_ACCURACY_LEVELS: dict[int, Format] = {2: "float16", 3: "bfloat16", 4: "int8"}


def accuracy_lowering(attributes: Mapping[str, Any]) -> Lowering | None:
    level = attributes["accuracy_level"]
    return Lowering(_ACCURACY_LEVELS[level], f"accuracy_level={level}") if level in _ACCURACY_LEVELS else None


def require_block_size(size: int) -> None:
    if size < 16 or size & (size - 1):
        raise InvalidNode(f"block_size must be a power of two and at least 16, not {size}")


def shaped(name: str, x: Tensor, *shape: int) -> Tensor:
    """Older files hold the same elements in one dimension, or with the last two merged."""
    if x.shape not in (shape, (np.prod(shape),), (shape[0], np.prod(shape[1:]))):
        raise InvalidNode(f"{name} must have shape {list(shape)}, not {list(x.shape)}")
    return x.reshape(shape)


def bytes_for(count: int, bits: int) -> int:
    return -(-count * bits // 8)


@cache
def codes_in_byte(bits: int) -> Tensor:
    """The codes that each of the 256 bytes holds, from its lowest bits up."""
    if bits not in (2, 4, 8):
        raise UnsupportedOperator(f"the oracle unpacks codes of 2, 4 or 8 bits, not {bits}")
    return np.asarray(np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1), np.float64)


def unpacked(packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` codes along the last axis."""
    return k.dequantize(packed, codes_in_byte(bits), 0.0, 1.0)[..., :count]


def block_matrix(
    codes: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int, length: int, groups: Tensor | None = None
) -> Packed:
    """From codes of [N, blocks, bytes] and scales of [N, blocks]. Each row is cut to `length`.

    Zero points are packed like the codes if they are uint8. `groups` names the scale and the zero point of each
    column, in place of those of its own block.
    """
    table = codes_in_byte(bits)

    def zeros(rows: slice) -> Tensor | float:
        if zero_points is None:
            return 2.0 ** (bits - 1)
        some = zero_points[rows]
        return unpacked(some, bits, scales.shape[1]) if some.dtype == np.uint8 else widen(some)

    def by_block(rows: slice) -> Tensor:
        blocks = k.dequantize(codes[rows], table, zeros(rows), scales[rows])
        return blocks.reshape(len(blocks), -1)[:, :length]

    def by_group(rows: slice) -> Tensor:
        some = widen(scales[rows])
        levels = unpacked(codes[rows].reshape(len(some), -1), bits, length)
        return np.asarray((levels - np.broadcast_to(zeros(rows), some.shape)[:, groups]) * some[:, groups])

    def offsets(rows: slice) -> Tensor:
        return np.asarray(np.abs(zeros(rows) * widen(scales[rows])).max(1, initial=0))

    return Packed((len(codes), length), by_block if groups is None else by_group, offsets)
