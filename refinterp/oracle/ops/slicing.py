"""Cutting tensors apart and joining them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, widen
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.context import Context
from refinterp.oracle.ops.shapes import Integers, integers
from refinterp.oracle.registry import Stored, operator


def in_one_type(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Tensors of one declared type may be partly stored and partly in float64. Then all are widened."""
    if len({tensor.dtype for tensor in tensors}) <= 1:
        return tensors
    wide: list[Tensor] = widen(list(tensors))
    if len({tensor.dtype for tensor in wide}) > 1:
        raise InvalidNode(f"its tensors differ in type: {', '.join(sorted({str(t.dtype) for t in tensors}))}")
    return wide


@operator("Concat", versions=(1, 4, 11, 13), allowance=exact)
def concat(*parts: Stored, axis: int = 1) -> Tensor:
    """A part of length 0 need not fit the others: exporters give an empty cache any batch size."""
    require_size([sum(part.size for part in parts)])
    return np.concatenate(in_one_type([x for x in parts if x.shape[normalize_axis_index(axis, x.ndim)]] or parts), axis)


def split_into(x: Tensor, lengths: Sequence[int], axis: int) -> list[Tensor]:
    axis = normalize_axis_index(axis, x.ndim)
    if min(lengths, default=0) < 0 or sum(lengths) != x.shape[axis]:
        raise InvalidNode(f"can't split an axis of length {x.shape[axis]} into {list(lengths)}")
    work.spend(work.PYTHON_STEP // 8 * len(lengths))
    before = (slice(None),) * axis
    return [x[*before, end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]


@operator("Split", versions=(1, 2, 11, 13, 18), allowance=exact)
def split(
    x: Stored,
    given: Tensor | None = None,
    *,
    split: Sequence[int] = (),
    axis: int = 0,
    num_outputs: int | None = None,
    ctx: Context,
) -> tuple[Tensor, ...]:
    count, lengths = ctx.output_count, integers(split if given is None else given)
    axis = normalize_axis_index(axis, x.ndim)
    if num_outputs is not None:
        if lengths or num_outputs != count:
            raise InvalidNode(f"num_outputs must equal its {count} outputs, and excludes the input split")
        chunk = -(-x.shape[axis] // count)
        lengths = [chunk] * (count - 1) + [x.shape[axis] - chunk * (count - 1)]
    elif not lengths:
        lengths = [x.shape[axis] // count] * count
    if len(lengths) != count:
        raise InvalidNode(f"it has {count} outputs for {len(lengths)} lengths")
    return tuple(split_into(x, lengths, axis))


@operator("Slice", versions=(1, 10, 11, 13), allowance=exact)
def slice_(
    x: Stored, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    starts = integers(starts)
    axes = normalize_axis_tuple(range(len(starts)) if axes is None else integers(axes), x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        # Python clamps as the spec does, except that stepping back from before the start must still yield element 0.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)] if index else x
