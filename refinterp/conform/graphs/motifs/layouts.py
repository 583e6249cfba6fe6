"""Nodes that only move elements. Optimisers cancel them, merge them, and push them through their neighbours."""

import math

import numpy as np

from refinterp.conform.graphs.motifs.algebra import activation, join, reduction, softmax, with_constant
from refinterp.conform.graphs.motifs.registry import motif
from refinterp.conform.graphs.seedling import Seedling
from refinterp.conform.graphs.tameness import Unfit

_END = 2**63 - 1
_SEVERAL_AXES = (2, 3, 3, 4, 4, 5)


def _divisor(g: Seedling, number: int) -> int:
    return g.pick(*([n for n in range(2, number) if number % n == 0] or [1, number]))


def _order(g: Seedling, rank: int) -> list[int]:
    """Often to or from channels last."""
    if rank > 2 and g.chance(0.4):
        return g.pick([0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)])
    return g.random.sample(range(rank), rank)


@motif(2, _SEVERAL_AXES)
def transpose(g: Seedling, x: str) -> str:
    return g.add("Transpose", x, perm=_order(g, g.rank(x)) if g.chance(0.9) else None)


@motif(6, _SEVERAL_AXES)
def between_transposes(g: Seedling, x: str) -> str:
    """To cancel the two, an optimiser has to rewrite the axes and the constants of what lies between."""
    order = _order(g, g.rank(x))
    y = g.add("Transpose", x, perm=order)
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        if g.chance(0.2):
            other = g.add("Transpose", g.other(x), perm=_order(g, len(order)) if g.slipped() else order)
            y = g.add("Concat", y, other, axis=g.axis(len(order))) if g.chance() else g.binary("Sub", y, other)
        elif g.rank(y):
            movers = pad, slice_, gather, tile, unit_axes, split, concat, reshape, expand
            y = g.pick(activation, with_constant, join, reduction, reduction, softmax, *movers)(g, y)
    if g.rank(y) == len(order) and not g.slipped():
        return g.add("Transpose", y, perm=np.argsort(order))
    return transpose(g, y) if g.rank(y) > 1 else y


