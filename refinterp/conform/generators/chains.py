"""Short chains that an optimiser will want to fuse, some of them in variants where it must not."""

import numpy as np

from refinterp.conform.generators.elementwise import castable
from refinterp.conform.generators.layers import statistics
from refinterp.conform.generators.quantization import scale, zero_point
from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import TYPES, Constant, Operand, Sketch
from refinterp.model.dtypes import to_onnx


def _last(s: Sketch) -> str:
    return s.operator.rpartition("+")[2]


def _convolve(s: Sketch, x: Operand, channels: int) -> str:
    """From three channels."""
    bias = s.maybe(s.plain([channels]))
    return s.add("Conv", x, s.plain([channels, 3, 3, 3]), bias, kernel_shape=[3, 3], pads=s.maybe([1] * 4))


def _clip(s: Sketch, x: str) -> str:
    low = s.pick(0, -1, 0.5, None)
    return s.add("Clip", x, min=None if low is None else s.array(low), max=s.pick(s.array(1), s.array(6), None))


def _follow(s: Sketch, operator: str, x: str, shape: list[int]) -> str:
    """The operator applied to `x`, which has this shape, with any other inputs that it needs."""
    if operator == "BatchNormalization":
        return s.add(operator, x, *statistics(s, shape[1]))
    if operator == "Clip":
        return _clip(s, x)
    if operator in ("Add", "Sub", "Mul", "Div"):
        other = s.array(s.numbers.uniform(0.5, 2, s.broadcastable(shape)) * s.pick(1, -1))
        swapped = operator != "Div" and s.pick(False, False, True)
        return s.add(operator, other, x) if swapped else s.add(operator, x, other)
    return s.add(operator, x)


@generator("Pad+AveragePool Pad+Conv Pad+MaxPool", only_floats=True)
def pad_then_window(s: Sketch) -> None:
    """Padding can be folded into the window's own only if that treats it as zeros."""
    top, left, bottom, right = s.several(4, 0, 1)
    value, mode = s.pick(None, None, s.array(0), s.array(1)), s.pick(None, None, "constant", "edge")
    pads = [0, 0, top, left, 0, 0, bottom, right]
    x = s.add("Pad", s.terms([1, 3, 5, 6]), pads=pads, mode=mode, value=value, constant_value=value)
    if _last(s) == "Conv":
        _convolve(s, x, 2)
    else:
        s.add(_last(s), x, kernel_shape=[3, 3], strides=s.maybe([2, 2]), pads=s.maybe([1] * 4), ceil_mode=None)


@generator("Conv+Add Conv+BatchNormalization Conv+Clip Conv+HardSigmoid Conv+LeakyRelu Conv+Mul", only_floats=True)
def convolution_then(s: Sketch) -> None:
    """The result is as wide as it has channels, so that a constant along the wrong axis would fit too."""
    x = s.add("Conv", s.plain([1, 3, 6, 6]), s.plain([4, 3, 3, 3]), s.maybe(s.plain([4])), kernel_shape=[3, 3])
    _follow(s, _last(s), x, [1, 4, 4, 4])


@generator("Conv+BatchNormalization+Add", only_floats=True)
def shared_statistics(s: Sketch) -> None:
    """Two branches whose constants are the same tensors: folding one must leave the other's alone."""
    x, weight = s.tensor(s.plain([1, 3, 4, 4])), s.tensor(s.plain([3, 3, 1, 1]), "W")
    shared = [s.tensor(tensor, "statistic") for tensor in statistics(s, 3)]
    weights: list[Operand] = [weight, s.plain([3, 3, 1, 1])]
    convolved = [s.add("Conv", x, w, kernel_shape=[1, 1]) for w in (weight, s.pick(*weights))]
    s.add("Add", *(s.add("BatchNormalization", y, *shared) for y in convolved))


@generator("MatMul+Add MatMul+BatchNormalization MatMul+Div MatMul+Mul", only_floats=True)
def product_then(s: Sketch) -> None:
    batch = s.shape(0, 1)
    _follow(s, _last(s), s.add("MatMul", s.plain([*batch, 4, 3]), s.plain([3, 4])), [*batch, 4, 4])


