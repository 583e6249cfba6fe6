"""Products of 8-bit operands. Their sums are exact, and only the scaling rounds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.integers import fits
from refinterp.oracle.ops.linear_algebra import matmul
from refinterp.oracle.ops.microsoft.fused_products import AutoPad
from refinterp.oracle.ops.microsoft.parts import Part, channels_back, channels_in_front, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import Grid, doubtful_steps, dynamic_quantize_linear, real, to_grid
from refinterp.oracle.ops.quantized_products import (
    NO_RULE_FOR_TIES,
    Product,
    centred,
    matmul_sums,
    per_column,
    per_tensor,
    qlinear_conv,
    requantization_bound,
)


def _depth(step: Step) -> int:
    return int(step.inputs[0].shape[0 if step.attributes.get("transA") else -1])


def _scaling_bound(step: Step, bias: Tensor | None = None) -> Bound:
    """A sum is converted and meets up to three factors, whose product a whole column shares. Then comes the bias."""
    of_result = step.unit * np.abs(step.result)
    of_product = of_result if bias is None else step.unit * np.abs(step.result - bias)
    return Bound(4 * of_product + 2 * of_result, of_product + of_result, 2 * of_product)


def _gemm_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Product:
    if a.ndim != 2 or b.ndim != 2:
        raise InvalidNode(f"A and B must be matrices, but have the shapes {list(a.shape)} and {list(b.shape)}")
    sums = matmul_sums(a.T if transA else a, b.T if transB else b, per_tensor(a_zero), b_zero)
    require_shape("b_scale", b_scale, (), (1,), sums.shape[1:])
    if c is not None:
        require_fit(c, sums.shape)
        sums = k.add(sums, real(c))
    left = np.asarray(alpha * per_tensor(a_scale))
    return Product(sums, left, per_column(b_scale), np.ones(()) if y_scale is None else per_tensor(y_scale))


def _requantized_gemm_bound(step: Step) -> Bounds:
    product = _gemm_product(*step.inputs[:8], **step.attributes)
    return requantization_bound(step, product, step.inputs[8], NO_RULE_FOR_TIES)


def _gemm_rule(step: Step) -> Rule:
    return (
        Rule("elementwise", _scaling_bound, products=_depth)
        if step.input(8) is None
        else to_grid(_requantized_gemm_bound, _depth)
    )


@vendor("QGemm", allowance=Rule("tie", edge=Edge.JUMP, products=_depth, select=_gemm_rule), like=1)
def qgemm(
    A: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    B: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    C: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """C is counted in the steps of the product, so `alpha` scales it too."""
    if (y_scale is None) != (y_zero_point is None):
        raise UnsupportedOperator("the document of QGemm gives no meaning to only one of y_scale and y_zero_point")
    inputs = A, a_scale, a_zero_point, B, b_scale, b_zero_point, C, y_scale
    steps = _gemm_product(*inputs, alpha=alpha, transA=transA, transB=transB).steps()
    return steps if y_zero_point is None else Grid(y_zero_point.dtype, per_tensor(y_zero_point)).nearest(steps)


def _conv_bound(step: Step) -> Bounds:
    geometry = dict(step.attributes)
    last, (x, *rest) = geometry.pop("channels_last"), step.inputs
    _, (bound,) = Part("QLinearConv", geometry).bounded(step, channels_in_front(x, last), *rest)
    neighbour = np.asarray(bound.neighbour)
    limit = channels_back(np.broadcast_to(bound.limit, neighbour.shape), last) if np.ndim(bound.limit) else bound.limit
    return replace(bound, limit=limit, neighbour=channels_back(neighbour, last))


@vendor("QLinearConv", allowance=to_grid(_conv_bound, lambda step: step.inputs[3][0].size))
def qlinear_conv_in_either_layout(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The weights keep the standard layout."""
    geometry: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    rest = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B
    y = qlinear_conv(channels_in_front(x, channels_last), *rest, group=group, kernel_shape=kernel_shape, **geometry)
    return channels_back(y, channels_last)


_to_float = Rule("elementwise", lambda step: _scaling_bound(step, step.input(6)), products=_depth)


@vendor("MatMulIntegerToFloat", allowance=_to_float, like=2)
def matmul_integer_to_float(
    A: Tensor,
    B: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """It replaces MatMulInteger and a Mul, so both scales broadcast against the result."""
    if any(x is not None and x.size > 1 and x.shape == A.shape[-1:] for x in (a_scale, a_zero_point)):
        raise UnsupportedOperator(
            "a scale or zero point for each column of A means one thing in the document of MatMulIntegerToFloat, "
            "and another in the nodes that it replaces"
        )
    sums, scale = matmul_sums(A, B, a_zero_point, b_zero_point), k.mul(per_column(a_scale), per_column(b_scale))
    require_fit(scale, sums.shape)
    require_shape("bias", bias, B.shape[-1:])
    return k.mul(sums, scale) if bias is None else k.affine(sums, scale, bias)


def _dynamic_bound(step: Step) -> Bounds:
    """The scale of A brings two more roundings. An element of A that lies near a tie may take either step, which moves
    its row of the result by that step times a row of B.
    """
    a, b, bias = step.input(0), step.inputs[1], step.input(4)
    if not np.isfinite(a).all():
        return Bound(np.inf)
    bound, of_scale = _scaling_bound(step, bias), step.unit * np.abs(step.result - real(bias))
    bound, doubt = bound.plus(Bound(4 * of_scale, 0.0, 2 * of_scale)), doubtful_steps(a)
    if not doubt.any():
        return bound
    steps = matmul(doubt, centred(b, per_column(step.input(3))), absolute=True)
    ties = steps * np.abs(dynamic_quantize_linear(a)[1] * per_column(step.input(2)))
    return bound.plus(Bound(ties * (1 + 8 * step.unit), ties, 0.0))


@vendor("DynamicQuantizeMatMul", allowance=Rule("tie", _dynamic_bound, Edge.JUMP, products=_depth))
def dynamic_quantize_matmul(
    A: Tensor, B: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """It replaces DynamicQuantizeLinear and MatMulIntegerToFloat."""
    codes, scale, zero = dynamic_quantize_linear(A)
    return matmul_integer_to_float(codes, B, scale, b_scale, zero, b_zero_point, bias)


def _overflow_bound(step: Step) -> Bounds:
    """The document lets the sum overflow."""
    return open_where(~fits(matmul(*map(real, step.inputs)), step.output_types[0]))


@vendor("MatMulInteger16", allowance=Rule("exact", _overflow_bound, products=_depth))
def matmul_integer16(A: Tensor, B: Tensor) -> Tensor:
    """The result is unsigned only if both operands are."""
    return matmul(real(A), real(B)).astype(np.int64).astype(np.uint32 if A.dtype == B.dtype == np.uint16 else np.int32)
