"""Operators that pick elements by rank. Ties go by index; the spec doesn't rank NaN."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import is_float
from refinterp.model.values import Data, Tensor, widen
from refinterp.oracle.allowances.open_results import among, open_where
from refinterp.oracle.allowances.rules import Bounds, Edge, Rule, Step, either
from refinterp.oracle.registry import operator


def _has_nan(step: Step) -> Tensor:
    keepdims = bool(step.attributes.get("keepdims", 1))
    return np.asarray(np.isnan(step.input(0)).any(step.attributes["axis"], keepdims=keepdims))


def _slices_with_nan_are_open(step: Step) -> Bounds:
    x, has_nan = step.inputs[0], _has_nan(step)
    indices = open_where(has_nan, lambda got: (got >= 0) & (got < x.shape[step.attributes["axis"]]))
    return [indices] if len(step.outputs) == 1 else [open_where(has_nan, among(x, step.output_types[0])), indices]


_by_rank = Rule("exact", _slices_with_nan_are_open, Edge.ORDER)


def _index_of(find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    index = find(np.flip(x, axis) if last else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - index if last else index, np.int64)


@operator("ArgMax", versions=(1, 11, 12, 13), allowance=_by_rank)
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _index_of(np.argmax, x, axis, keepdims, select_last_index)


@operator("ArgMin", versions=(1, 11, 12, 13), allowance=_by_rank)
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return _index_of(np.argmin, x, axis, keepdims, select_last_index)


def _wrong_selection(step: Step, outputs: Sequence[Data]) -> str | None:
    """With sorted=0 the same elements may come in any order, as long as values and indices agree."""
    axis, ranked = step.attributes["axis"], ~_has_nan(step)
    for name, got, expected in zip(("values", "indices"), outputs, step.outputs, strict=False):
        if got is not None and (ranked & (np.sort(got, axis) != np.sort(widen(expected), axis))).any():
            return f"the {name} are not those of the top elements, in any order"
    if len(outputs) == 2 and outputs[0] is not None and outputs[1] is not None:
        named = np.take_along_axis(step.input(0), np.where(ranked, outputs[1], 0), axis)
        if (ranked & (named != outputs[0])).any():
            return "the values are not in the order of the indices"
    return None


_unsorted = replace(_by_rank, objection=_wrong_selection)
_top = either("exact", lambda step: _by_rank if step.attributes.get("sorted", 1) else _unsorted)


@operator("TopK", versions=(1, 10, 11, 24), allowance=_top)
def top_k(x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """`k` is an attribute in opset 1."""
    count = np.asarray(k).item()
    if not 0 <= count <= x.shape[axis]:
        raise InvalidNode(f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
    key = x if not largest else -x if is_float(x.dtype) else ~x  # negating an integer could overflow
    indices = np.argsort(key, axis, kind="stable").take(np.arange(count), axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices
