"""Convolutions and pools."""

from typing import Any

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Sketch


def window(s: Sketch, rank: int) -> tuple[list[int], dict[str, Any]]:
    """The spatial shape of an input, and the attributes of a window that fits in it.

    Pads are shorter than the kernel, so that every window holds an element. Under SAME no stride is longer than the
    kernel, where the formula would give a negative pad.
    """
    kernel = s.several(rank, 1, 3) if s.chance() else [s.between(2, 3)] * rank
    auto_pad = s.pick("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET") if s.chance(0.45) else None
    pads = [s.between(0, side - 1) for side in kernel * 2]
    same = auto_pad in ("SAME_UPPER", "SAME_LOWER")
    return s.several(rank, 5, 6 if rank == 3 else 8), {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "pads": s.pick(None, pads, pads[:rank] * 2, pads[:rank] * 2) if auto_pad in (None, "NOTSET") else None,
        "strides": [s.between(1, side if same else 3) for side in kernel] if s.chance(0.7) else None,
        "dilations": s.several(rank, 1, 2) if s.chance(0.45) else None,
    }


def spatial_rank(s: Sketch) -> int:
    return s.pick(2, 2, 2, 1, 3)


def convolution_shapes(s: Sketch) -> tuple[list[int], list[int], dict[str, Any]]:
    """The shapes of the input and the weight, and the attributes."""
    sides, attributes = window(s, spatial_rank(s))
    group = s.maybe(1, 2, 3)
    per_group, filters = s.between(1, 3), s.between(1, 3) * (group or 1)
    weight = [filters, per_group, *attributes["kernel_shape"]]
    if s.chance(0.2):
        del attributes["kernel_shape"]
    return [s.between(1, 2), per_group * (group or 1), *sides], weight, attributes | {"group": group}


@generator("Conv")
def convolution(s: Sketch) -> None:
    x, w, attributes = convolution_shapes(s)
    s.node(s.terms(x), s.plain(w), s.maybe(s.plain(w[:1])), **attributes)


@generator("ConvTranspose")
def transposed_convolution(s: Sketch) -> None:
    """The text of opset 1 contradicts itself on where automatic padding goes, so that has explicit pads only."""
    x, w, attributes = convolution_shapes(s)
    x[1:], bias = [w[0], *(side - 2 for side in x[2:])], s.plain(x[1:2])
    if attributes["strides"] and s.chance(0.3):  # SAME must fill the gaps that a short kernel leaves
        attributes["strides"] = [3] * len(x[2:])
    strides = attributes["strides"] or [1] * len(x[2:])
    if s.opset < 11:
        attributes["auto_pad"] = None
    if attributes["auto_pad"] in (None, "NOTSET"):
        attributes["output_padding"] = s.maybe([s.between(0, stride - 1) for stride in strides])
    elif attributes["auto_pad"] != "VALID" and s.chance(0.3):
        attributes["output_shape"] = [
            side * stride - s.between(0, 1) for side, stride in zip(x[2:], strides, strict=True)
        ]
    s.node(s.terms(x), s.plain(w), s.maybe(bias), **attributes)


@generator("AveragePool LpPool MaxPool")
def pool(s: Sketch) -> None:
    """With `auto_pad`, the spec's formulas ignore `ceil_mode`, and ONNX's shape inference doesn't."""
    sides, attributes = window(s, spatial_rank(s))
    if attributes["auto_pad"] not in (None, "NOTSET"):
        attributes["ceil_mode"] = None
    outputs = s.pick(1, 1, 1, 2) if s.takes("storage_order") else 1
    s.node(s.terms([*s.several(2, 1, 2), *sides]), outputs=outputs, **attributes)


@generator("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(s: Sketch) -> None:
    s.node(s.terms(s.shape(2, 2) + s.several(spatial_rank(s), 1, 6)))
