"""Where in a tensor the wrong elements lie."""

import numpy as np

from refinterp.model.values import Tensor, distance, widen
from refinterp.results import Mismatch, Scalar, Test, Worst

_HEAT_MAP_SIDE = 48


def mismatch_of(name: str, got: Tensor, value: Tensor, limits: Tensor, excess: Tensor) -> Mismatch:
    wrong = np.asarray(excess > 1)
    ranking = np.where(np.isinf(excess), distance(got, value), -1) if np.isinf(excess).any() else excess
    index = tuple(int(i) for i in np.unravel_index(np.argmax(ranking), wrong.shape))
    allowance = float(limits[index]) if np.isfinite(limits[index]) else 0.0
    worst = Worst(index, _scalar(got, index), _scalar(value, index), allowance)
    return Mismatch(name, wrong.shape, int(wrong.sum()), _pattern(wrong), worst, _heat_map(wrong))


def mismatch_of_whole(
    name: str,
    got: Tensor,
    value: Tensor,
    limit: Tensor | float,
    group: tuple[slice | int, ...],
    test: Test,
    excess: float,
) -> Mismatch:
    """For a group of elements that errs more than its twin, though each lies within its allowance."""
    inside, limits = np.zeros(value.shape, bool), np.broadcast_to(limit, value.shape)
    inside[group] = True
    gaps = np.nan_to_num(distance(got, value) / limits, posinf=0) * inside
    index = tuple(int(i) for i in np.unravel_index(np.argmax(gaps), value.shape))
    worst = Worst(index, _scalar(got, index), _scalar(value, index), float(np.nan_to_num(limits[index], posinf=0)))
    where = "" if inside.all() else f"at [{','.join(':' if isinstance(i, slice) else str(i) for i in group)}]"
    return Mismatch(name, value.shape, int(inside.sum()), where, worst, _heat_map(inside), test, excess)


def _scalar(tensor: Tensor, index: tuple[int, ...]) -> Scalar:
    item = widen(np.asarray(tensor[index])).item()
    return item if isinstance(item, float | int | str) else str(item)


def _pattern(wrong: Tensor) -> str:
    count = int(wrong.sum())
    if count < 2:
        return ""
    if count >= 0.9 * wrong.size:
        return "everywhere"
    for axis, length in enumerate(wrong.shape):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(length, -1).any(axis=1))
        if len(hit) == 1 and length ** (count - 1) > 100:  # else chance would explain it
            is_channel = axis == 1 and wrong.ndim > 2
            return f"all in channel {hit[0]}" if is_channel else f"all at index {hit[0]} of axis {axis}"
    if wrong.ndim > 2 and _hugs_the_border(wrong, count):
        return "all on the border"
    spread = all(np.moveaxis(wrong, a, 0).reshape(n, -1).any(axis=1).mean() > 0.5 for a, n in enumerate(wrong.shape))
    return "throughout the tensor" if spread else ""


def _hugs_the_border(wrong: Tensor, count: int) -> bool:
    """Whether a thin frame around the spatial axes holds them all, which chance would not explain."""
    for width in (1, 2, 3):
        inside = wrong[(..., *(slice(width, -width) if side > 1 else slice(None) for side in wrong.shape[2:]))]
        if inside.size and not inside.any():
            return bool((1 - inside.size / wrong.size) ** count < 0.1)
    return False


def _heat_map(wrong: Tensor) -> tuple[tuple[float, ...], ...]:
    plane = np.atleast_2d(wrong.squeeze())
    plane = plane.reshape(-1, *plane.shape[-2:]).mean(axis=0)
    for axis, length in enumerate(plane.shape):
        starts = np.linspace(0, length, min(length, _HEAT_MAP_SIDE), endpoint=False).astype(int)
        plane = np.add.reduceat(plane, starts, axis) / np.expand_dims(np.diff(starts, append=length), 1 - axis)
    return tuple(tuple(float(f"{cell:.2g}") for cell in row) for row in plane)
