"""Functions of one element, arithmetic, comparisons and Cast."""

from collections.abc import Callable

import numpy as np

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import TYPES, Sketch, allowed_types
from refinterp.model.dtypes import integer_range, to_onnx
from refinterp.model.values import Tensor

_DOMAINS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(["Acos", "Asin", "Atanh"], lambda x: 0.99 * np.sin(x)),
    **dict.fromkeys(["Log", "Log1p", "Sqrt"], lambda x: abs(x) + 0.01),
    **dict.fromkeys(["Cosh", "Exp", "Expm1", "Sinh"], lambda x: np.fmod(x, 10)),
    "Acosh": lambda x: abs(x) + 1,
    "Reciprocal": lambda x: np.where(x == 0, 1, x),
}


@generator("Abs BitwiseNot Ceil Floor Identity Neg Not Relu Round Sign")
def exact_function(s: Sketch) -> None:
    s.node(s.values(s.shape(0)))


@generator(" ".join(_DOMAINS), only_floats=True)
@generator("Asinh Atan Cos Erf Sin Tan Tanh Sigmoid Softplus Softsign HardSigmoid HardSwish", only_floats=True)
@generator("Celu Elu Gelu LeakyRelu Mish Selu Shrink Swish ThresholdedRelu", only_floats=True)
def function(s: Sketch) -> None:
    """A tensor that lies wholly in an activation's negative tail could not be told from zeros."""
    x = s.terms(s.shape())
    s.node(s.array(_DOMAINS.get(s.operator, np.asarray)(-x if x.max() < -4 else x)))


@generator("IsInf IsNaN")
def classification(s: Sketch) -> None:
    s.node(s.array(s.numbers.choice([0, -1.5, np.inf, -np.inf, np.nan], s.shape())))


@generator("Dropout")
def dropout(s: Sketch) -> None:
    s.node(s.values(s.shape()), ratio=s.maybe(np.array(0.25, np.float32)))


@generator("Clip")
def clip(s: Sketch) -> None:
    x = s.values(s.shape())
    low, high = map(s.array, np.sort(s.numbers.choice(x.ravel(), 2)))
    s.node(x, min=s.pick(low, low, None), max=s.pick(high, high, None))


def _shapes(s: Sketch, count: int = 2) -> list[list[int]]:
    """Any of them may be the one that broadcasts."""
    shape = s.shape()
    return s.random.sample([shape, *(s.broadcastable(shape) for _ in range(count - 1))], count)


@generator("Add And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def binary(s: Sketch) -> None:
    s.node(*map(s.values, _shapes(s)))


@generator("Sub")
def subtraction(s: Sketch) -> None:
    a, b = map(s.values, _shapes(s))
    s.node(s.array(a + b.max()) if s.dtype.kind == "u" else a, b)


@generator("Mul")
def product(s: Sketch) -> None:
    s.node(*map(s.terms, _shapes(s)))


@generator("Div Mod")
def division(s: Sketch) -> None:
    first, second = _shapes(s)
    divisor = s.terms(second)
    fmod = 1 if s.dtype.kind == "f" else s.maybe(0, 1)
    s.node(s.values(first), s.array(np.where(abs(divisor) < 0.01, 3, divisor)), fmod=fmod)


@generator("Pow")
def power(s: Sketch) -> None:
    """A negative base needs a whole exponent, and an integer base one that is not negative."""
    first, second = _shapes(s)
    dtype = s.pick(*allowed_types("Pow", s.opset, 1)) if s.opset >= 12 and s.chance(0.3) else s.dtype
    if s.dtype.kind == np.dtype(dtype).kind == "f" and s.chance():
        s.node(s.array(abs(s.plain(first)) + 0.5), s.plain(second, dtype))
    else:
        s.node(s.plain(first), np.asarray(s.numbers.integers(0, 4, second)).astype(dtype))


@generator("Equal Greater GreaterOrEqual Less LessOrEqual")
def comparison(s: Sketch) -> None:
    """Neighbouring values, which tie often, and which a narrower type can't tell apart."""
    centre = s.values([])
    s.node(*(s.array(centre + s.plain(shape, np.bool_)) for shape in _shapes(s)))


@generator("BitShift")
def shift(s: Sketch) -> None:
    first, second = _shapes(s)
    s.node(abs(s.plain(first)), s.array(s.numbers.integers(0, 4, second)), direction=s.pick("LEFT", "RIGHT"))


@generator("Max Mean Min Sum")
def variadic(s: Sketch) -> None:
    count = s.between(1, 4)
    s.node(*map(s.values, _shapes(s, count) if s.opset >= 8 else [s.shape()] * count))


@generator("PRelu")
def prelu(s: Sketch) -> None:
    shape = s.shape()
    s.node(s.terms(shape), s.plain(s.broadcastable(shape)))


@generator("Where")
def where(s: Sketch) -> None:
    condition, *branches = _shapes(s, 3)
    dtype = s.pick(np.float32, s.pick(*TYPES))
    s.node(s.plain(condition), *(s.values(shape, dtype) for shape in branches))


def castable(s: Sketch, *types: type) -> Tensor:
    """Values that every one of these types can hold, give or take a fraction or the last digits."""
    x = s.values(s.shape())
    dtypes = [*map(np.dtype, types), s.dtype]
    ranges = [integer_range(dtype) for dtype in dtypes if dtype.kind in "iu"]
    lows, highs = zip(*ranges, (-60000, 60000) if np.float16 in dtypes else (-(2**62), 2**62), strict=True)
    return x if s.dtype.kind == "b" else s.array(np.clip(x, max(lows), min(highs)))


@generator("Cast CastLike")
def cast(s: Sketch) -> None:
    to = s.pick(*TYPES)
    s.node(castable(s, to), to=to_onnx(np.dtype(to)), target_type=np.zeros(1, to))