@generator("Add+Sub Clip+Clip Div+Mul Relu+Clip", only_floats=True)
def elementwise_pair(s: Sketch) -> None:
    shape = s.shape(2)
    x = s.tensor(3 * s.plain(shape))
    for operator in s.operator.split("+"):
        x = _follow(s, operator, x, shape)


@generator("Transpose+MatMul Transpose+ReduceSum Transpose+Softmax Transpose+Transpose", only_floats=True)
def transpose_then(s: Sketch) -> None:
    """Every side has one length, so that a mistaken axis changes values and no shape."""
    rank = s.between(2, 4)
    first, second = (s.random.sample(range(rank), rank) for _ in range(2))
    x = s.add("Transpose", s.plain([3] * rank), perm=first)
    operands: list[Operand] = [x]
    if _last(s) == "MatMul":
        operands.append(s.plain([3] * s.between(1, rank)))
        operands = s.random.sample(operands, 2)
    s.add(_last(s), *operands, perm=second, axis=s.maybe(s.axis(rank)), axes=s.axes(rank))


@generator("Cast+Cast")
def casts(s: Sketch) -> None:
    """The type in the middle may lose something, so the pair is not always one Cast."""
    types = s.pick(np.int32, np.int64, np.float16, s.pick(*TYPES)), s.pick(s.dtype.type, np.bool_, s.pick(*TYPES))
    x = s.tensor(castable(s, *types))
    for dtype in types:
        x = s.add("Cast", x, to=to_onnx(np.dtype(dtype)))


def _requantize(s: Sketch, x: Operand, dtype: type) -> str:
    parameters = s.tensor(Constant(scale(s)), "scale"), s.tensor(Constant(zero_point(s, dtype)), "zero_point")
    return s.add("DequantizeLinear", s.add("QuantizeLinear", x, *parameters), *parameters)


@generator("QuantizeLinear+DequantizeLinear")
def quantize_pairs(s: Sketch) -> None:
    """Two pairs with different scales, around nothing or around an operator that could run on the codes."""
    dtype, shape = s.pick(np.uint8, np.int8), [1, 2, 3, 4]
    x = _requantize(s, 3 * s.plain(shape, np.float32), dtype)
    if between := s.pick(None, "Relu", "Sigmoid", "Transpose", "Softmax"):
        x = s.add(between, x)
    _requantize(s, x, dtype)


def _normalize(s: Sketch, x: str, axes: list[int], keepdims: int | None) -> str:
    """x / sqrt(mean(x ** 2) + epsilon), scaled."""
    square = s.add("Pow", x, Constant(s.array(s.pick(2, 2, 2, 4))))
    mean = s.add("ReduceMean", square, axes=axes, keepdims=keepdims, noop_with_empty_axes=None)
    root = s.add("Sqrt", s.add("Add", mean, Constant(s.array(s.pick(1e-5, 0.1)))))
    return s.add("Mul", s.add("Div", x, root), s.plain([4]))


@generator("ReduceMean+Sub+Pow+Sqrt+Div Pow+ReduceMean+Sqrt+Div", only_floats=True)
def normalization(s: Sketch) -> None:
    """Layer and RMS normalisation as exporters spell them, and lookalikes over other axes or without `keepdims`."""
    rank = s.between(2, 3)
    x = s.tensor(s.plain([4] * rank))
    axes, keepdims = [s.index(s.pick(rank - 1, rank - 1, 0), rank)], s.pick(None, 1, 0)
    if "Sub" in s.operator:
        centred = s.add("Sub", x, s.add("ReduceMean", x, axes=axes, keepdims=keepdims, noop_with_empty_axes=None))
        s.add("Add", _normalize(s, centred, axes, keepdims), s.plain([4]))
    else:
        _normalize(s, x, axes, keepdims)


@generator("Div+Erf+Add+Mul", only_floats=True)
def gelu(s: Sketch) -> None:
    """Gelu as exporters spell it, and lookalikes with one constant changed."""
    root, one, half = (Constant(s.array(value * s.pick(1, 1, 1, 1.25))) for value in (2**0.5, 1, 0.5))
    x = s.tensor(s.plain(s.shape(2)))
    s.add("Mul", s.add("Mul", x, s.add("Add", s.add("Erf", s.add("Div", x, root)), one)), half)
