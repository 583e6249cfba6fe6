"""The QLinear family: dequantise, apply a standard operator, and quantise."""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Arithmetic, Bounds, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context
from refinterp.oracle.ops.activations import leaky_relu
from refinterp.oracle.ops.broadcasting import require_broadcast
from refinterp.oracle.ops.microsoft.fused_products import AutoPad
from refinterp.oracle.ops.microsoft.parts import Part, channels_back, channels_in_front, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.pooling import average_pool, global_average_pool
from refinterp.oracle.ops.quantization import Grid, real, to_grid
from refinterp.oracle.ops.quantized_products import per_tensor
from refinterp.oracle.ops.softmax import softmax_bound, softmax_rows

_UNIT = precision(FLOAT32).unit
_BYTES = (np.int8, np.uint8)


class _Operand(NamedTuple):
    codes: Tensor
    scale: Tensor
    zero: Tensor | None

    @property
    def value(self) -> Tensor:
        if self.codes.dtype not in _BYTES or (self.zero is not None and self.zero.dtype != self.codes.dtype):
            raise InvalidNode("a tensor and its zero point must both be int8, or both uint8")
        for name, parameter in (("a scale", self.scale), ("a zero point", self.zero)):
            require_shape(name, parameter, (), (1,))
        return k.mul(k.sub(real(self.codes), per_tensor(self.zero)), per_tensor(self.scale))

    @property
    def size(self) -> Tensor:
        """A kernel may scale the codes and the zero point apart, and then rounds at this size before they cancel."""
        return np.asarray((np.abs(real(self.codes)) + np.abs(per_tensor(self.zero))) * np.abs(per_tensor(self.scale)))


class _Unrounded(NamedTuple):
    """A result before it is quantised."""

    value: Tensor
    error: Callable[[], k.Operand]
    """Gives the largest error of working it out in float32."""
    scale: Tensor
    zero: Tensor | None

    def on_grid(self, dtype: np.dtype) -> tuple[Grid, Tensor]:
        """The grid, and the value in its steps."""
        grid = Grid(dtype if self.zero is None else self.zero.dtype, per_tensor(self.zero))
        return grid, k.div(self.value, per_tensor(self.scale))


def _qlinear(name: str) -> Callable[[Callable[..., _Unrounded]], Callable[..., Tensor]]:
    """The documents have no rule for ties, so either step passes wherever float32 could reach a tie."""

    def register(function: Callable[..., _Unrounded]) -> Callable[..., Tensor]:
        @wraps(function)
        def quantised(*inputs: Any, keep: list[_Unrounded] | None = None, **attributes: Any) -> Tensor:
            result = function(*inputs, **attributes)
            if keep is not None:
                keep.append(result)
            grid, steps = result.on_grid(inputs[0].dtype)
            return grid.nearest(steps)

        return vendor(name, allowance=to_grid(_bound))(quantised)

    return register


def _bound(step: Step) -> Bounds:
    kept: list[_Unrounded] = []
    step.again(*step.inputs, keep=kept)
    [result] = kept
    grid, steps = result.on_grid(step.output_types[0])
    slack = grid.slack(steps, 2 * _UNIT) + result.error() / np.abs(per_tensor(result.scale))
    return grid.between(steps - slack, steps + slack, step.result)


@_qlinear("QLinearAdd")
def qlinear_add(
    A: Tensor,
    A_scale: Tensor,
    A_zero_point: Tensor | None,
    B: Tensor,
    B_scale: Tensor,
    B_zero_point: Tensor | None,
    C_scale: Tensor,
    C_zero_point: Tensor | None = None,
) -> _Unrounded:
    require_broadcast(A, B)
    a, b = _Operand(A, A_scale, A_zero_point), _Operand(B, B_scale, B_zero_point)
    of_zero = np.abs(per_tensor(C_zero_point) * per_tensor(C_scale))  # it may be folded in with the other two
    return _Unrounded(k.add(a.value, b.value), lambda: 4 * _UNIT * (a.size + b.size + of_zero), C_scale, C_zero_point)


@_qlinear("QLinearMul")
def qlinear_mul(
    A: Tensor,
    A_scale: Tensor,
    A_zero_point: Tensor | None,
    B: Tensor,
    B_scale: Tensor,
    B_zero_point: Tensor | None,
    C_scale: Tensor,
    C_zero_point: Tensor | None = None,
) -> _Unrounded:
    require_broadcast(A, B)
    y = k.mul(_Operand(A, A_scale, A_zero_point).value, _Operand(B, B_scale, B_zero_point).value)
    return _Unrounded(y, lambda: 4 * _UNIT * np.abs(y), C_scale, C_zero_point)


