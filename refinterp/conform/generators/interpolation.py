"""Operators that sample between elements."""

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Constant, Sketch

_TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")
_NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@generator("Resize Upsample", only_floats=True)
def resize(s: Sketch) -> None:
    """Scales give whole lengths, since the spec has two readings of the others."""
    sides = [s.pick(4, 2, 6) for _ in range(s.pick(2, 2, 2, 1, 3))]
    factors = [s.pick(2, 1, 1.5, 3, *[0.5] * (s.opset >= 11)) for _ in sides]
    shape = [*s.several(2, 1, 2), *sides]
    x, scales = s.terms(shape), np.array([1, 1, *factors], np.float32)
    if s.opset < 11:
        s.node(x, scales=scales, mode=s.maybe("nearest", "linear", "linear"))
        return
    mode = s.pick(None, "nearest", "linear", "linear", "cubic")
    smooth = mode in ("linear", "cubic")
    transformation = s.pick(None, *_TRANSFORMATIONS, *["half_pixel_symmetric"] * (s.opset >= 19))
    crops = transformation == "tf_crop_and_resize"
    axes = s.maybe([s.index(axis, len(shape)) for axis in range(2, len(shape))]) if s.takes("axes") else None
    part = slice(2 if axes else 0, None)
    sizes = [*shape[:2], *s.several(len(sides), 2, 9)][part] if crops or s.chance() else None
    corners = [[0, 0, *(s.pick(0, 0.25, -0.25) for _ in sides)], [1, 1, *(s.pick(1, 0.75, 1.25) for _ in sides)]]
    absent = Constant(np.zeros(0, np.float32)) if s.opset < 13 else None
    s.node(
        x,
        Constant(np.array(corners, np.float32)[:, part].ravel()) if crops else absent,
        absent if sizes else Constant(scales[part]),
        sizes=sizes,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=None if smooth else s.maybe(*_NEAREST_MODES),
        cubic_coeff_a=s.maybe(-0.5) if mode == "cubic" else None,
        exclude_outside=s.maybe(1) if mode == "cubic" else None,
        antialias=s.maybe(1) if smooth else None,
        extrapolation_value=s.maybe(7.0) if crops else None,
        keep_aspect_ratio_policy=s.maybe("not_larger", "not_smaller") if axes and sizes and not crops else None,
    )


@generator("GridSample", only_floats=True)
def grid_sample(s: Sketch) -> None:
    rank = s.pick(2, 2, 3) if s.opset >= 20 else 2
    modes = ("nearest", "linear", "cubic") if s.opset >= 20 else ("nearest", "bilinear", "bicubic")
    batch = s.between(1, 2)
    x, grid = s.terms([batch, 2, *s.several(rank, 2, 5)]), s.plain([batch, *s.several(rank, 2, 3), rank])
    s.node(x, grid, mode=s.maybe(*modes), padding_mode=s.maybe("zeros", "border", "reflection"))


@generator("AffineGrid")
def affine_grid(s: Sketch) -> None:
    rank, batch = s.between(2, 3), s.between(1, 2)
    s.node(s.plain([batch, rank, rank + 1]), size=[batch, 1, *s.several(rank, 2, 5)])


@generator("RoiAlign")
def roi_align(s: Sketch) -> None:
    """The text and ONNX's own test differ on the mode `max`."""
    corners = s.numbers.uniform(0, 3, (3, 2))
    s.node(
        s.terms([2, 2, 8, 9]),
        s.array(np.hstack([corners, corners + s.numbers.uniform(1.5, 4, (3, 2))])),
        s.numbers.integers(0, 2, 3),
        output_height=s.maybe(2, 3),
        output_width=s.maybe(2, 3),
        sampling_ratio=s.maybe(1, 2),
        spatial_scale=s.maybe(0.75),
        coordinate_transformation_mode=s.maybe("half_pixel", "output_half_pixel"),
    )
