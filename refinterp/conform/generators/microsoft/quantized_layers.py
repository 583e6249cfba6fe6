"""The QLinear family, the quantisers, and products of 8-bit operands."""

import numpy as np

from refinterp.conform.generators.quantization import codes, scale, zero_point
from refinterp.conform.generators.reductions import matmul_shapes
from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Constant, Operand, Shape, Sketch
from refinterp.conform.generators.windows import convolution_shapes, spatial_rank, window

_BYTES = (np.uint8, np.int8)


def _parameters(s: Sketch, *, optional_zero: bool = False, factor: float = 1) -> list[Operand]:
    zero = None if optional_zero and s.chance(0.1) else zero_point(s, s.dtype)
    return [np.asarray(scale(s) * np.float32(factor)), zero]


def _operand(s: Sketch, shape: Shape, *, optional_zero: bool = False) -> list[Operand]:
    return [codes(s, s.dtype, shape), *_parameters(s, optional_zero=optional_zero)]


def _image(s: Sketch, sides: Shape, channels_last: int | None) -> list[int]:
    batch, channels = s.between(1, 2), s.pick(1, 3, 20)
    return [batch, *sides, channels] if channels_last else [batch, channels, *sides]


def _weight_type(s: Sketch) -> type:
    """Signed activations come only with signed weights."""
    return s.pick(*_BYTES) if s.dtype == np.uint8 else np.int8


@generator("com.microsoft.QLinearAdd com.microsoft.QLinearMul", types=_BYTES)
def binary(s: Sketch) -> None:
    shape = [*s.shape(0, 2), s.pick(3, 40)]
    a, b = (_operand(s, own, optional_zero=True) for own in s.random.sample([shape, s.broadcastable(shape)], 2))
    s.node(*a, *b, *_parameters(s, optional_zero=True, factor=2 if s.operator.endswith("Add") else 16))


@generator("com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid", types=_BYTES)
def activation(s: Sketch) -> None:
    result = _parameters(s, optional_zero=True, factor=1 if s.takes("alpha") else 1 / 32)
    s.node(*_operand(s, s.shape(2), optional_zero=True), *result)


@generator("com.microsoft.QLinearSoftmax", types=_BYTES)
def softmax(s: Sketch) -> None:
    """The quantiser gives every Softmax the scale 1/256, and the lowest code as its zero point."""
    shape = s.several(s.between(1, 3), 2, 6)
    result = np.asarray(1 / s.pick(256, 256, 200.5), np.float32), np.asarray(np.iinfo(s.dtype).min, s.dtype)
    s.node(*_operand(s, shape), *result, axis=s.maybe(s.axis(len(shape))), opset=s.pick(11, 13))


@generator("com.microsoft.QLinearAveragePool com.microsoft.NhwcMaxPool", types=_BYTES)
def pool(s: Sketch) -> None:
    sides, attributes = window(s, spatial_rank(s))
    if attributes["auto_pad"] not in (None, "NOTSET"):
        attributes["ceil_mode"] = None
    if s.takes("channels_last"):
        last = s.maybe(0, 1, 1)
        s.node(*_operand(s, _image(s, sides, last)), *_parameters(s), channels_last=last, **attributes)
    else:
        s.node(codes(s, s.dtype, _image(s, sides, 1)), **attributes)


@generator("com.microsoft.QLinearGlobalAveragePool", types=_BYTES)
def global_pool(s: Sketch) -> None:
    last = s.maybe(0, 1, 1)
    s.node(*_operand(s, _image(s, s.several(spatial_rank(s), 1, 6), last)), *_parameters(s), channels_last=last)


@generator("com.microsoft.QLinearConcat", types=_BYTES)
def concat(s: Sketch) -> None:
    shape, inputs = s.shape(2), list[Operand]()
    axis = s.axis(len(shape))
    for _ in range(s.between(1, 3)):
        shape[axis] = s.between(1, 4)
        inputs += _operand(s, shape)
    s.node(*_parameters(s), *inputs, axis=axis)


@generator("com.microsoft.QLinearWhere", types=_BYTES)
def where(s: Sketch) -> None:
    shape = s.shape(2)
    condition, x, y = s.random.sample([shape, s.broadcastable(shape), s.broadcastable(shape)], 3)
    s.node(s.plain(condition, bool), *_operand(s, x), *_operand(s, y), *_parameters(s))