@motif(2)
def reshape(g: Seedling, x: str) -> str:
    """Merges two axes, splits one, swaps two lengths, or changes nothing."""
    dims = g.dims(x)
    at = g.between(0, len(dims) - 1)
    part = _divisor(g, dims[at])
    merged = [*dims[:at], math.prod(dims[at : at + 2]), *dims[at + 2 :]]
    divided = [*dims[:at], part, dims[at] // part, *dims[at + 1 :]]
    if g.chance(0.2):
        return g.add("Flatten", x, axis=g.maybe(g.axis(len(dims))))
    return g.reshape(x, g.pick(merged, merged, divided, divided, g.random.sample(dims, len(dims)), dims))


@motif(2)
def between_reshapes(g: Seedling, x: str) -> str:
    y = g.pick(reshape, reshape, unit_axes)(g, x)
    for _ in range(g.pick(0, 1, 1, 2)):
        if g.rank(y):
            y = g.pick(reshape, unit_axes, activation, with_constant, softmax, transpose, reduction)(g, y)
    return g.reshape(y, g.dims(x)) if g.known[y].size == g.known[x].size and g.chance(0.7) else y


@motif(2)
def unit_axes(g: Seedling, x: str) -> str:
    """Adds axes of length 1 or removes some, up to three times over."""
    for _ in range(g.pick(1, 1, 2, 3)):
        rank, units = g.rank(x), [axis for axis, side in enumerate(g.dims(x)) if side == 1]
        if units and g.chance(0.6):
            chosen = g.random.sample(units, g.between(1, len(units)))
            x = g.add("Squeeze", x, axes=[g.index(axis, rank) for axis in chosen] if g.chance(0.85) else None)
        else:
            rank += (count := g.pick(1, 1, 2))
            x = g.add("Unsqueeze", x, axes=[g.index(axis, rank) for axis in g.random.sample(range(rank), count)])
    return x


@motif(1.5, (2, 3, 4))
def computed_shape(g: Seedling, x: str) -> str:
    """A Reshape whose sides are read from a tensor, as exporters write it for dynamic sizes."""
    dims = g.dims(x)
    source = g.pick(x, x, g.other(x))
    shape, parts = g.add("Shape", source), list[str]()
    for axis in g.pick([0], [0, 1], [1, 0], [len(dims) - 1], [1])[: len(dims) - 1]:
        if g.chance(0.6):
            parts.append(g.add("Unsqueeze", g.add("Gather", shape, np.array(g.index(axis, len(dims)))), axes=[0]))
        else:
            parts.append(g.add("Slice", shape, starts=[axis], ends=[axis + 1]))
    parts.insert(g.pick(len(parts), len(parts), 0), g.tensor(np.array([-1])))
    return g.add("Reshape", x, shape=g.add("Concat", *parts, axis=0))


@motif(1.5, (4,))
def shuffle(g: Seedling, x: str) -> str:
    """A shuffle of channels, depth to space or space to depth, spelt out. A slip takes another order."""
    n, c, h, w = g.dims(x)
    groups = _divisor(g, c)
    forms = [([n, groups, c // groups, h, w], [0, 2, 1, 3, 4], [n, c, h, w])]
    if c % 4 == 0:
        forms.append(([n, 2, 2, c // 4, h, w], [0, 3, 4, 1, 5, 2], [n, c // 4, 2 * h, 2 * w]))
        forms.append(([n, c // 4, 2, 2, h, w], [0, 1, 4, 2, 5, 3], [n, c // 4, 2 * h, 2 * w]))
    if h % 2 == w % 2 == 0:
        forms.append(([n, c, h // 2, 2, w // 2, 2], [0, 3, 5, 1, 2, 4], [n, 4 * c, h // 2, w // 2]))
    first, order, last = g.pick(*forms)
    if g.slipped():
        order = [0, *g.random.sample(order[1:], len(order) - 1)]
    y = g.add("Transpose", g.reshape(x, first), perm=order)
    return g.reshape(y, g.random.sample(last, 4) if g.slipped() else last)


@motif(0.5, (4,))
def blocks(g: Seedling, x: str) -> str:
    _, c, h, w = g.dims(x)
    if h % 2 == w % 2 == 0 and g.chance():
        x = g.add("SpaceToDepth", x, blocksize=2)
    elif c % 4:
        raise Unfit
    return g.add("DepthToSpace", x, blocksize=2, mode=g.maybe("DCR", "CRD"))


@motif(1.5)
def slice_(g: Seedling, x: str) -> str:
    """One or two in a row. Some keep every element, and some of those reverse them."""
    for _ in range(g.pick(1, 1, 2)):
        axis = g.axis(g.rank(x))
        side = g.dims(x)[axis]
        start = g.between(0, side - 1)
        whole = (0, _END, 1), (0, side, 1), (0, _END, 2), (-1, -_END, -1)
        start, end, step = g.pick(*whole, (start, _END, 1), (0, start + 1, 1), (start - side, side, 1), (0, -1, 1))
        x = g.add("Slice", x, starts=[start], ends=[end], axes=[axis], steps=[step] if step != 1 else g.maybe([1]))
    return x


@motif()
def gather(g: Seedling, x: str) -> str:
    """The indices are one scalar, a range, all of them in some order, or any."""
    axis = g.axis(g.rank(x))
    side = g.dims(x)[axis]
    ranges = [*range(side)], [*range(g.between(0, side - 1), side)], g.random.sample(range(side), side)
    indices = g.pick(g.axis(side), [g.axis(side)], *ranges, [g.axis(side) for _ in range(side)], [[0], [side - 1]])
    return g.add("Gather", x, np.array(indices, np.int64), axis=axis)


@motif(2)
def split(g: Seedling, x: str) -> str:
    """Into parts by Split, Slice or Gather, and together again: perhaps in another order, or along another axis."""
    axis = g.axis(g.rank(x))
    side = g.dims(x)[axis]
    if side == 1:
        raise Unfit
    cut = g.pick(side // 2, g.between(1, side - 1))
    match g.between(0, 3):
        case 0:
            parts = [g.add("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in ((0, cut), (cut, side))]
        case 1 if side <= 4:
            shape = g.pick([], [1])
            parts = [g.add("Gather", x, np.full(shape, g.index(index, side)), axis=axis) for index in range(side)]
        case _:
            sizes = g.pick([cut, side - cut], [cut, side - cut], [1] * side if side <= 4 else [1, side - 2, 1])
            parts = g.add_parts("Split", x, outputs=len(sizes), axis=axis, split=sizes)
    if g.chance(0.3):
        parts[0] = g.pick(activation, with_constant)(g, parts[0]) if g.rank(parts[0]) else parts[0]
    if g.chance(0.4):
        parts = g.random.sample(parts, len(parts)) if g.chance(0.7) else [*parts, parts[0]]
    if g.chance(0.25) or not g.rank(parts[0]):
        return g.binary(g.pick("Mul", "Sub"), parts[0], parts[-1])
    return g.add("Concat", *parts, axis=g.axis(g.rank(parts[0])) if g.slipped() else axis)


@motif(2)
def concat(g: Seedling, x: str) -> str:
    """Often followed by what takes it apart, at the seam or beside it."""
    axis = g.axis(g.rank(x))
    others = [g.pick(x, g.other(x), g.other(x), g.weight(g.dims(x))) for _ in range(g.pick(0, 1, 1, 1, 2))]
    y = g.add("Concat", *g.random.sample([x, *others], len(others) + 1), axis=axis)
    seam = g.dims(x)[axis] + g.slipped()
    match g.between(0, 6):
        case 0:
            start, end = g.pick((0, seam), (seam, 2 * seam), (seam, _END))
            return g.add("Slice", y, starts=[start], ends=[end], axes=[axis], steps=[2 if g.slipped() else 1])
        case 1:
            return g.add("Concat", y, g.other(y), axis=g.pick(axis, g.axis(g.rank(y))))
        case 2:
            return g.reduce(g.pick("ReduceMax", "ReduceMin", "ReduceSum"), y, [axis], g.pick(0, 1))
        case 3:
            return g.pick(split, gather)(g, y)
    return y


@motif()
def pad(g: Seedling, x: str) -> str:
    """One or two in a row, some with nothing to add."""
    for _ in range(g.pick(1, 1, 2)):
        mode = g.pick(None, None, "constant", "edge", "reflect")
        pads = [int(g.chance(0.25) and (side > 1 or mode != "reflect")) for side in g.dims(x) * 2]
        value = g.maybe(g.array(0), g.array(1.5)) if mode in (None, "constant") else None
        x = g.add("Pad", x, pads=pads, mode=mode, constant_value=value)
    return x


@motif(1, (2, 3, 4))
def stack(g: Seedling, x: str) -> str:
    """Along a new axis, which is then often merged with a neighbour, as in repeating or interleaving."""
    dims, axis = g.dims(x), g.between(0, g.rank(x))
    y = g.add("Unsqueeze", x, axes=[g.index(axis, len(dims) + 1)])
    if g.chance():
        y = g.add("Concat", y, g.add("Unsqueeze", g.pick(x, g.other(x)), axes=[axis]), axis=axis)
    else:
        y = g.add("Expand", y, shape=[*dims[:axis], 2, *dims[axis:]])
    dims[g.pick(max(axis - 1, 0), min(axis, len(dims) - 1))] *= 2
    return g.reshape(y, dims) if g.chance(0.7) else y


@motif(0.7, _SEVERAL_AXES)
def unstack(g: Seedling, x: str) -> str:
    """And stack again, along the same axis or another."""
    axis, new_axis = g.axis(g.rank(x)), g.axis(g.rank(x))
    if (side := g.dims(x)[axis]) > 4:
        raise Unfit
    parts = [
        g.add("Squeeze", y, axes=[axis]) for y in g.add_parts("Split", x, outputs=side, axis=axis, split=[1] * side)
    ]
    parts = [g.add("Unsqueeze", y, axes=[new_axis]) for y in (parts[::-1] if g.slipped() else parts)]
    return g.add("Concat", *parts, axis=new_axis)


@motif(0.7)
def tile(g: Seedling, x: str) -> str:
    y = g.add("Tile", x, repeats=[g.pick(1, 1, 2) for _ in g.dims(x)])
    return g.binary("Add", y, g.other(y)) if g.chance(0.3) else y


@motif(1.5)
def expand(g: Seedling, x: str) -> str:
    """It can be left to the broadcasting of what follows only if the other operand is as large."""
    shape = [g.pick(side, 1) if side > 1 else g.pick(1, *g.sides(1)) for side in g.dims(x)]
    y = g.add("Expand", x, shape=g.pick(shape, shape, shape[1:] or [1], [1, *shape], [2, *shape]))
    return g.pick(join, with_constant, reduction)(g, y) if g.chance(0.7) else y
