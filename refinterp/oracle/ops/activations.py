"""Activation functions, in forms that keep their accuracy in the tails."""

import math
from collections.abc import Callable

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, precision, round_to
from refinterp.model.values import Tensor, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import approximated, basic_arithmetic, by_rounded_factor
from refinterp.oracle.allowances.open_results import selection
from refinterp.oracle.allowances.rules import Bound, Edge, Rule, Step
from refinterp.oracle.ops.broadcasting import require_fit, require_same_shape
from refinterp.oracle.ops.integers import like, numeric_operator, operand_for
from refinterp.oracle.registry import operator


@operator("Relu", versions=(1, 6, 13, 14), allowance=selection)
def relu(x: Tensor) -> Tensor:
    return k.maximum(x, 0)


@operator("LeakyRelu", versions=(1, 6, 16), allowance=by_rounded_factor)
def leaky_relu(x: Tensor, *, alpha: k.Operand) -> Tensor:
    return np.where(x < 0, k.mul(x, alpha), x)


@numeric_operator("PRelu", versions=(7, 9, 16), allowance=basic_arithmetic)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    require_fit(slope, x.shape)
    return leaky_relu(x, alpha=slope)


@operator("PRelu", versions=(1, 6), allowance=basic_arithmetic)
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    """Before opset 7, a list of slopes has one for each channel."""
    by_channel = slope.shape == x.shape[1:2]
    return prelu(x, slope.reshape(-1, *[1] * (x.ndim - 2)) if by_channel and slope.ndim else slope)


def _threshold_bound(step: Step) -> Bound:
    """A half type may round the attributes to itself, which can carry the threshold past an element."""
    rounded = {name: float(round_to(np.asarray(value), step.dtype)) for name, value in step.attributes.items()}
    neighbour = widen(round_to(step.again(*step.inputs, **rounded)[0], step.dtype))
    bias = abs(step.attributes.get("bias", 0.0))
    limit = np.where(step.result == 0, 0.0, 2 * step.unit * (np.abs(step.result) + bias)) if bias else 0.0
    return Bound(limit, neighbour=None if rounded == step.attributes else neighbour, correctly_rounded=True)


@operator("ThresholdedRelu", versions=(10, 22), allowance=Rule("exact", _threshold_bound, Edge.JUMP))
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x > alpha, x, 0.0)


@numeric_operator("Shrink", versions=(9,), allowance=Rule("elementwise", _threshold_bound, Edge.JUMP))
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    shift = operand_for(x, bias)
    return like(np.where(x < -lambd, k.add(x, shift), np.where(x > lambd, k.sub(x, shift), 0)), x)


def _exp_minus_one(step: Step) -> Tensor:
    """The spec's exp(x) - 1 keeps the error of an exponential near 1."""
    scale = step.attributes["alpha"] * step.attributes.get("gamma", 1.0)
    return np.where(step.input(0) < 0, 8 * abs(scale), 0.0)


@operator("Elu", versions=(1, 6, 22), allowance=approximated(_exp_minus_one))
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x < 0, k.mul(k.expm1(x), alpha), x)


@operator("Selu", versions=(1, 6, 22), allowance=approximated(_exp_minus_one))
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return k.mul(elu(x, alpha=alpha), gamma)


def _celu_error(step: Step) -> Tensor:
    """A negative alpha makes the exponential grow, and with it the rounding of x / alpha."""
    exponent = np.maximum(np.minimum(step.input(0), 0) / step.attributes["alpha"], 0)
    return _exp_minus_one(step) + 4 * exponent * np.abs(step.result)


@operator("Celu", versions=(12, 28), allowance=approximated(_celu_error))
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x < 0, k.mul(k.expm1(k.div(x, alpha)), alpha), x)


# As (1 + tanh(x / 2)) / 2, or as a rational function plus 1/2, its lower tail has the error of a number near 1/2.
@operator("Sigmoid", versions=(1, 6, 13), allowance=approximated(lambda _: 6.0))
def sigmoid(x: Tensor) -> Tensor:
    return k.sigmoid(x)


# The sum cancels where alpha·x is near -beta.
_ramp = approximated(lambda step: 4 * abs(step.attributes["beta"]), Edge.KINK)


@operator("HardSigmoid", versions=(1, 6, 22), allowance=_ramp)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return k.maximum(k.minimum(k.affine(x, alpha, beta), 1.0), 0.0)


def _softplus_error(step: Step) -> Tensor:
    """The spec's log(exp(x) + 1) rounds a sum near 1. As n·log 2 + log(2^-n + exp(r)), terms as large as x cancel."""
    return 4 + 4 * np.minimum(np.abs(step.input(0)), 128)