@_qlinear("QLinearLeakyRelu")
def qlinear_leaky_relu(
    X: Tensor,
    X_scale: Tensor,
    X_zero_point: Tensor | None,
    Y_scale: Tensor,
    Y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> _Unrounded:
    y = leaky_relu(_Operand(X, X_scale, X_zero_point).value, alpha=alpha)
    return _Unrounded(y, lambda: 2 * _UNIT * np.abs(y), Y_scale, Y_zero_point)


@_qlinear("QLinearSigmoid")
def qlinear_sigmoid(
    X: Tensor, X_scale: Tensor, X_zero_point: Tensor | None, Y_scale: Tensor, Y_zero_point: Tensor | None = None
) -> _Unrounded:
    """The error is the standard operator's: 8 ulps, and that of a number near 1/2."""
    y = k.sigmoid(_Operand(X, X_scale, X_zero_point).value)
    return _Unrounded(y, lambda: _UNIT * (16 * y + 6), Y_scale, Y_zero_point)


@_qlinear("QLinearSoftmax")
def qlinear_softmax(
    X: Tensor,
    X_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    axis: int = -1,
    opset: int,
) -> _Unrounded:
    """A table of exponentials may be shifted to fill float32's range, so each exponent is rounded at up to 89."""
    x = _Operand(X, X_scale, x_zero_point)
    rows, along = softmax_rows(x.value, axis, 13 if opset >= 13 else 11)
    y = k.softmax(rows, along)

    def error() -> Tensor:
        of_exponents = 2 * _UNIT * (89 + x.size.max(initial=0))
        return np.reshape(softmax_bound(rows, y, along, Arithmetic(FLOAT32)).limit + of_exponents * y, X.shape)

    return _Unrounded(y.reshape(X.shape), error, y_scale, y_zero_point)


def _averaged(
    pool: Callable[[Tensor], Tensor], x: _Operand, count: int, channels_last: int
) -> tuple[Tensor, Callable[[], Tensor]]:
    def of(values: Tensor) -> Tensor:
        return channels_back(pool(channels_in_front(values, channels_last)), channels_last)

    y = of(x.value)
    return y, lambda: np.asarray(sum_bound(of(np.abs(x.value)), y, count + 2, Arithmetic(FLOAT32)).limit)


@_qlinear("QLinearAveragePool")
def qlinear_average_pool(
    X: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    ctx: Context,
) -> _Unrounded:
    geometry: dict[str, Any] = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "pads": pads, "strides": strides}
    pool = partial(average_pool, ctx=ctx, count_include_pad=count_include_pad, kernel_shape=kernel_shape, **geometry)
    x = _Operand(X, x_scale, x_zero_point)
    return _Unrounded(*_averaged(pool, x, math.prod(kernel_shape), channels_last), y_scale, y_zero_point)


@_qlinear("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    X: Tensor, x_scale: Tensor, x_zero_point: Tensor, y_scale: Tensor, y_zero_point: Tensor, *, channels_last: int = 0
) -> _Unrounded:
    x, count = _Operand(X, x_scale, x_zero_point), math.prod(channels_in_front(X, channels_last).shape[2:])
    return _Unrounded(*_averaged(global_average_pool, x, count, channels_last), y_scale, y_zero_point)


@_qlinear("QLinearConcat")
def qlinear_concat(Y_scale: Tensor, Y_zero_point: Tensor, *inputs: Tensor, axis: int) -> _Unrounded:
    if not inputs or len(inputs) % 3 or any(x is None for x in inputs):
        raise InvalidNode("each tensor must be followed by its scale and its zero point")
    y = Part("Concat", {"axis": axis})(*(_Operand(*inputs[at : at + 3]).value for at in range(0, len(inputs), 3)))
    return _Unrounded(y, lambda: _UNIT * np.abs(y), Y_scale, Y_zero_point)


@_qlinear("QLinearWhere")
def qlinear_where(
    condition: Tensor,
    X: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    Y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> _Unrounded:
    require_broadcast(condition, X, Y)
    z = np.where(condition, _Operand(X, x_scale, x_zero_point).value, _Operand(Y, y_scale, y_zero_point).value)
    return _Unrounded(z, lambda: _UNIT * np.abs(z), z_scale, z_zero_point)
