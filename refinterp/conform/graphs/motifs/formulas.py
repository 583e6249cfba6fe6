"""Activations and normalisations as exporters spell them out. With a slip, each is a lookalike."""

import math

from refinterp.conform.graphs.motifs.registry import motif
from refinterp.conform.graphs.seedling import Seedling

_LAYERED = (2, 3, 3, 4)


def _half_product(g: Seedling, x: str, gate: str) -> str:
    """0.5 * x * gate, in each of the three orders."""
    x = g.again(x)
    match g.between(0, 2):
        case 0:
            return g.by("Mul", g.binary("Mul", x, gate), 0.5)
        case 1:
            return g.binary("Mul", g.by("Mul", x, 0.5), gate)
    return g.binary("Mul", x, g.by("Mul", gate, 0.5))


def _biased(g: Seedling, x: str) -> str:
    return g.binary("Add", x, g.weight(g.fitting(x) if g.slipped() else g.dims(x)[-1:])) if g.chance(0.4) else x


@motif()
def gelu(g: Seedling, x: str) -> str:
    x = _biased(g, x)
    scaled = g.by("Div", x, math.sqrt(2)) if g.chance(0.7) else g.by("Mul", x, math.sqrt(0.5))
    return _half_product(g, x, g.by("Add", g.add("Erf", scaled), 1))


@motif(0.7)
def gelu_with_tanh(g: Seedling, x: str) -> str:
    x, root = _biased(g, x), math.sqrt(2 / math.pi)
    if g.chance(0.6):
        inner = g.by("Mul", g.binary("Add", g.again(x), g.by("Mul", g.by("Pow", x, 3), 0.044715)), root)
    else:
        bracket = g.by("Add", g.binary("Mul", g.by("Mul", x, 0.044715), g.again(x)), 1)
        inner = g.binary("Mul", g.by("Mul", g.again(x), root), bracket)
    return _half_product(g, x, g.by("Add", g.add("Tanh", inner), 1))


@motif()
def swish(g: Seedling, x: str) -> str:
    inner = g.by("Mul", x, g.pick(1.702, 1, -2)) if g.chance() else x
    if g.chance(0.7):
        return g.binary("Mul", g.again(x), g.add("Sigmoid", inner))
    return g.binary("Div", g.again(x), g.by("Add", g.add("Exp", g.add("Neg", inner)), 1))


@motif()
def hard_swish(g: Seedling, x: str) -> str:
    """Or hard sigmoid, which lacks the product with `x`."""
    if g.chance(0.25):
        alpha, beta = (g.pick(0.2, 0.25), g.pick(0.5, 0.6)) if g.slipped() else (1 / 6, 0.5)
        return g.binary("Mul", g.again(x), g.add("HardSigmoid", x, alpha=alpha, beta=beta))
    y = g.by("Add", x, 3)
    match g.between(0, 2):
        case 0:
            y = g.by("Min", g.add("Relu", y), 6)
        case 1:
            y = g.by("Min", g.by("Max", y, 0), 6)
        case _:
            y = g.add("Clip", y, min=g.array(1 if g.slipped() else 0), max=g.array(4 if g.slipped() else 6))
    product = g.pick("before", "after", "never")
    if product == "before":
        y = g.binary("Mul", g.again(x), y)
    y = g.by("Div", y, 6) if g.chance() else g.by("Mul", y, 1 / 6)
    return g.binary("Mul", g.again(x), y) if product == "after" else y


@motif(0.7)
def mish(g: Seedling, x: str) -> str:
    """Or only its softplus."""
    soft = g.add("Softplus", x) if g.chance(0.4) else g.add("Log", g.by("Add", g.add("Exp", x), 1))
    return g.binary("Mul", g.again(x), g.add("Tanh", soft)) if g.chance(0.7) else soft


@motif()
def leaky_relu(g: Seedling, x: str) -> str:
    """The maximum of x and a * x is one only if a is at most 1."""
    slope = g.pick(0.1, 0.25, -0.5, 2)
    match g.between(0, 3):
        case 0:
            return g.binary("Max", g.again(x), g.by("Mul", x, slope))
        case 1:
            return g.add("Where", g.by("Greater", x, 0), g.again(x), g.by("Mul", x, slope))
        case 2:
            below = g.by("Mul", g.add("Relu", g.add("Neg", g.again(x))), -slope)
        case _:
            below = g.by("Mul", g.by("Min", g.again(x), 0), slope)
    return g.binary("Add", g.add("Relu", x), below)


def _statistic(g: Seedling, operator: str, x: str, axes: list[int]) -> str:
    """A slip takes it along another axis, or drops the axis, so that it broadcasts along another."""
    return g.reduce(operator, x, [g.axis(g.rank(x))] if g.slipped() else axes, int(not g.slipped()))


