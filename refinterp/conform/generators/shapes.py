"""Operators that rearrange a tensor, or make one."""

import math

import numpy as np
from onnx import numpy_helper

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import TYPES, Sketch


@generator("Reshape")
def reshape(s: Sketch) -> None:
    """0 copies a dimension, and -1 takes what is left."""
    shape = s.shape()
    kept = s.between(0, len(shape) - 1)
    rest = s.pick(shape[kept:][::-1], [math.prod(shape[kept:])], [1, *shape[kept:]])
    new = [*(s.pick(0, side) for side in shape[:kept]), *rest]
    if s.chance():
        new[s.between(0, len(new) - 1)] = -1
    s.node(s.values(shape), shape=new, allowzero=s.maybe(int(0 not in new)))


@generator("Flatten")
def flatten(s: Sketch) -> None:
    shape = s.shape()
    s.node(s.values(shape), axis=s.pick(None, len(shape), s.axis(len(shape)), s.axis(len(shape))))


@generator("Squeeze")
def squeeze(s: Sketch) -> None:
    shape = s.shape()
    axes = s.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    s.node(s.values(shape), axes=s.pick(axes, axes, None))


@generator("Unsqueeze")
def unsqueeze(s: Sketch) -> None:
    rank = s.between(1, 5)
    axes = s.axes(rank)
    s.node(s.values(s.shape(rank - len(axes), rank - len(axes))), axes=axes)


@generator("Transpose")
def transpose(s: Sketch) -> None:
    shape = s.shape(1, 5)
    s.node(s.values(shape), perm=s.random.sample(range(len(shape)), len(shape)) if s.chance(0.8) else None)


@generator("Shape Size")
def measure(s: Sketch) -> None:
    s.node(s.values(s.shape(0)), start=s.maybe(s.between(-5, 4)), end=s.maybe(s.between(-4, 5)))


@generator("Concat")
def concat(s: Sketch) -> None:
    shape = s.shape()
    axis = s.axis(len(shape))
    parts = []
    for length in s.several(s.between(1, 4), 1, 3):
        shape[axis] = length
        parts.append(s.values(shape))
    s.node(*parts, axis=axis)


@generator("Split")
def split(s: Sketch) -> None:
    shape, count = s.shape(), s.between(1, 4)
    axis, lengths = s.maybe(s.axis(len(shape))), s.maybe(s.several(count, 1, 4))
    shortfall = s.between(0, 1) if s.takes("num_outputs") and count > 1 else 0
    shape[axis or 0] = sum(lengths) if lengths else count * s.between(2, 3) - shortfall
    s.node(s.values(shape), outputs=count, axis=axis, split=lengths, num_outputs=None if lengths else count)


@generator("Expand")
def expand(s: Sketch) -> None:
    shape = s.shape()
    s.node(s.values(s.broadcastable(shape)), shape=[s.pick(side, side, 1) for side in shape])


@generator("Tile")
def tile(s: Sketch) -> None:
    shape = s.shape(1, 3)
    s.node(s.values(shape), repeats=s.several(len(shape), 1, 3))


@generator("DepthToSpace SpaceToDepth")
def blocks(s: Sketch) -> None:
    block, (batch, channels, height, width) = s.between(2, 3), s.several(4, 1, 3)
    deep = s.operator == "DepthToSpace"
    shape = [batch, channels * block**2, height, width] if deep else [batch, channels, height * block, width * block]
    s.node(s.values(shape), blocksize=block, mode=s.maybe("DCR", "CRD", "CRD"))


@generator("Pad")
def pad(s: Sketch) -> None:
    """Only constant padding crops, since the spec doesn't say whether the other modes may copy what is cropped."""
    shape = s.several(s.between(1, 4), 3, 5)
    mode = s.pick(None, "constant", "edge", "reflect", *["wrap"] * (s.opset >= 19))
    constant = mode in (None, "constant")
    axes = s.maybe(s.axes(len(shape))) if s.takes("axes") else None
    pads = s.several(2 * len(axes or shape), -1 if constant and s.chance(0.3) else 0, 2)
    if len(shape) == 4 and not axes and s.chance():  # some importers pad only the spatial axes of an image
        pads[0:2] = pads[4:6] = 0, 0
    value = s.maybe(s.values([]))  # the other modes must ignore it
    s.node(s.values(shape), mode=mode, pads=pads, value=value, constant_value=value, axes=axes)


@generator("CenterCropPad")
def center_crop_pad(s: Sketch) -> None:
    shape = s.shape()
    axes = s.maybe(s.axes(len(shape)))
    s.node(s.values(shape), shape=s.several(len(axes or shape), 1, 7), axes=axes)


@generator("Trilu")
def triangle(s: Sketch) -> None:
    s.node(s.values(s.shape(2)), k=s.maybe(s.between(-3, 3)))


@generator("EyeLike")
def eye(s: Sketch) -> None:
    s.node(s.plain(s.shape(2, 2)), k=s.maybe(s.between(-3, 3)))


@generator("ConstantOfShape")
def constant_of_shape(s: Sketch) -> None:
    s.node(s.array(s.shape()), value=s.maybe(numpy_helper.from_array(s.values([1], s.pick(*TYPES)))))


@generator("Range")
def steps(s: Sketch) -> None:
    """Every value is exact in its type, so that no rounding decides the length."""
    unit = 0.25 if s.dtype.kind == "f" else 1
    start, delta = s.between(-9, 9), s.pick(1, 2, 3, -1, -3)
    s.node(*(s.array(unit * x) for x in (start, start + np.sign(delta) * s.between(1, 12), delta)))
