"""Convolutions, matrix products, pools and normalisations, with the neighbours that optimisers fold into them."""

import math
from typing import Any

import numpy as np

from refinterp.conform.graphs.motifs.algebra import activation, join, with_constant
from refinterp.conform.graphs.motifs.registry import motif
from refinterp.conform.graphs.seedling import Seedling

_IMAGES = (3, 4, 4, 4, 4, 4, 4, 5)
_MATRICES = (2, 2, 2, 3, 3, 4)


def _window(g: Seedling, x: str) -> dict[str, Any]:
    spatial = g.dims(x)[2:]
    side = g.pick(1, 2, 3, 3)
    kernel = [min(length, side if g.chance(0.85) else g.between(1, 3)) for length in spatial]
    settings: dict[str, Any] = {"kernel_shape": kernel}
    if g.chance(0.3):
        settings["strides"] = [min(side, 2) for side in kernel]
    if g.chance(0.1):
        settings["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    elif g.chance(0.6):
        settings["pads"] = [side // 2 if g.chance(0.85) else 0 for side in kernel * 2]
    return settings


def _convolve(g: Seedling, x: str) -> str:
    channels, window = g.dims(x)[1], _window(g, x)
    group = g.pick(1, 1, 1, 1, channels, 2 - channels % 2)
    filters = channels if g.chance(0.6) else group * g.pick(*g.sides(2), 8, 16) if group <= 2 else 2 * group
    kernel = window["kernel_shape"]
    bias, terms = g.weight([filters]) if g.chance(0.6) else None, channels // group * math.prod(kernel)
    window["group"] = group if group > 1 else None
    if g.chance(0.15):
        window.pop("auto_pad", None)
        return g.add("ConvTranspose", x, g.weight([channels, filters // group, *kernel], terms), bias, **window)
    if "auto_pad" not in window and g.chance(0.1):
        window["dilations"] = [2] * len(kernel)
    return g.add("Conv", x, g.weight([filters, channels // group, *kernel], terms), bias, **window)


def _followed(g: Seedling, x: str) -> str:
    """By up to three nodes that could go into the kernel before them."""
    for _ in range(g.pick(0, 1, 1, 2, 2, 3)):
        if g.rank(x) > 1:
            x = g.pick(batch_normalization, with_constant, with_constant, activation, activation, join)(g, x)
    return x


@motif(6, _IMAGES)
def convolution(g: Seedling, x: str) -> str:
    if g.chance(0.25):
        x = g.pick(with_constant, with_constant, batch_normalization)(g, x)
    return _followed(g, _convolve(g, x))


@motif(1.5, (4,))
def residual_block(g: Seedling, x: str) -> str:
    """A runtime may add in place, and so spoil a tensor that is still needed."""
    channels = g.dims(x)[1]

    def branch() -> str:
        side = g.pick(1, 3)
        weight, bias = g.weight([channels, channels, side, side], channels * side**2), g.maybe(g.plain([channels]))
        return g.add("Conv", x, weight, bias, kernel_shape=[side] * 2, pads=[side // 2] * 4)

    first = activation(g, branch()) if g.chance(0.3) else branch()
    second = branch() if g.chance() else x
    y = g.add("Concat", first, second, axis=1) if g.chance(0.25) else g.binary("Add", first, second)
    return _followed(g, y)


@motif(2, _IMAGES)
def pool(g: Seedling, x: str) -> str:
    if g.chance(0.25):
        return g.add(g.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x)
    operator = g.pick("MaxPool", "AveragePool")
    return g.add(operator, x, **_window(g, x), ceil_mode=1 if g.chance(0.15) else None, storage_order=None)


@motif(2.5, _IMAGES)
def padded_window(g: Seedling, x: str) -> str:
    """Padding can go into the window's own only if that treats it as zeros, and if it is of the spatial axes alone."""
    rank = g.rank(x)
    pads = [g.between(0, 1) if index % rank > 1 or g.slipped() else 0 for index in range(2 * rank)]
    if g.slipped():
        pads[g.between(0, 2 * rank - 1)] = -1
    mode = g.pick("edge", "reflect") if g.slipped() and min(g.dims(x)) > 1 else g.maybe("constant")
    x = g.add("Pad", x, pads=pads, mode=mode, constant_value=g.array(1) if g.slipped() else g.maybe(g.array(0)))
    return g.pick(_convolve, pool, pool)(g, x)


@motif(1, (4,))
def resize(g: Seedling, x: str) -> str:
    factors = g.pick([2, 2], [2, 2], [1, 2], [1, 1], [3, 2])
    mode = g.pick("nearest", "nearest", "linear")
    coordinates = g.pick("asymmetric", "asymmetric", None, "align_corners" if mode == "linear" else "half_pixel")
    rounding = "floor" if coordinates == "asymmetric" and mode == "nearest" else None
    roi = g.array([]) if g.opset < 13 else None
    scales = g.array([1, 1, *factors])
    return g.add("Resize", x, roi, scales, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


@motif(1, (2, 3, 4, 4))
def batch_normalization(g: Seedling, x: str) -> str:
    shape = g.dims(x)[1:2]
    statistics = g.factor(shape), g.weight(shape), g.weight(shape), abs(g.factor(shape))
    return g.add("BatchNormalization", x, *statistics, momentum=None)


@motif(1.5, (2, 3, 3, 3, 4))
def normalization(g: Seedling, x: str) -> str:
    """After a skip connection and a bias, as in a transformer."""
    if g.chance(0.6):
        x = g.binary("Add", x, g.weight(g.fitting(x) if g.slipped() else g.dims(x)[-1:])) if g.chance() else x
        x = g.binary("Add", x, g.feed(g.plain(g.fitting(x))) if g.slipped() else g.other(x))
    dims = g.dims(x)
    if len(dims) > 2 and g.chance(0.3):
        return _followed(g, g.add("InstanceNormalization", x, g.factor(dims[1:2]), g.weight(dims[1:2])))
    axis = g.pick(-1, -1, g.axis(len(dims)))
    return g.add("LayerNormalization", x, g.factor(dims[axis:]), g.maybe(g.plain(dims[axis:])), axis=axis)


def _scaled(g: Seedling, x: str) -> str:
    return g.by(g.pick("Mul", "Div"), x, g.pick(2, 0.125, -3))


def _turned(g: Seedling, x: str) -> str:
    """Transposed in a way that a product's kernel might take over."""
    *batch, rows, columns = range(g.rank(x))
    orders = [*batch, columns, rows], [*range(1, columns + 1), 0], [*range(1, columns), 0, columns]
    return g.add("Transpose", x, perm=g.pick(orders[0], *orders) if g.chance(0.9) else None)


@motif(5, (1, *_MATRICES))
def product(g: Seedling, x: str) -> str:
    """With a weight or an activation on either side, which may be a vector or have a batch."""
    if g.chance(0.3):
        x = g.pick(_scaled, with_constant)(g, x)
    if g.rank(x) > 1 and g.chance(0.35):
        x = _turned(g, x)
    dims, [side] = g.dims(x), g.sides(1)
    is_left = len(dims) == 1 or g.chance(0.8)
    inner = dims[-1 if is_left else -2]
    shape = [inner, side] if is_left else [side, inner]
    shape = g.pick(shape, shape, shape, [inner], [*g.broadcastable(dims[:-2]), *shape], [1, *shape])
    if len(shape) > 1 and g.chance(0.25):
        *batch, rows, columns = range(len(shape))
        other = g.given(g.plain([*shape[:-2], shape[-1], shape[-2]]))
        other = g.add("Transpose", other, perm=[*batch, columns, rows])
    else:
        other = g.weight(shape, inner) if g.chance(0.75) else g.feed(g.plain(shape))
    other = _scaled(g, other) if g.chance(0.1) else other
    y = g.add("MatMul", x, other) if is_left else g.add("MatMul", other, x)
    return _followed(g, _scaled(g, y) if g.chance(0.2) else y)


@motif(0.7, (2, 3, 4))
def einsum(g: Seedling, x: str) -> str:
    """Runtimes turn it into transposes, reductions and a product."""
    left = "abcd"[: g.rank(x)]
    sides = dict(zip(left + "e", g.dims(x) + g.sides(1), strict=True))
    right = g.random.sample(list(sides), g.between(1, 3))
    letters = sorted({*left, *right})
    result = g.random.sample(letters, g.between(1, len(letters) - 1))
    other = g.given(g.plain([sides[letter] for letter in right]))
    return _followed(g, g.add("Einsum", x, other, equation=f"{left},{''.join(right)}->{''.join(result)}"))


@motif(3, (2,))
def gemm(g: Seedling, x: str) -> str:
    x = _turned(g, x) if g.chance(0.3) else x
    turn_a, turn_b, [columns] = g.chance(0.25), g.chance(), g.sides(1)
    rows, inner = g.dims(x)[:: -1 if turn_a else 1]
    weight = g.weight([columns, inner] if turn_b else [inner, columns], inner)
    bias = g.weight(g.pick([columns], g.broadcastable([rows, columns]))) if g.chance(0.6) else None
    y = g.add("Gemm", x, weight, bias, transA=1 if turn_a else None, transB=1 if turn_b else None)
    if g.chance(0.3):
        y = _turned(g, y) if g.chance() else g.binary("Sum", y, g.weight(g.fitting(y)))
    return _followed(g, y)


@motif(1, _MATRICES)
def parallel_products(g: Seedling, x: str) -> str:
    """They can be merged side by side, or one after the other."""
    inner = g.dims(x)[-1]
    first = _followed(g, g.add("MatMul", x, g.weight([inner, inner], inner)))
    second = g.add("MatMul", g.pick(x, x, first), g.weight([inner, inner], inner))
    return g.binary(g.pick("Add", "Mul"), first, second)


@motif(1.5, (3, 4, 4))
def attention(g: Seedling, x: str) -> str:
    *batch, rows, columns = range(g.rank(x))
    keys, values, scale_at = g.pick(x, g.other(x)), g.other(x), g.pick("queries", "keys", "scores", "scores", "none")
    keys = g.add("Transpose", keys, perm=[*batch, columns, rows])
    x, keys = _scaled(g, x) if scale_at == "queries" else x, _scaled(g, keys) if scale_at == "keys" else keys
    scores = g.add("MatMul", x, keys)
    if scale_at == "scores":
        scores = with_constant(g, scores) if g.slipped() else _scaled(g, scores)
    if g.chance(0.6):
        mask = g.given(g.plain(g.fitting(scores)))
        scores = g.binary("Add", scores, mask)
    elif g.chance():
        visible = np.tril(np.ones(g.dims(scores)[-2:], bool))
        scores = g.add("Where", visible, scores, g.array(g.pick(-8, -3)))
    weights = g.add("Softmax", scores, axis=g.axis(g.rank(scores)) if g.slipped() else g.pick(-1, columns))
    return g.add("MatMul", _scaled(g, weights) if g.slipped() else weights, values)