@generator("com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear", types=(*_BYTES, np.int16))
def quantize(s: Sketch) -> None:
    shape = s.several(s.between(2, 4), 2, 5)
    axis = s.maybe(s.axis(len(shape)))
    granularity = [] if axis is None else [shape[axis]]
    x = codes(s, s.dtype, shape) if s.takes("x_scale") else s.terms(shape, np.float32)
    s.node(x, scale(s, granularity), zero_point(s, s.dtype, granularity) if s.chance(0.8) else None, axis=axis)


@generator("com.microsoft.QLinearConv", types=_BYTES)
def convolution(s: Sketch) -> None:
    (batch, channels, *sides), filters, attributes = convolution_shapes(s)
    last, dtype = s.maybe(0, 1, 1), _weight_type(s)
    x = _operand(s, [batch, *sides, channels] if last else [batch, channels, *sides])
    w = codes(s, dtype, filters), scale(s, s.pick([], filters[:1])), zero_point(s, dtype)
    s.node(
        *x,
        *w,
        *_parameters(s, factor=32),
        s.maybe(500 * s.plain(filters[:1], np.int32)),
        channels_last=last,
        **attributes,
    )


@generator("com.microsoft.QGemm", types=_BYTES)
def gemm(s: Sketch) -> None:
    rows, columns, depth = s.between(1, 5), s.between(1, 5), s.pick(3, 1, 8, 70)
    trans_a, trans_b, dtype, granularity = s.maybe(0, 1), s.maybe(0, 1, 1), _weight_type(s), s.pick([], [columns])
    a, b = [depth, rows] if trans_a else [rows, depth], [columns, depth] if trans_b else [depth, columns]
    weight = codes(s, dtype, b), scale(s, granularity), zero_point(s, dtype, granularity)
    c = s.maybe(500 * s.plain(s.broadcastable([rows, columns]), np.int32))
    s.node(*_operand(s, a), *weight, c, *s.pick([], _parameters(s, factor=32)), transA=trans_a, transB=trans_b)


@generator("com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat", types=_BYTES)
def matmul_to_float(s: Sketch) -> None:
    first, second = matmul_shapes(s)
    dtype, granularity = _weight_type(s), s.pick([], second[-1:])
    b, b_scale = codes(s, dtype, second[-2:] if granularity else second), scale(s, granularity)
    b_zero, bias = s.maybe(zero_point(s, dtype, granularity)), s.maybe(s.plain(second[-1:], np.float32))
    if s.takes("a_scale"):
        s.node(codes(s, s.dtype, first), b, scale(s), b_scale, s.maybe(zero_point(s, s.dtype)), b_zero, bias)
    else:
        s.node(s.terms(first, np.float32), b, b_scale, b_zero, bias)


@generator("com.microsoft.MatMulInteger16", types=(np.int16,))
def matmul_integer16(s: Sketch) -> None:
    s.node(*(s.array(s.numbers.integers(-4000, 4000, shape)) for shape in matmul_shapes(s)))


@generator("com.microsoft.DynamicQuantizeLSTM", types=_BYTES)
def lstm(s: Sketch) -> None:
    """Signed weights must be symmetric. Short sequences keep the state's rounding small beside a fault."""
    direction, steps, batch = s.maybe("forward", "reverse", "bidirectional"), s.between(1, 3), s.between(1, 3)
    ways, inputs, hidden = 1 + (direction == "bidirectional"), s.between(2, 5), s.between(4, 8)
    granularity = s.pick([ways], [ways, 4 * hidden])
    w, r = (Constant(codes(s, s.dtype, [ways, rows, 4 * hidden])) for rows in (inputs, hidden))
    zero = np.full(granularity, 128 * (s.dtype == np.uint8), s.dtype)
    w_scale, r_scale = (np.asarray(s.numbers.uniform(0.002, 0.01, granularity), np.float32) for _ in range(2))

    def optional(*shape: int) -> Operand:
        return s.maybe(s.plain(shape, np.float32))

    lengths = s.maybe(s.numbers.integers(1, steps + 1, batch, np.int32))
    later = (
        optional(ways, 8 * hidden),
        lengths,
        *(optional(ways, batch, hidden) for _ in "hc"),
        optional(ways, 3 * hidden),
    )
    x = s.plain([steps, batch, inputs], np.float32)
    s.node(x, w, r, *later, w_scale, zero, r_scale, zero, outputs=3, direction=direction, hidden_size=hidden)
