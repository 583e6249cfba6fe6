"""Matrix products and convolutions of quantised tensors.

Sums of products of 8-bit integers stay far below 2^53, so the float64 kernels compute them exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from refinterp.model.dtypes import FLOAT32, is_float, is_representable, precision
from refinterp.model.values import Tensor, Typed
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Arithmetic, Bounds, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.allowances.techniques import FIXED_POINT
from refinterp.oracle.ops.broadcasting import require_fit
from refinterp.oracle.ops.convolution import conv, terms_per_filter
from refinterp.oracle.ops.integers import fits
from refinterp.oracle.ops.linear_algebra import matmul
from refinterp.oracle.ops.quantization import Grid, real, spread, to_grid
from refinterp.oracle.registry import Stored, operator

INT32 = np.dtype(np.int32)
NO_RULE_FOR_TIES = 2.0**-10
"""Only QLinearMatMul's text has a rule for ties. Elsewhere, a hair's error in the whole sums frees those alone."""


def centred(x: Tensor, zero: Tensor) -> Tensor:
    """Float32 holds the difference of two 8-bit integers, in half the memory."""
    require_fit(zero, x.shape)
    return k.sub(x, zero) if is_float(x.dtype) else np.subtract(x, zero, dtype=FLOAT32)


def _per_row(parameter: Tensor | None) -> Tensor:
    values = per_column(parameter)
    return values[:, None] if values.ndim == 1 else values


def per_column(parameter: Tensor | None) -> Tensor:
    values = real(parameter)
    return values.reshape(()) if values.size == 1 else values


def per_tensor(parameter: Tensor | None) -> Tensor:
    return real(parameter).reshape(())


def matmul_sums(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None, *, absolute: bool = False
) -> Tensor:
    return matmul(centred(a, _per_row(a_zero)), centred(b, per_column(b_zero)), absolute=absolute)


def _conv_sums(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """The padding stands for a real 0, so it is added after the zero point is taken off."""
    return conv(centred(x, per_tensor(x_zero)), centred(w, spread(real(w_zero), w, 0)), bias, **attributes)


def _in_32_bits(sums: Callable[..., Tensor], count: Callable[[Step], int]) -> Rule:
    """Exact, but the spec lets an accumulator overflow."""

    def bound(step: Step) -> Bounds:
        if count(step) * 255**2 < 2**31:
            return ()
        return open_where(~fits(sums(*step.inputs, **step.attributes), INT32))

    return Rule("exact", bound, products=count)


@operator("MatMulInteger", versions=(10,), allowance=_in_32_bits(matmul_sums, lambda step: step.inputs[0].shape[-1]))
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return matmul_sums(a, b, a_zero, b_zero).astype(np.int64).astype(INT32)


@operator("ConvInteger", versions=(10,), allowance=_in_32_bits(_conv_sums, terms_per_filter))
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    return _conv_sums(x, w, x_zero, w_zero, **attributes).astype(np.int64).astype(INT32)


class Product(NamedTuple):
    """Sums of products, with the scales of the two operands and of the result."""

    sums: Tensor
    left: Tensor
    right: Tensor
    output: Tensor

    def steps(self) -> Tensor:
        return k.div(k.mul(self.sums, k.mul(self.left, self.right)), self.output)

    def is_exact(self, dtype: np.dtype) -> Tensor:
        """Only powers of two scale a sum without rounding, in whichever order they are applied."""
        left, right, output = (np.frexp(scale)[0] == 0.5 for scale in (self.left, self.right, self.output))
        return np.asarray(left & right & output & is_representable(self.sums, dtype))


def requantization_bound(step: Step, product: Product, zero: Tensor, error_of_sums: k.Operand = 0.0) -> Bounds:
    """The sum is converted, then meets three scales, one of them perhaps as a reciprocal: five roundings."""
    grid, steps = Grid(step.output_types[0], per_tensor(zero)), product.steps()
    dtype = step.input_types[1] or FLOAT32
    slack = np.where(product.is_exact(dtype), 0.0, grid.slack(steps, 5 * precision(dtype).unit))
    slack = slack + np.abs(product._replace(sums=np.asarray(error_of_sums)).steps())
    if not is_float(step.output_types[0]) and step.uses(FIXED_POINT):
        slack = slack + _fixed_point_slack(product, steps)
    return grid.between(steps - slack, steps + slack, step.result)


def _fixed_point_slack(product: Product, steps: Tensor) -> Tensor:
    """An integer kernel multiplies by the scales' mantissa, of 16 bits or more, and rounds. Then it shifts, and rounds
    again. The first rounding is worth half a unit before the shift. A multiplier above 1/2 has no shift, but may send
    ties away from zero.
    """
    _, exponent = np.frexp(product._replace(sums=np.ones(())).steps())
    return np.where(exponent < 0, np.ldexp(0.5, exponent), 0.0) + 2.0**-15 * np.abs(steps)


def _scaled_matmul(*inputs: Tensor) -> Product:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale = inputs
    sums = matmul_sums(a, b, a_zero, b_zero)
    left, right = _per_row(a_scale), per_column(b_scale)
    if b.ndim == 1 and left.ndim:  # the product has no axis of columns
        left = left[..., 0]
    if a.ndim == 1 and right.ndim > 1:
        right = right[..., 0, :]
    require_fit(left, sums.shape)
    require_fit(right, sums.shape)
    return Product(sums, left, right, per_tensor(y_scale))


def _qlinear_matmul_bound(step: Step) -> Bounds:
    a, _, a_zero, b, _, b_zero, _, zero = step.inputs
    product = _scaled_matmul(*step.inputs[:7])
    if not (is_float(a.dtype) or is_float(b.dtype)):
        return requantization_bound(step, product, zero)
    magnitude = matmul_sums(a, b, a_zero, b_zero, absolute=True)  # products of float8 are summed in float32
    of_sums = sum_bound(magnitude, product.sums, a.shape[-1], Arithmetic(FLOAT32))
    return requantization_bound(step, product, zero, of_sums.limit)


_requantized_matmul = to_grid(_qlinear_matmul_bound, products=lambda step: step.inputs[0].shape[-1])


@operator("QLinearMatMul", versions=(10, 21), allowance=_requantized_matmul)
def qlinear_matmul(
    a: Stored, a_scale: Tensor, a_zero: Tensor, b: Stored, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Typed
) -> Tensor:
    product = _scaled_matmul(a, a_scale, a_zero, b, b_scale, b_zero, scale)
    return Grid(zero.dtype, per_tensor(zero.data)).nearest(product.steps())


def _scaled_conv(*inputs: Any, **attributes: Any) -> Product:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, _, *bias = inputs
    sums = _conv_sums(x, w, x_zero, w_zero, *bias, **attributes)
    return Product(sums, per_tensor(x_scale), spread(real(w_scale), sums, 1), per_tensor(y_scale))


def _qlinear_conv_bound(step: Step) -> Bounds:
    return requantization_bound(step, _scaled_conv(*step.inputs, **step.attributes), step.inputs[7], NO_RULE_FOR_TIES)


_requantized_conv = to_grid(_qlinear_conv_bound, products=lambda step: step.inputs[3][0].size)


@operator("QLinearConv", versions=(10,), allowance=_requantized_conv)
def qlinear_conv(*inputs: Any, **attributes: Any) -> Tensor:
    zero = inputs[7]
    return Grid(zero.dtype, per_tensor(zero)).nearest(_scaled_conv(*inputs, **attributes).steps())
