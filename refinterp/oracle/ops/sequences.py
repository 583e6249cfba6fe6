"""Sequences, which are lists of tensors, and optionals, which are None when empty."""

import numpy as np
import onnx
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32
from refinterp.model.graph import element_type
from refinterp.model.limits import ITERATIONS
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.attributes import named_type
from refinterp.oracle.ops.shapes import integers
from refinterp.oracle.ops.slicing import concat, split_into
from refinterp.oracle.registry import Stored, operator


def _items(sequence: Typed) -> list[Tensor]:
    if not isinstance(sequence.data, list):
        raise InvalidNode("its first input must be a sequence")
    return sequence.data


def _common_type(*values: Typed) -> np.dtype:
    if len({value.dtype for value in values}) != 1:
        raise InvalidNode("a sequence's tensors must all have one type")
    return values[0].dtype


def _index(position: int, length: int, *, last: int) -> int:
    if not -length <= position <= last:
        raise InvalidNode(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@operator("SequenceEmpty", versions=(11,), allowance=exact)
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Typed:
    return Typed([], named_type(dtype))


@operator("SequenceConstruct", versions=(11,), allowance=exact)
def sequence_construct(*tensors: Typed) -> Typed:
    return Typed([tensor.data for tensor in tensors], _common_type(*tensors))


@operator("SequenceLength", versions=(11,), allowance=exact)
def sequence_length(sequence: Typed) -> Tensor:
    return np.array(len(_items(sequence)), np.int64)


@operator("SequenceAt", versions=(11,), allowance=exact)
def sequence_at(sequence: Typed, position: Tensor) -> Typed:
    items = _items(sequence)
    return Typed(items[_index(position.item(), len(items), last=len(items) - 1)], sequence.dtype)


@operator("SequenceInsert", versions=(11,), allowance=exact)
def sequence_insert(sequence: Typed, tensor: Typed, position: Tensor | None = None) -> Typed:
    items = _items(sequence)
    at = len(items) if position is None else _index(position.item(), len(items), last=len(items))
    dtype = _common_type(sequence, tensor) if items else tensor.dtype  # an empty list may have lost its type
    return Typed([*items[:at], tensor.data, *items[at:]], dtype)


@operator("SequenceErase", versions=(11,), allowance=exact)
def sequence_erase(sequence: Typed, position: Tensor | None = None) -> Typed:
    items = _items(sequence)
    at = _index(-1 if position is None else position.item(), len(items), last=len(items) - 1)
    return Typed(items[:at] + items[at + 1 :], sequence.dtype)


@operator("SplitToSequence", versions=(11, 24), allowance=exact)
def split_to_sequence(x: Typed, split: Tensor | None = None, *, axis: int, keepdims: int) -> Typed:
    if split is not None and split.ndim > 0:
        return Typed(split_into(x.data, integers(split), axis), x.dtype)
    size, chunk = x.data.shape[normalize_axis_index(axis, x.data.ndim)], 1 if split is None else split.item()
    if chunk < 1:
        raise InvalidNode(f"can't split into chunks of {chunk}")
    ITERATIONS.require(size // chunk, f"a sequence of {size // chunk:,} tensors")
    parts = split_into(x.data, [min(chunk, size - start) for start in range(0, size, chunk)], axis)
    return Typed([part.squeeze(axis) for part in parts] if split is None and not keepdims else parts, x.dtype)


@operator("ConcatFromSequence", versions=(11,), allowance=exact)
def concat_from_sequence(sequence: Typed, *, axis: int, new_axis: int) -> Typed:
    parts = [np.expand_dims(item, axis) if new_axis else item for item in _items(sequence)]
    return Typed(concat(*parts, axis=axis), sequence.dtype)


@operator("Optional", versions=(15, 28), allowance=exact)
def optional(x: Typed | None = None, *, type: onnx.TypeProto | None = None) -> Typed:
    if x is not None:
        return x
    if type is None:
        raise InvalidNode("it needs an input or the attribute type")
    return Typed(None, element_type(type) or FLOAT32)


@operator("OptionalHasElement", versions=(15, 18, 28), allowance=exact)
def optional_has_element(x: Stored | None = None) -> Tensor:
    return np.array(x is not None)


@operator("OptionalGetElement", versions=(15, 18, 28), allowance=exact)
def optional_get_element(x: Typed) -> Typed:
    if x.data is None:
        raise InvalidNode("the optional is empty")
    return x
