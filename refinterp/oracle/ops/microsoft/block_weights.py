"""What the operators share whose weights are quantised in blocks, and packed several to a byte."""

import math

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import FLOAT32
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.packed import unpack


def require_block_size(size: int) -> None:
    if size < 16 or size & (size - 1):
        raise InvalidNode(f"block_size must be a power of two and at least 16, not {size}")


def require_codes(name: str, codes: Tensor, bits: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedOperator(f"the oracle unpacks codes of 2, 4 or 8 bits, not {bits}")
    if codes.dtype != np.uint8:
        raise InvalidNode(f"{name} must be uint8, not {codes.dtype}")


def shaped(name: str, x: Tensor, *shape: int) -> Tensor:
    """Older files hold the same elements in one dimension, or in two."""
    if x.shape not in (shape, (math.prod(shape),), (shape[0], math.prod(shape[1:]))):
        raise InvalidNode(f"{name} must have shape {list(shape)}, not {list(x.shape)}")
    return x.reshape(shape)


def bytes_for(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def zeros_of(zero_points: Tensor | None, bits: int, shape: tuple[int, ...]) -> Tensor:
    """As floats. In uint8 they are packed along the last axis, and by default they are the middle code."""
    if zero_points is None:
        return np.broadcast_to(np.float32(2 ** (bits - 1)), shape)
    if zero_points.dtype != np.uint8:
        return shaped("the zero points", zero_points, *shape)
    packed = shaped("the zero points", zero_points, *shape[:-1], bytes_for(shape[-1], bits))
    return unpack(packed, bits)[..., : shape[-1]].astype(FLOAT32)
