"""Products of 8-bit operands. Their sums are exact, and only the scaling rounds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.values import Data, Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.integers import fits
from refinterp.oracle.ops.linear_algebra import matmul
from refinterp.oracle.ops.microsoft.fused_products import AutoPad
from refinterp.oracle.ops.microsoft.parts import Part, channels_back, channels_in_front, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import Grid, dynamic_quantize_linear, honest_steps, real, to_grid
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

_CROWD = 4
"""A tie is crowded if so many elements of one row lie near it, as at the ends of a symmetric clip or of a Tanh."""
_MOST_ROUNDINGS = 512
"""With more ways to round the crowded ties, they are not tried, and every element may take either step."""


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


def _effect_of(moves: Tensor, step: Step, *, absolute: bool = False) -> Tensor:
    """What it does to the result when the elements of A move by so many steps."""
    sums = matmul(moves, centred(step.inputs[1], per_column(step.input(3))), absolute=absolute)
    scale = dynamic_quantize_linear(step.input(0))[1] * per_column(step.input(2))
    return np.asarray(sums * (np.abs(scale) if absolute else scale))


def _bound_with(doubt: Tensor, step: Step) -> Bound:
    """The scale of A brings two more roundings. An element of A that lies near a tie may take either step, which moves
    its row of the result by that step times a row of B.
    """
    bias = step.input(4)
    of_scale = step.unit * np.abs(step.result - real(bias))
    bound = _scaling_bound(step, bias).plus(Bound(4 * of_scale, 0.0, 2 * of_scale))
    if not doubt.any():
        return bound
    ties = _effect_of(doubt, step, absolute=True)
    return bound.plus(Bound(ties * (1 + 8 * step.unit), ties, 0.0))


def _crowded_ties(a: Tensor, doubt: Tensor) -> list[Tensor]:
    """For each crowded tie, the values near it in rising order."""
    near, rows = a[doubt > 0], np.flatnonzero(doubt) // max(a.shape[-1], 1)
    if len(near) < _CROWD:
        return []
    ties = np.floor(near / dynamic_quantize_linear(a)[1])
    pairs, counts = np.unique(np.stack([rows, ties], 1), axis=0, return_counts=True)
    return [np.unique(near[ties == tie]) for tie in np.unique(pairs[counts >= _CROWD, 1])]


def _fits_no_rounding(crowds: Sequence[Tensor], step: Step, outputs: Sequence[Data]) -> str | None:
    """If each element could choose its step, hundreds of ties would hide an error of several per cent. But a quantiser
    is monotonic: near a tie, all values from some threshold on take the upper step. So each threshold is tried.
    """
    a, got, choices = step.input(0), outputs[0], honest_steps(step.input(0))
    is_crowded = np.isin(a, np.concatenate(crowds))
    at_its_size = replace(step, outputs=[np.nan_to_num(got, posinf=0, neginf=0)])
    for steps, others in choices:
        gaps, lowest = np.abs(others - steps), np.where(is_crowded, np.minimum(steps, others), steps)
        limit = _bound_with(gaps * ~is_crowded, at_its_size).limit
        rest = got - step.result - _effect_of(lowest - choices[0][0], step)
        rises: list[list[k.Operand]] = [
            [0.0, *(_effect_of(gaps * ((a >= threshold) & (a <= values[-1])), step) for threshold in values)]
            for values in crowds
        ]
        if any((np.abs(rest - sum(chosen)) <= limit).all() for chosen in itertools.product(*rises)):
            return None
    error = np.abs(got - step.result).max()
    return f"the result is off by up to {error:.3g}, which no way of rounding the ties in A accounts for"


def _dynamic_rule(step: Step) -> Rule:
    a = step.input(0)
    if not np.isfinite(a).all():
        return Rule("tie", lambda _: Bound(np.inf), Edge.JUMP, products=_depth)
    choices = honest_steps(a)
    doubt = np.max([np.abs(steps - choices[0][0]) for pair in choices for steps in pair], axis=0)
    crowds = _crowded_ties(a, doubt)
    can_be_tried = 1 < math.prod(len(values) + 1 for values in crowds) <= _MOST_ROUNDINGS
    objection = partial(_fits_no_rounding, crowds) if can_be_tried else None
    return Rule("tie", partial(_bound_with, doubt), Edge.JUMP, objection, products=_depth)


@vendor("DynamicQuantizeMatMul", allowance=Rule("tie", edge=Edge.JUMP, products=_depth, select=_dynamic_rule))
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
