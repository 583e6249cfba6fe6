"""Elementwise arithmetic and reductions that invite simplification, rightly or not."""

import numpy as np
from onnx import numpy_helper

from refinterp.conform.graphs.motifs.registry import motif
from refinterp.conform.graphs.seedling import Seedling

_ACTIVATIONS = "Relu Relu Relu Sigmoid Tanh LeakyRelu HardSigmoid Elu Softplus HardSwish Selu Gelu Clip Clip PRelu"
_FUNCTIONS = "Abs Neg Exp Erf Sin Cos Sqrt Log Reciprocal Floor Ceil Round Sign Softsign Identity Dropout"
_PAIRS = (
    "Neg+Neg Abs+Abs Neg+Abs Abs+Neg Relu+Relu Neg+Relu+Neg Abs+Relu Exp+Log Reciprocal+Reciprocal Abs+Sqrt+Reciprocal "
    "Abs+Log+Exp Sigmoid+Log Floor+Ceil Identity+Identity Relu+Sqrt Exp+Sqrt Exp+Reciprocal LeakyRelu+LeakyRelu"
)
_REDUCTIONS = "ReduceSum ReduceSum ReduceMean ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"


@motif(3)
def activation(g: Seedling, x: str) -> str:
    operator = g.pick(*_ACTIVATIONS.split())
    if operator == "PRelu":
        return g.add(operator, x, g.factor(g.pick(g.along(x, 1), g.broadcastable(g.dims(x)))))
    return clip(g, x) if operator == "Clip" else g.add(operator, x)


def clip(g: Seedling, x: str) -> str:
    low, high = g.pick((0, 6), (0, 1), (-1, 1), (0.5, 2), (-2, -0.25), (0, None), (None, 1), (-0.5, None), (None, 0))
    return g.add("Clip", x, min=None if low is None else g.array(low), max=None if high is None else g.array(high))


@motif(1.5)
def function(g: Seedling, x: str) -> str:
    return g.add(g.pick(*_FUNCTIONS.split()), x)


@motif()
def functions_that_cancel(g: Seedling, x: str) -> str:
    for operator in g.pick(*_PAIRS.split()).split("+"):
        x = g.add(operator, x)
    return x


@motif(2)
def with_constant(g: Seedling, x: str) -> str:
    operator, constant = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div"), g.factor(g.fitting(x))
    return g.add(operator, constant, x) if operator == "Sub" and g.chance() else g.binary(operator, x, constant)


@motif(2)
def constants_in_a_row(g: Seedling, x: str) -> str:
    for _ in range(g.between(2, 3)):
        x = with_constant(g, x)
    return x


@motif(2)
def neutral_constant(g: Seedling, x: str) -> str:
    """It can't be dropped if it stands on the wrong side, or if it broadcasts `x`."""
    operator, value = g.pick(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1), ("Mul", -1), ("Mul", 0))
    constant = g.array(np.full(g.fitting(x), value)) if g.chance(0.7) else g.literal(value, x)
    y = g.add(operator, constant, x) if operator != "Pow" and g.chance(0.35) else g.add(operator, x, constant)
    return y if g.known[y].any() else g.binary("Add", y, g.other(x))


@motif()
def computed_constant(g: Seedling, x: str) -> str:
    """An operand that has to be folded first."""
    shape = g.fitting(x) or [1]
    match g.between(0, 4):
        case 0:
            constant = g.add("Transpose", g.factor(shape[::-1]))
        case 1:
            constant = g.add("Expand", g.factor(g.broadcastable(shape)), shape=shape)
        case 2:
            constant = g.add(g.pick("Neg", "Abs", "Reciprocal", "Exp"), g.factor(shape))
        case 3:
            value = numpy_helper.from_array(g.array([g.pick(0, 1, 1, -2.5)]))
            constant = g.add("ConstantOfShape", g.add("Shape", x) if g.chance() else np.array(shape), value=value)
        case _:
            constant = g.add(g.pick("Sub", "Mul", "Div"), g.factor(shape), g.factor(g.broadcastable(shape)))
    return g.binary(g.pick("Add", "Mul", "Sub"), x, constant)


@motif(3)
def join(g: Seedling, x: str) -> str:
    """With another tensor of the graph that broadcasts with it, as in a skip connection or a gate."""
    dims = g.dims(x)[::-1]
    others = [
        y
        for y in g.activations()
        if y != x and all(a == b or 1 in (a, b) for a, b in zip(g.dims(y)[::-1], dims, strict=False))
    ]
    loose = [y for y in g.loose_ends() if y in others]
    y = g.pick(*(loose or others)) if others and g.chance(0.85) else g.feed(g.plain(g.fitting(x)))
    operator = g.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum", "Mean")
    if operator in ("Sum", "Mean", "Max", "Min") and g.chance(0.4):
        return g.add(operator, *g.random.sample([x, y, g.pick(x, g.other(x), g.weight(g.fitting(x)))], 3))
    return g.binary(operator, x, y)


