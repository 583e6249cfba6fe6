"""Kernels that compute on the processor, and note each call on a tape."""

from functools import partial
from typing import Any, Literal

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import CpuKernels, host, sums, whole_power
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window
from refinterp.oracle.replay.fusion import is_worth_fusing
from refinterp.oracle.replay.tape import Symbol, Tape


class Recorder(Kernels):
    """What has a fused kernel of its own is taken apart where `fusion` will join it again, with its neighbours."""

    def __init__(self, tape: Tape, cpu: CpuKernels) -> None:
        self._call, self._cpu = tape.call, cpu

    def unary(self, name: Unary, x: Tensor) -> Any:
        return self._call(partial(self._cpu.unary, name), x, operation=name if name in host.CURVES else "")

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Any:
        if name == "pow" and type(b) is not Symbol and (exponent := whole_power(a, b)):  # type: ignore[comparison-overlap]
            square = self.binary("mul", a, a)
            return square if exponent == 2 else self.binary("mul", square, a)
        return self._call(partial(self._cpu.binary, name), a, b, operation=name if name in host.ARITHMETIC else "")

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Any:
        return self._call(partial(sums.matmul, absolute=absolute), a, b, operation="product")

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Any:
        function = partial(sums.conv, window=window, groups=groups, absolute=absolute)
        if bias is None:
            return self._call(partial(function, bias=None), x, w, operation="product")
        return self._call(function, x, w, bias, operation="product")

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Any:
        return self._call(partial(self._cpu.pool, name, window=window), x)

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Any:
        operation = "sum" if name == "sum" and axes == (x.ndim - 1,) else ""
        return self._call(partial(self._cpu.reduce, name, axes=axes), x, operation=operation)

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Any:
        return self._call(partial(self._cpu.accumulate, name, axis=axis), x)

    def softmax(self, x: Tensor, axis: int) -> Any:
        if axis != x.ndim - 1 or not is_worth_fusing(x.shape, by_rows=True):
            return self._call(partial(self._cpu.softmax, axis=axis), x)
        peak = self._call(partial(self._cpu.reduce, "max", axes=(axis,)), x, operation="peak")
        powers = self.unary("exp", self.binary("sub", x, peak))
        return self.binary("div", powers, self.reduce("sum", powers, (axis,)))

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> Any:
        if axes != (x.ndim - 1,) or not is_worth_fusing(x.shape, by_rows=True):
            return self._call(partial(self._cpu.standardize, axes=axes, epsilon=epsilon), x)
        return super().standardize(x, axes, epsilon)

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Any:
        if not is_worth_fusing(x.shape):
            return self._call(self._cpu.affine, x, scale, shift)
        return super().affine(x, scale, shift)
