"""The geometry of sliding windows, shared by convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.interface import Window

SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class PaddedWindow(Window):
    after: tuple[int, ...]
    """The padding that was asked for. Under `ceil_mode` the last window may reach beyond it."""


def spatial_shape(x: Tensor) -> tuple[int, ...]:
    if x.ndim < 3:
        raise InvalidNode(f"the shape {list(x.shape)} has no spatial axis after its batch and channels")
    return x.shape[2:]


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    """A list attribute, which defaults to its least legal value."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise InvalidNode(f"{name} must be {count} numbers of at least {least}, not {list(values)}")
    return tuple(values)


def explicit_pads(auto_pad: str, pads: Sequence[int] | None, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Some exporters give `pads` beside `auto_pad`, which then overrides them."""
    if auto_pad not in ("", "NOTSET", "VALID", *SAME):
        raise InvalidNode(f"auto_pad can't be {auto_pad!r}")
    both = per_axis("pads", pads if auto_pad in ("", "NOTSET") else None, 2 * rank, 0)
    return both[:rank], both[rank:]


def extents(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def same_padding(space: Sequence[int], strides: Sequence[int], spans: Sequence[int]) -> list[int]:
    """What each axis lacks for ceil(size / stride) windows. Negative where it has more than enough."""
    return [(n - 1) // stride * stride + span - n for n, stride, span in zip(space, strides, spans, strict=True)]


def leading_share(totals: Sequence[int], *, odd_one_last: bool) -> tuple[int, ...]:
    """The part of each axis's padding that goes in front."""
    return tuple(total // 2 if odd_one_last else total - total // 2 for total in totals)


def sliding_window(
    space: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: int = 0,
) -> PaddedWindow:
    """The spec's formulas for the output shape. Those for `auto_pad` come out the same in either `ceil_mode`."""
    rank = len(space)
    kernel = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    before, after = explicit_pads(auto_pad, pads, rank)
    spans = extents(kernel, dilations)
    if auto_pad in SAME:
        totals = [max(0, total) for total in same_padding(space, strides, spans)]
        before = leading_share(totals, odd_one_last=auto_pad == "SAME_UPPER")
        after = leading_share(totals, odd_one_last=auto_pad != "SAME_UPPER")
    padded = [n + b + a for n, b, a in zip(space, before, after, strict=True)]
    round_up = ceil_mode and auto_pad not in ("VALID", *SAME)
    output = tuple(
        (n - span + (s - 1 if round_up else 0)) // s + 1 for n, span, s in zip(padded, spans, strides, strict=True)
    )
    if min(output) < 0:
        raise InvalidNode(f"a window of {spans} doesn't fit in the padded input of {padded}")
    require_size(padded)
    require_size(spans)
    return PaddedWindow(kernel, strides, dilations, before, output, after)


def taps(window: Window, space: Sequence[int]) -> Iterator[tuple[tuple[slice | int, ...], ...]]:
    """For each kernel position: itself, the windows in which it meets the input, and the input that it meets."""
    work.spend(math.prod(window.kernel) * (work.PYTHON_STEP + work.NUMPY_ELEMENT * math.prod(window.output)))
    for axes in itertools.product(*(_axis_taps(window, axis, size) for axis, size in enumerate(space))):
        yield tuple(zip(*axes, strict=True))


def _axis_taps(window: Window, axis: int, size: int) -> Iterator[tuple[int, slice, slice]]:
    stride = window.strides[axis]
    for tap in range(window.kernel[axis]):
        offset = tap * window.dilations[axis] - window.before[axis]
        first, last = max(0, -(offset // stride)), min(window.output[axis] - 1, (size - 1 - offset) // stride)
        if first <= last:
            yield tap, slice(first, last + 1), slice(first * stride + offset, last * stride + offset + 1, stride)
