"""The inputs of the one-token step that follows a decoder's run."""

from collections.abc import Callable

import numpy as np

from refinterp.model.tensors import shape_text
from refinterp.model.values import Data, Tensor, Trace
from refinterp.tensors.generation.attention import Count
from refinterp.tensors.generation.caches import Growth
from refinterp.tensors.generation.decoder import Decoder
from refinterp.tensors.generation.survey import is_called


class NoStep(Exception):
    """The step can't be derived. The message says why."""


def step_after(decoder: Decoder, feeds: Trace, produced: Callable[[str], Data]) -> dict[str, Data]:
    """One more token on the cache that these feeds gave. `produced` gives an output of that run, or None."""
    if not decoder.tokens:
        raise NoStep("no input was found that takes the new tokens")
    step, new = dict(feeds), next(feeds[name].shape[axis] for name, axis in decoder.tokens)
    for name, axis in decoder.tokens:
        step[name] = _one_token(decoder, name, step[name], axis)
    for name in decoder.masks:
        step[name] = _with_one_more(decoder, name, step[name])
    for name, kind in decoder.counts.items():
        step[name] = _counted_on(feeds[name], kind, new, _rows(decoder, feeds))
    for name, reading in decoder.switches.items():
        step[name] = np.full_like(feeds[name], reading)
    for cache in decoder.caches:
        if cache.present is None:
            raise NoStep(f"no output extends the cache {cache.past!r}")
        step[cache.past] = produced(cache.present)
        if not isinstance(step[cache.past], np.ndarray):
            raise NoStep(f"neither the target nor the oracle gave the output {cache.present!r}")
    for name, output in decoder.carried.items():
        value = produced(output)
        if isinstance(value, np.ndarray) and value.size:  # a merged decoder hands out its encoder's keys only once
            step[name] = value
    for name in (name for name in decoder.declared if step[name] is not feeds[name]):
        _require_fit(decoder, name, step[name], feeds[name])
    return step


def _rows(decoder: Decoder, feeds: Trace) -> int:
    return int(feeds[decoder.tokens[0][0]].shape[0])


def _one_token(decoder: Decoder, name: str, x: Tensor, axis: int) -> Tensor:
    """A token from the middle of the prompt is as valid as those, and differs from the last in the cache."""
    if not x.shape[axis]:
        raise NoStep(f"{name!r} holds no token")
    if name in decoder.positions:
        return np.asarray(x.max(axis, keepdims=True) + x.dtype.type(1))
    return np.take(x, [-1 if name in decoder.masks else (x.shape[axis] - 1) // 2], axis)


def _with_one_more(decoder: Decoder, name: str, mask: Tensor) -> Tensor:
    """The new token is as visible as the most visible of its row, which suits flags and added biases alike."""
    if not mask.size:
        raise NoStep(f"{name!r} is empty")
    visible = (np.min if is_called(name, "padding mask") and mask.dtype == bool else np.max)(mask, -1, keepdims=True)
    if decoder.growth is not Growth.SCATTERED and isinstance(decoder.declared[name][-1], str):
        return np.concatenate([mask, visible], -1)
    columns = np.arange(mask.shape[-1])
    last = np.where(mask == visible, columns, -1).max(-1, keepdims=True)
    return np.where(columns == last + 1, visible, mask)


def _counted_on(x: Tensor, kind: Count, new: int, rows: int) -> Tensor:
    if kind is Count.NEW:
        return np.ones_like(x)
    following = x.copy()
    # The ends of the rows may be followed by their starts, which stay.
    following.reshape(-1)[: rows if kind is Count.ENDS else None] += new if kind is Count.HELD else 1
    return following


def _require_fit(decoder: Decoder, name: str, value: Tensor, before: Tensor) -> None:
    declared = decoder.declared[name] or ("",) * before.ndim
    fits = len(declared) == value.ndim and all(
        isinstance(dim, str) or dim == size for dim, size in zip(declared, value.shape, strict=True)
    )
    if not fits:
        raise NoStep(f"{name!r} would have shape {shape_text(value.shape)}, and is declared {shape_text(declared)}")
    if value.dtype != before.dtype:
        raise NoStep(f"{name!r} has another type than the output that extends it")