@operator("Softplus", versions=(1, 22), allowance=approximated(_softplus_error))
def softplus(x: Tensor) -> Tensor:
    return k.add(k.maximum(x, 0.0), k.log1p(k.exp(-np.abs(x))))


# At an infinity the spec's formula gives NaN and its limit ±1, so both pass.
_softsign = approximated(lambda step: np.where(np.isinf(step.input(0)), np.inf, 0.0))


@operator("Softsign", versions=(1, 22), allowance=_softsign)
def softsign(x: Tensor) -> Tensor:
    return np.where(np.isinf(x), np.sign(x), k.div(x, k.add(np.abs(x), 1.0)))


def _gated(gate_error: Callable[[Step], float], edge: Edge = Edge.SMOOTH) -> Rule:
    """The inputs multiply a gate between 0 and 1, and so its absolute error, which is `gate_error` times u."""
    return approximated(lambda step: gate_error(step) * np.abs(math.prod(widen(list(step.inputs)))), edge)


def _float32_constant(step: Step) -> float:
    """Some of the spec's function bodies round their constants to float32, even for a float64 input."""
    return precision(FLOAT32).unit / step.unit


by_sigmoid = _gated(lambda _: 6)
by_gelu = _gated(lambda step: 8 + _float32_constant(step) * (step.attributes["approximate"] == "tanh"))


def _through_gate(x: Tensor, gate: Tensor) -> Tensor:
    """x·gate. A closed gate gives the limit, 0, at an infinity too; the NaN of the spec's formula also passes."""
    y = k.mul(x, gate)
    return np.where(gate == 0, 0.0, y) if np.isnan(y).any() else y


@operator("HardSwish", versions=(14, 22), allowance=_gated(lambda step: 2 + _float32_constant(step), Edge.KINK))
def hard_swish(x: Tensor) -> Tensor:
    return _through_gate(x, k.div(k.maximum(k.minimum(k.add(x, 3.0), 6.0), 0.0), 6.0))


@operator("Swish", versions=(24,), allowance=by_sigmoid)
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return _through_gate(x, k.sigmoid(x if alpha == 1 else k.mul(x, alpha)))


@operator("Mish", versions=(18, 22), allowance=by_sigmoid)
def mish(x: Tensor) -> Tensor:
    return _through_gate(x, k.tanh(softplus(x)))


_ROOT_HALF = math.sqrt(0.5)
_ROOT_HALF_HEAD, _ROOT_HALF_REST = 0.7071067690849304, 1.2101617104478969e-08
"""The nearest float32, and what it leaves."""


def _normal_tail(x: Tensor) -> Tensor:
    """erfc(x / √2), which would magnify the rounding of its argument x² times. Products of float32s recover that."""
    z, head = k.mul(x, _ROOT_HALF), x.astype(FLOAT32).astype(FLOAT64)
    lost = (head * _ROOT_HALF_HEAD - z) + head * _ROOT_HALF_REST + (x - head) * _ROOT_HALF
    return k.sub(k.erfc(z), lost * (2 / math.sqrt(math.pi)) * k.exp(-z * z))


def _normal_probability(x: Tensor) -> Tensor:
    """1 + erf cancels in the lower tail, until the result underflows."""
    probability, tail = k.affine(k.erf(k.mul(x, _ROOT_HALF)), 0.5, 0.5), (x < -1) & (x > -40)
    return k.amend(probability, tail, lambda low: k.mul(_normal_tail(-low), 0.5), x)


@operator("Gelu", versions=(20,), allowance=by_gelu)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate == "none":
        return _through_gate(x, _normal_probability(x))
    if approximate == "tanh":  # (1 + tanh z) / 2 is sigmoid(2z), which doesn't cancel
        slope = 2 * math.sqrt(2 / math.pi)
        return _through_gate(x, k.sigmoid(k.mul(x, k.affine(k.mul(x, x), 0.044715 * slope, slope))))
    raise InvalidNode(f"approximate must be 'none' or 'tanh', not {approximate!r}")


@operator("GeGLU", versions=(29,), allowance=by_gelu)
def geglu(a: Tensor, b: Tensor, *, approximate: str) -> Tensor:
    require_same_shape(a, b)
    return k.mul(gelu(a, approximate=approximate), b)


@operator("SwiGLU", versions=(28,), allowance=by_sigmoid)
def swiglu(a: Tensor, b: Tensor, *, alpha: float) -> Tensor:
    require_same_shape(a, b)
    return k.mul(swish(a, alpha=alpha), b)
