"""Convolutions and matrix products that have taken in an activation, a factor or a transpose."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.dtypes import is_float
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.ops.convolution import conv, terms_per_filter
from refinterp.oracle.ops.linear_algebra import gemm_of_matrices, gemm_terms, matmul
from refinterp.oracle.ops.microsoft.parts import Part, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.registry import Stored

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]

_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Relu": {}, "Tanh": {}, "Sigmoid": {}, "HardSwish": {}, "Softplus": {}, "Softsign": {},
    "LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "ThresholdedRelu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5}, "Selu": {"alpha": 1.6732632, "gamma": 1.0507010},
    "ScaledTanh": {"alpha": None, "beta": None}, "ParametricSoftplus": {"alpha": None, "beta": None},
    "Clip": {"min": None, "max": None}, "Silu": {},
}  # fmt: skip
"""The activations that get fused, each with the attributes and defaults of the operator that it was."""


def _parameters_of(activation: str) -> dict[str, float | None]:
    if activation not in _PARAMETERS:
        raise UnsupportedOperator(f"the oracle does not know the activation {activation!r}")
    return _PARAMETERS[activation]


def _activation(name: str, given: dict[str, float | None]) -> Part:
    values = {key: default if given.get(key) is None else given[key] for key, default in _parameters_of(name).items()}
    if None in values.values():
        raise InvalidNode(f"the activation {name} has no defaults for {' and '.join(values)}")
    if name == "Silu":
        return Part("Swish", {"alpha": 1.0})
    return Part(name, {key: float(np.float32(x)) for key, x in values.items()}, opset=6 if name == "Clip" else None)


def _conv_activation(activation: str | None = None, activation_params: Sequence[float] = (), **_: Any) -> Part | None:
    if activation is None:
        return None
    names = _parameters_of(activation)
    if names and len(names) != len(activation_params):
        raise InvalidNode(f"the activation {activation} needs {len(names)} activation_params")
    return _activation(activation, dict(zip(names, activation_params, strict=False)))


def _gemm_activation(activation: str | None = None, **attributes: Any) -> Part | None:
    given = {name: attributes.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return _activation(activation, given) if activation else None


def _activated(
    of_sum: Callable[[Step], tuple[Tensor, Bound]], activation: Callable[..., Part | None], count: Callable[[Step], int]
) -> Rule:
    """`of_sum` gives the input of the activation with its bound."""

    def bound(step: Step) -> Bounds:
        (z, of_z), last = of_sum(step), activation(**step.attributes)
        return of_z if last is None else last.following(step, z, of_z)

    def select(step: Step) -> Rule:
        last = activation(**step.attributes)
        edge = Edge.SMOOTH if last is None or last.operator.allowance.edge is Edge.SMOOTH else Edge.KINK
        return Rule("sum", bound, edge, products=count)

    return Rule("sum", products=count, select=select)


def _before_activation(step: Step) -> dict[str, Any]:
    return {name: value for name, value in step.attributes.items() if not name.startswith("activation")}


def _conv_sum(step: Step) -> tuple[Tensor, Bound]:
    """A kernel may start its sums from Z, so that each of its additions rounds at the size of Z too."""
    y, (bound, *_) = Part("Conv", _before_activation(step)).bounded(step, *step.inputs[:2], step.input(2))
    if (z := step.input(3)) is None:
        return y, bound
    return k.add(y, z), bound.plus(sum_bound(np.abs(z), z, terms_per_filter(step), step.summing()))


@vendor("FusedConv", allowance=_activated(_conv_sum, _conv_activation, terms_per_filter))
def fused_conv(
    X: Stored,
    W: Stored,
    B: Tensor | None = None,
    Z: Tensor | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Z is the other operand of an Add between the Conv and the activation."""
    geometry: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y, last = (
        conv(X, W, B, group=group, kernel_shape=kernel_shape, **geometry),
        _conv_activation(activation, activation_params),
    )
    require_shape("Z", Z, y.shape)
    y = y if Z is None else k.add(y, Z)
    return y if last is None else last(y)


def _gemm_sum(step: Step) -> tuple[Tensor, Bound]:
    y, bounds = Part("Gemm", _before_activation(step), opset=13).bounded(step, *step.inputs[:2], step.input(2))
    return y, bounds[0]


@vendor("FusedGemm", allowance=_activated(_gemm_sum, _gemm_activation, gemm_terms))
def fused_gemm(
    A: Stored,
    B: Stored,
    C: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    if not is_float(A.dtype):
        raise UnsupportedOperator("the oracle runs FusedGemm only on floats")
    y = gemm_of_matrices(A, B, C, alpha=alpha, beta=beta, transA=transA, transB=transB)
    last = _gemm_activation(
        activation,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activation_gamma=activation_gamma,
    )
    return y if last is None else last(y)


def _arranged(x: Tensor, transposed: int, batch_transposed: int) -> Tensor:
    """A batch transpose moves the first axis behind the batch axes. A vector is its own transpose."""
    if batch_transposed:
        if x.ndim < 3:
            raise InvalidNode(f"the shape {list(x.shape)} has no batch axes to transpose")
        x = np.moveaxis(x, 0, -2)
    return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x


def _factors(step: Step) -> list[Tensor]:
    flags = [(step.attributes[f"trans{side}"], step.attributes.get(f"transBatch{side}", 0)) for side in "AB"]
    return [_arranged(x, *own) for x, own in zip(step.inputs, flags, strict=True)]


def _matmul_bound(step: Step) -> Bounds:
    """The factor may be applied to an operand, to each block of the sum, or to the result."""
    factor, (_, (bound, *_)) = abs(step.attributes["alpha"]), Part("MatMul").bounded(step, *_factors(step))
    if factor == 1:
        return bound
    scaled = Bound(factor * bound.limit, factor * bound.own_error, factor * bound.shared_error, bound.lean)
    rounding = step.unit * np.abs(step.result)
    return scaled.plus(Bound(2 * rounding, rounding, rounding))


_scaled_product = Rule("sum", _matmul_bound, products=lambda step: _factors(step)[0].shape[-1])


@vendor("FusedMatMul", allowance=_scaled_product)
def fused_matmul(
    A: Stored,
    B: Stored,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = matmul(_arranged(A, transA, transBatchA), _arranged(B, transB, transBatchB))
    return y if alpha == 1 else k.mul(y, alpha)


@vendor("TransposeMatMul", allowance=_scaled_product)
def transpose_matmul(A: Stored, B: Stored, *, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    return fused_matmul(A, B, alpha=alpha, transA=transA, transB=transB)
