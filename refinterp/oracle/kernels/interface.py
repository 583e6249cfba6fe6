"""The arithmetic that a device must provide. Operators are written against nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.packed import Form, Packed

Unary: TypeAlias = Literal[
    "exp", "expm1", "log", "log1p", "sqrt", "sigmoid", "erf", "erfc",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
]  # fmt: skip
Binary: TypeAlias = Literal["add", "sub", "mul", "div", "pow", "max", "min"]
Reduction: TypeAlias = Literal["sum", "prod", "max", "min"]

_PANEL = 1 << 20
"""So many packed weights are in float64 at a time."""


@dataclass(frozen=True)
class Window:
    """A sliding window, one entry per spatial axis.

    Output position `o` covers the input positions `o * stride - before + i * dilation`, for `i` below `kernel`.
    Positions outside the input add nothing to a sum and never win a maximum.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    output: tuple[int, ...]

    def trimmed(self, space: tuple[int, ...]) -> "Window":
        """Without the first and last positions of the kernel that meet an input of this size in no window."""
        kernel, before = [], []
        axes = zip(space, self.kernel, self.strides, self.dilations, self.before, self.output, strict=True)
        for size, taps, stride, dilation, lead, count in axes:
            first = min(max(0, -((max(count - 1, 0) * stride - lead) // dilation)), taps - 1)
            last = max(min(taps - 1, (size - 1 + lead) // dilation), first)
            kernel.append(last - first + 1)
            before.append(lead - first * dilation)
        return Window(tuple(kernel), self.strides, self.dilations, tuple(before), self.output)


class Kernels(ABC):
    """Arguments are host arrays of any strides, possibly empty or read-only, and are never written to.

    They are float64 unless a method says otherwise. Results are new float64 arrays. Every sum is one chain in
    ascending order of its index, so that results do not depend on threads, vector width or device.
    """

    @abstractmethod
    def unary(self, name: Unary, x: Tensor) -> Tensor: ...

    @abstractmethod
    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        """Broadcasts. `max` and `min` propagate NaN."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        """[..., M, K] by [..., K, N] in any float types, broadcasting. With `absolute`, the sums of |terms|."""

    @abstractmethod
    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        """[N, C, *space] with [M, C / groups, *kernel], both in any float type. The bias is added last."""

    @abstractmethod
    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        """Over [N, C, *space]. `max` propagates NaN, and gives -inf for a window that misses the input."""

    @abstractmethod
    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """`axes` are sorted, not negative, and kept with length 1. An empty reduction gives the identity."""

    @abstractmethod
    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        """Inclusive running sum or product. `axis` is not negative."""

    def through_int8(self, x: Tensor, block: int) -> Tensor:
        """Marks where a target may round `x` to int8, in blocks along the last axis. Only a twin's kernels do."""
        return x

    # These two only move data. Operators call them because a tensor that stays on a GPU can't be written to.

    def surround(self, x: Tensor, shape: tuple[int, ...], place: tuple[slice, ...], fill: Any) -> Tensor:
        """A tensor with `x` at `place` and `fill` elsewhere. `x` may have any type, and any rank but 0."""
        y = np.full(shape, fill, x.dtype)
        y[place] = x
        return y

    def amend(self, y: Tensor, where: Tensor, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`y`, with the elementwise function(x) at the places `where`. As an exception, `y` may be written to."""
        y[where] = function(x[where])
        return y

    # The definitions below are in terms of those above. A device may fuse them, keeping the order of operations.

    def packed_matmul(self, a: Tensor, weight: Packed, form: Form) -> Tensor:
        """[M, K] by the transpose of [N, K]. Each sum lies within one panel, so their size changes no result."""
        count, length = weight.shape
        result, height = np.empty((len(a), count)), max(_PANEL // max(length, 1), 1)
        for top in range(0, count, height):
            panel = weight.widen(rows := slice(top, top + height))
            panel = np.abs(panel) if form == "absolute" else np.square(panel) if form == "squared" else panel
            result[:, rows] = self.matmul(a, panel.T)
        return result

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        powers = self.unary("exp", self.binary("sub", x, self.reduce("max", x, (axis,))))
        return self.binary("div", powers, self.reduce("sum", powers, (axis,)))

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
        """(x - mean) / sqrt(variance + epsilon) in two passes, then the mean and the variance with `axes` kept."""
        count = np.asarray(float(np.prod([x.shape[axis] for axis in axes])))
        mean = self.binary("div", self.reduce("sum", x, axes), count)
        centred = self.binary("sub", x, mean)
        variance = self.binary("div", self.reduce("sum", self.binary("mul", centred, centred), axes), count)
        deviation = self.unary("sqrt", self.binary("add", variance, np.asarray(epsilon)))
        return self.binary("div", centred, deviation), mean, variance

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """x * scale + shift, where both broadcast to the shape of `x`."""
        return self.binary("add", self.binary("mul", x, scale), shift)
