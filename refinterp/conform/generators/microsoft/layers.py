"""Fused normalisations, embeddings, convolutions and matrix products."""

from typing import Any

import numpy as np

from refinterp.conform.generators.quantization import codes, scale, zero_point
from refinterp.conform.generators.reductions import matmul_shapes
from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Operand, Sketch
from refinterp.conform.generators.windows import convolution_shapes
from refinterp.model.values import Tensor
from refinterp.oracle.ops.windows import sliding_window

_FLOATS = (np.float32, np.float16)
_OF_CONV = {
    "Relu": None,
    "Tanh": None,
    "Sigmoid": None,
    "LeakyRelu": [0.1],
    "Clip": [-0.5, 6.0],
    "HardSigmoid": [0.3, 0.4],
}
_OF_GEMM = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


@generator("SimplifiedLayerNormalization", types=_FLOATS)
def simplified_layer_normalization(s: Sketch) -> None:
    shape = [*s.shape(0, 3), s.pick(4, 7, 32)]
    axis = s.maybe(s.between(-len(shape), len(shape) - 1))
    s.node(s.terms(shape), s.plain(shape[-1 if axis is None else axis :]), axis=axis, outputs=s.pick(1, 1, 2))


@generator("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization", types=_FLOATS)
def skip_layer_normalization(s: Sketch) -> None:
    shape = [*s.shape(1, 2), s.pick(4, 7, 32)]
    skip = s.pick(shape, shape, [1, *shape[1:]], shape[1:]) if len(shape) == 3 else shape
    gamma, *optional = (s.plain(shape[-1:]) for _ in range(2 + s.takes("beta")))
    s.node(s.terms(shape), s.plain(skip), gamma, *map(s.maybe, optional), outputs=s.pick(1, 4))


def _tokens(s: Sketch) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Up to five of nine words in each row, their segments, and a mask that has its ones in front."""
    batch, length = s.between(1, 3), s.between(1, 5)
    words, kinds = (s.numbers.integers(0, count, (batch, length), np.int32) for count in (9, 2))
    mask = np.arange(length) < s.numbers.integers(1, length + 1, (batch, 1))
    return words, s.maybe(kinds), s.maybe(mask.astype(np.int32))


@generator("com.microsoft.EmbedLayerNormalization", types=_FLOATS)
def embed_layer_normalization(s: Sketch) -> None:
    (words, kinds, mask), width = _tokens(s), s.pick(4, 7, 32)
    places = s.maybe(s.numbers.integers(0, 6, (s.pick(len(words), 1), words.shape[1]), np.int32))
    tables = s.terms([9, width]), s.plain([6, width]), None if kinds is None else s.plain([2, width])
    s.node(words, kinds, *tables, s.plain([width]), s.plain([width]), mask, places, outputs=s.pick(2, 3))


@generator("com.microsoft.QEmbedLayerNormalization", types=(np.uint8, np.int8))
def quantized_embed_layer_normalization(s: Sketch) -> None:
    (words, kinds, mask), width = _tokens(s), s.pick(4, 7, 32)
    shapes = [9, width], [6, width], None if kinds is None else [2, width], [width], [width]
    operands = [(codes(s, s.dtype, x), scale(s), zero_point(s, s.dtype)) if x else (None,) * 3 for x in shapes]
    tables, scales, zeros = zip(*operands, strict=True)
    s.node(words, kinds, *tables, mask, *scales, *zeros, outputs=2)


@generator("com.microsoft.GroupNorm com.microsoft.SkipGroupNorm", types=_FLOATS)
def group_norm(s: Sketch) -> None:
    groups, batch, sides, last = s.between(1, 3), s.between(1, 2), s.several(2, 3, 5), s.maybe(0, 1)
    channels = groups * s.pick(2, 4)
    shape = [batch, channels, *sides] if last == 0 else [batch, *sides, channels]
    inputs: list[Operand] = [s.plain(shape), s.plain([channels]), s.plain([channels])]
    if s.takes("skip"):
        inputs += [s.plain(s.pick(shape, [batch, 1, 1, channels], [batch, channels])), s.maybe(s.plain([channels]))]
    outputs = s.between(1, 1 + s.takes("skip"))
    s.node(*inputs, outputs=outputs, activation=s.pick(0, 1), groups=groups, channels_last=last)


@generator("com.microsoft.FusedConv", types=_FLOATS)
def fused_convolution(s: Sketch) -> None:
    first, second, attributes = convolution_shapes(s)
    x, w, activation = s.plain(first), s.plain(second), s.pick(None, *_OF_CONV)
    geometry = {name: attributes[name] for name in ("auto_pad", "pads", "strides", "dilations") if attributes[name]}
    shape = [first[0], second[0], *sliding_window(first[2:], second[2:], **geometry).output]
    attributes |= {"activation": activation, "activation_params": _OF_CONV.get(activation or "")}
    s.node(x, w, s.maybe(s.plain(second[:1])), s.maybe(s.plain(shape)), **attributes)


@generator("com.microsoft.FusedGemm", types=_FLOATS)
def fused_gemm(s: Sketch) -> None:
    rows, columns, depth = s.between(2, 5), s.between(2, 5), s.pick(3, 1, 8, 70)
    trans_a, trans_b, activation = s.maybe(0, 1, 1), s.maybe(0, 1, 1), s.pick(*_OF_GEMM)
    a, b = (
        s.plain([depth, rows] if trans_a else [rows, depth]),
        s.plain([columns, depth] if trans_b else [depth, columns]),
    )
    parameters: dict[str, Any] = {f"activation_{name}": s.pick(0.25, 0.7, 1.5) for name in _OF_GEMM[activation]}
    c = s.maybe(s.plain(s.broadcastable([rows, columns])))
    s.node(a, s.array(b / np.sqrt(depth)), c, transA=trans_a, transB=trans_b, activation=activation, **parameters)


@generator("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul", types=_FLOATS)
def fused_matmul(s: Sketch) -> None:
    shapes, flags = matmul_shapes(s), dict[str, Any]()
    has_batches = s.takes("transBatchA") and len(shapes[0]) == len(shapes[1]) > 2
    for side, shape in zip("AB", shapes, strict=True):
        flags |= {f"trans{side}": s.maybe(0, 1, 1), f"transBatch{side}": s.maybe(1) if has_batches else None}
        if flags[f"trans{side}"]:
            shape[-2:] = shape[-1], shape[-2]
        if flags[f"transBatch{side}"]:
            shape.insert(0, shape.pop(-2))
    s.node(s.terms(shapes[0]), s.plain(shapes[1]), **flags)
