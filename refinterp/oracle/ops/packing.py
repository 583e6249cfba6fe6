"""Codes narrower than a byte, packed into words or into the blocks of GGML's formats."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, precision, round_to
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, exact
from refinterp.oracle.attributes import named_type
from refinterp.oracle.registry import operator


class _Grouping(NamedTuple):
    """`size` codes are the digits of a number in base `radix`, which takes `width` bits."""

    radix: int
    size: int
    width: int

    def place_values(self) -> Tensor:
        return np.asarray(self.radix ** np.arange(self.size, dtype=np.int64))


def _grouping(bits: int | None = None, radix: int | None = None, group_size: int | None = None) -> _Grouping:
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return _Grouping(2**bits, 1, bits)
    if (
        bits is None
        and radix
        and group_size
        and 2 <= radix <= 256
        and 0 < group_size < 63
        and radix**group_size < 2**63
    ):
        return _Grouping(radix, group_size, (radix**group_size - 1).bit_length())
    raise InvalidNode(
        "give either bits in [1, 8], or radix in [2, 256] and group_size with radix^group_size below 2^63"
    )


def _in_groups(rows: Tensor, size: int) -> Tensor:
    """Splits the last axis into groups, filling the last with zeros."""
    count = -(-rows.shape[-1] // size)
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, count * size - rows.shape[-1])]
    return np.pad(rows, padding).reshape(*rows.shape[:-1], count, size)


def _joined(groups: Tensor) -> Tensor:
    return groups.reshape(*groups.shape[:-2], groups.shape[-2] * groups.shape[-1])


def _recut(numbers: Tensor, old_width: int, new_width: int) -> Tensor:
    """Reads each row as one stream of bits, least significant first, and cuts it into numbers of another width."""
    stream = _joined(numbers.astype(np.int64)[..., None] >> np.arange(old_width) & 1)
    return np.asarray((_in_groups(stream, new_width) << np.arange(new_width)).sum(-1))


@operator("Pack", versions=(29,), allowance=exact)
def pack(x: Tensor, *, axis: int, output_type: int, **spelling: int) -> Tensor:
    grouping, word = _grouping(**spelling), named_type(output_type)
    if word not in (np.uint8, np.uint32):
        raise InvalidNode(f"output_type must be uint8 or uint32, not {word}")
    if (x >= grouping.radix).any():
        raise InvalidNode(f"codes must be below {grouping.radix}")
    numbers = (_in_groups(np.moveaxis(x, axis, -1), grouping.size) * grouping.place_values()).sum(-1)
    return np.moveaxis(_recut(numbers, grouping.width, 8 * word.itemsize).astype(word), -1, axis)


@operator("Unpack", versions=(29,), allowance=exact)
def unpack(x: Tensor, count: Tensor, *, axis: int, **spelling: int) -> Tensor:
    grouping, rows, codes = _grouping(**spelling), np.moveaxis(x, axis, -1), count.item()
    groups = -(-codes // grouping.size)
    if codes < 0 or rows.shape[-1] != -(-groups * grouping.width // (8 * x.itemsize)):
        raise InvalidNode(f"{rows.shape[-1]} words don't hold {codes} codes")
    numbers = _recut(rows, 8 * x.itemsize, grouping.width)[..., :groups]
    if (numbers >= grouping.radix**grouping.size).any():
        raise InvalidNode(f"a group is not a number of {grouping.size} digits in base {grouping.radix}")
    digits = _joined(numbers[..., None] // grouping.place_values() % grouping.radix)
    return np.moveaxis(digits[..., :codes].astype(np.uint8), -1, axis)


class _Format(NamedTuple):
    elements: int
    size: int
    decode: Callable[[Tensor], Tensor]
    """From rows of `size` bytes to rows of `elements` float32 values."""


def _scale(blocks: Tensor, dtype: str) -> Tensor:
    """The number that a block starts with."""
    return blocks[:, : np.dtype(dtype).itemsize].copy().view(dtype).astype(FLOAT32)


_NOT_IN_GGUF = {
    "q8_1": _Format(32, 36, lambda blocks: _scale(blocks, "<f2") * blocks[:, 4:].view(np.int8)),
    "q8_k": _Format(256, 292, lambda blocks: _scale(blocks, "<f4") * blocks[:, 4:260].view(np.int8)),
    "q1_0": _Format(128, 18, lambda blocks: _scale(blocks, "<f2") * (2 * _recut(blocks[:, 2:], 8, 1) - 1)),
    "q2_0": _Format(64, 18, lambda blocks: _scale(blocks, "<f2") * (_recut(blocks[:, 2:], 8, 2) - 1)),
}
_IN_GGUF = (
    "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq2_xxs", "iq2_xs", "iq3_xxs",
    "iq1_s", "iq4_nl", "iq3_s", "iq2_s", "iq4_xs", "iq1_m", "tq1_0", "tq2_0", "mxfp4", "nvfp4",
)  # fmt: skip


def _format(identifier: str) -> _Format:
    """The spec takes its layouts and codebooks from GGML, whose own package decodes most of them."""
    family, _, name = identifier.partition(":")
    if family != "gguf" or name not in (*_IN_GGUF, *_NOT_IN_GGUF):
        raise InvalidNode(f"{identifier!r} is not a format that the spec defines")
    if name in _NOT_IN_GGUF:
        return _NOT_IN_GGUF[name]
    import gguf

    kind: Any = gguf.GGMLQuantizationType[name.upper()]
    return _Format(*gguf.GGML_QUANT_SIZES[kind], lambda blocks: gguf.dequantize(blocks, kind))


def _decoding_bound(step: Step) -> Bounds:
    """Decoding is in float32, where scale·code - minimum may or may not be fused. Then the result is rounded."""
    blocks = np.abs(step.result).reshape(-1, _format(step.attributes["format"]).elements)
    largest = blocks.max(1, keepdims=True, initial=0, where=np.isfinite(blocks))
    limit = 4 * precision(FLOAT32).unit * largest + 2 * step.unit * blocks
    return Bound(limit.reshape(step.result.shape), correctly_rounded=True)


@operator("DequantizePacked", versions=(29,), allowance=Rule("elementwise", _decoding_bound))
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Typed:
    (elements, size, decode), dtype = _format(format), named_type(output_dtype)
    if not is_float(dtype) or dtype.itemsize < 2:
        raise InvalidNode(f"output_dtype can't be {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % elements or x.shape != (math.prod(shape) // elements * size,):
        raise InvalidNode(f"bytes of shape {list(x.shape)} don't hold {list(shape)} in blocks of {elements} elements")
    require_size(shape)
    values = decode(np.ascontiguousarray(x).reshape(-1, size)) if x.size else np.zeros(0)
    return Typed(round_to(values.astype(FLOAT64).reshape(shape), dtype), dtype)