@motif()
def with_itself(g: Seedling, x: str) -> str:
    y = g.add(g.pick("Add", "Mul", "Mul", "Sub", "Div", "Max", "Sum"), x, x)
    return g.binary(g.pick("Add", "Sub"), y, g.pick(x, g.other(x))) if g.chance(0.7) else y


@motif()
def done_and_undone(g: Seedling, x: str) -> str:
    first, second = g.pick(("Add", "Sub"), ("Sub", "Add"), ("Mul", "Div"), ("Div", "Mul"))
    y = g.given(g.factor(g.fitting(x)))
    return g.binary(second, g.binary(first, x, y), g.again(y))


@motif()
def common_factor(g: Seedling, x: str) -> str:
    inner, y = g.pick("Mul", "Div"), g.tensor(g.factor(g.fitting(x)))
    return g.binary(g.pick("Add", "Sub", "Max"), g.binary(inner, x, y), g.binary(inner, g.other(x), g.again(y)))


@motif()
def times_reciprocal(g: Seedling, x: str) -> str:
    y = g.feed(g.factor(g.fitting(x))) if g.chance() else g.add("Exp", g.other(x))
    inverse = g.add("Div", g.literal(1, y), y) if g.chance(0.7) else g.add("Reciprocal", y)
    return g.binary("Mul", inverse, x)


@motif(1.5)
def powers(g: Seedling, x: str) -> str:
    """The root of a square is no identity, and a factor can't be moved through a power."""
    if g.chance(0.4):
        x = g.by(g.pick("Mul", "Add", "Sub"), x, g.pick(2, -0.5, 1.5))
    x = g.by("Pow", x, g.pick(2, 2, 2, 3, 4, -1, -2, 0.5))
    match g.between(0, 3):
        case 0:
            return g.add("Sqrt", x)
        case 1:
            return g.by("Pow", x, g.pick(0.5, 0.5, -0.5, 2, 1.5))
        case 2:
            return g.binary("Div", g.other(x), x)
    return g.by(g.pick("Mul", "Add"), x, g.pick(2, -0.5))


@motif(2)
def bounds(g: Seedling, x: str) -> str:
    """Two or three, in any order. Their ranges need not overlap."""
    for _ in range(g.pick(2, 2, 3)):
        match g.pick("Relu", "Clip", "Clip", "Max", "Min"):
            case "Clip":
                x = clip(g, x)
            case "Relu":
                x = g.add("Relu", x)
            case operator:
                x = g.by(operator, x, g.pick(0, -1, -0.5, 0.5) + (operator == "Min"))
    return x if g.chance(0.7) else g.binary("Add", x, g.other(x))


@motif(1.5)
def twins(g: Seedling, x: str) -> str:
    """Two nodes on one tensor. They may be merged only if their attributes and constants agree too."""
    grow, state = g.pick(activation, with_constant, reduction, softmax), g.random.getstate()
    first = grow(g, x)
    if g.chance(0.4):
        later = g.random.getstate()
        g.random.setstate(state)
        second = grow(g, x)
        g.random.setstate(later)
    else:
        second = grow(g, x)
    return g.binary(g.pick("Add", "Mul"), first, second)


@motif(1.5)
def softmax(g: Seedling, x: str) -> str:
    y = g.add(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.pick(-1, g.axis(g.rank(x))))
    return g.add("Log", y) if g.chance(0.15) else y


@motif(2)
def reduction(g: Seedling, x: str) -> str:
    rank = g.rank(x)
    axes = g.pick([g.axis(rank)], [g.axis(rank)], g.axes(rank), list(range(rank))[-2:]) if g.chance(0.95) else None
    return g.reduce(g.pick(*_REDUCTIONS.split()), x, axes, g.pick(0, 1))


@motif(1.5, ranks=(2, 3, 4, 4, 5))
def two_reductions(g: Seedling, x: str) -> str:
    operator = g.pick(*_REDUCTIONS.split(), "ReduceProd", "ReduceLogSumExp")
    y = g.reduce(operator, x, [g.axis(g.rank(x))], g.pick(0, 1))
    return g.reduce(g.pick(*_REDUCTIONS.split()) if g.slipped() else operator, y, [g.axis(g.rank(y))], g.pick(0, 1))


@motif(ranks=(2, 3, 4))
def reduced_and_broadcast(g: Seedling, x: str) -> str:
    """A negative factor or a constant along the axis can't be moved through the reduction."""
    y = reduction(g, g.pick(with_constant, function)(g, x) if g.chance(0.6) else x)
    return g.binary(g.pick("Sub", "Mul", "Add"), x, y)


@motif(0.5)
def running_sum(g: Seedling, x: str) -> str:
    return g.add("CumSum", x, axis=g.axis(g.rank(x)))
