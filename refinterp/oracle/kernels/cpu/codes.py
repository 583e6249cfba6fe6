"""Launches the product with a weight of packed codes."""

from typing import get_args

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.layout import FORMATS, ceil_div, readable
from refinterp.oracle.kernels.cpu.threads import Job
from refinterp.oracle.kernels.packed import Blocks, Form

_PANELS = 4
"""In one task. They share each chunk of the left operand, and their codes stay in the cache from chunk to chunk."""


def can_multiply(weight: Blocks) -> bool:
    """The kernel reads a block in words of four bytes."""
    return weight.codes.size > 0 and weight.length > 0 and weight.codes.shape[2] % 4 == 0


def multiply(a: Tensor, weight: Blocks, form: Form) -> Tensor:
    (width, depth), height, columns = weight.shape, len(a) + len(a) % 2, host.tile().columns
    chunks = np.zeros((ceil_div(depth, host.CHUNK), height, host.PITCH))
    for chunk, start in zip(chunks, range(0, depth, host.CHUNK), strict=True):
        chunk[: len(a), : min(host.CHUNK, depth - start)] = a[:, start : start + host.CHUNK]
    codes, zeros, scales = np.ascontiguousarray(weight.codes), readable(weight.zeros), readable(weight.scales)
    result, wide = np.empty((height, ceil_div(width, columns) * columns)), _PANELS * columns
    Job(
        ("codes", "multiply"), ceil_div(width, wide), height, depth, width, wide, result.shape[1],
        get_args(Form).index(form), weight.bits, codes.shape[2] * 8 // weight.bits, codes[0].size,
        FORMATS[zeros.dtype], *zeros.strides, FORMATS[scales.dtype], *scales.strides,
        work=width * depth * (1 + height // 16),
    )(result, chunks, codes, zeros, scales)  # fmt: skip
    return np.ascontiguousarray(result[: len(a), :width])
