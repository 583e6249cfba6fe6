"""How kernels find their way through arrays of any strides, without copying them."""

from collections.abc import Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.values import Tensor

Shape: TypeAlias = tuple[int, ...]

Axes: TypeAlias = tuple[Shape, Shape]
"""Sizes, and strides in bytes."""

Walk: TypeAlias = np.ndarray
"""Maps a flat index to a byte offset: the number of axes, then each one's size and stride, innermost first."""

FORMATS = {FLOAT64: 0, FLOAT32: 1, np.dtype(np.float16): 2, np.dtype(ml_dtypes.bfloat16): 3}
"""The types that kernels widen as they read, numbered as in `native.vectors`."""


def readable(x: Tensor) -> Tensor:
    return x if x.dtype in FORMATS else x.astype(FLOAT32 if x.itemsize == 1 else FLOAT64)


def walks(shape: Sequence[int], *strides: Sequence[int]) -> list[Walk]:
    """One walk per operand, all with the same axes. Neighbouring axes are merged where every operand allows it."""
    axes: list[tuple[int, list[int]]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if axes and steps == [axes[-1][0] * step for step in axes[-1][1]]:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size != 1:
            axes.append((size, steps))
    axes = axes or [(1, [0] * len(strides))]
    return [
        np.array([len(axes), *(n for size, steps in axes for n in (size, steps[operand]))], np.int64)
        for operand in range(len(strides))
    ]


def walk(shape: Sequence[int], strides: Sequence[int]) -> Walk:
    return walks(shape, strides)[0]


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    own = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + own


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