def _axes(g: Seedling, x: str) -> list[int]:
    rank = g.rank(x)
    return g.pick([-1], [-1], [rank - 1], [1], [-2, -1], [g.axis(rank)], g.axes(rank))


def _square(g: Seedling, x: str) -> str:
    return g.by("Pow", x, 2) if g.chance(0.75) else g.add("Mul", x, g.again(x))


def _over_root(g: Seedling, x: str, square: str) -> str:
    """Epsilon goes inside the root or outside it. A large one shows if it is dropped or moved."""
    epsilon, joined = g.pick(1e-5, 1e-5, 1e-3, 0.1), "Max" if g.chance(0.15) else "Add"
    if g.chance(0.85):
        root = g.add("Sqrt", g.by(joined, square, epsilon))
    else:
        root = g.by(joined, g.add("Sqrt", square), epsilon)
    if g.chance(0.7):
        return g.binary("Div", x, root)
    return g.binary("Mul", x, g.add("Reciprocal", root) if g.chance() else g.add("Div", g.literal(1, root), root))


def _affine(g: Seedling, x: str, *operators: str) -> str:
    for operator in operators[: g.pick(0, 1, 2, 2, 2)]:
        x = g.binary(operator, x, g.weight(g.fitting(x) if g.slipped() else g.dims(x)[-1:]))
    return x


@motif(1.5, _LAYERED)
def layer_normalization(g: Seedling, x: str) -> str:
    x, axes = g.binary("Add", x, g.other(x)) if g.chance(0.25) else x, _axes(g, x)
    mean = _statistic(g, "ReduceMean", x, axes)
    centred = g.binary("Sub", g.again(x), mean)
    variance = _statistic(g, "ReduceMean", _square(g, centred), axes)
    numerator = g.binary("Sub", g.again(x), mean) if g.chance(0.2) else g.again(centred)
    return _affine(g, _over_root(g, numerator, variance), "Mul", "Add")


@motif(1.5, _LAYERED)
def rms_normalization(g: Seedling, x: str) -> str:
    """Or with a sum for the mean, an L2 normalisation."""
    square = _statistic(g, g.pick("ReduceMean", "ReduceMean", "ReduceSum"), _square(g, x), _axes(g, x))
    return _affine(g, _over_root(g, g.again(x), square), "Mul")


@motif(0.7, _LAYERED)
def l2_normalization(g: Seedling, x: str) -> str:
    norm = _statistic(g, "ReduceL2", x, _axes(g, x))
    if g.chance(0.7):
        norm = g.add("Clip", norm, min=g.array(g.pick(1e-12, 1.5)))
    if g.chance():
        norm = g.add("Expand", norm, shape=g.add("Shape", x) if g.chance() else g.dims(x))
    return g.binary("Div", g.again(x), norm)


@motif(1, _LAYERED)
def softmax(g: Seedling, x: str) -> str:
    """Or its logarithm."""
    axes = _axes(g, x)
    shifted = g.binary("Sub", g.again(x), _statistic(g, "ReduceMax", x, axes)) if g.chance(0.6) else x
    powers = g.add("Exp", shifted)
    total = _statistic(g, "ReduceSum", powers, axes)
    if g.chance(0.25):
        return g.binary("Sub", g.again(shifted), g.add("Log", total))
    return g.binary("Div", g.again(powers), total)


@motif(0.7, (3, 4, 4))
def group_normalization(g: Seedling, x: str) -> str:
    dims = g.dims(x)
    groups = g.pick(*(count for count in range(1, dims[1] + 1) if dims[1] % count == 0))
    scale, bias = (g.factor([groups]) if g.slipped() else g.array([value] * groups) for value in (1, 0))
    y = g.add("InstanceNormalization", g.add("Reshape", x, shape=[0, groups, -1]), scale, bias)
    y = g.add("Reshape", y, shape=g.add("Shape", x) if g.chance() else dims)
    for operator in ("Mul", "Add"):
        y = g.binary(operator, y, g.weight(g.fitting(y) if g.slipped() else g.along(y, 1)))
    return y


@motif(0.5, (3, 4, 4))
def rotary_embedding(g: Seedling, x: str) -> str:
    dims = g.dims(x)
    middle = g.between(1, dims[-1]) if g.slipped() else dims[-1] // 2
    low, high = (g.add("Slice", x, starts=[a], ends=[b], axes=[-1]) for a, b in ((0, middle), (middle, 2**63 - 1)))
    turned = g.add("Concat", *([g.add("Neg", low), high] if g.slipped() else [g.add("Neg", high), low]), axis=-1)
    cos, sin = (g.given(g.plain([1] * (len(dims) - 2) + dims[-2:])) for _ in range(2))
    return g.binary("Add", g.binary("Mul", g.again(x), cos), g.binary("Mul", turned, sin))
