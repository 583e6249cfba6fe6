"""The kernel interface on an NVIDIA GPU."""

from typing import Literal

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cuda import functions, runtime  # noqa: F401  (functions registers itself)
from refinterp.oracle.kernels.cuda.buffers import Device
from refinterp.oracle.kernels.cuda.resident import ResidentKernels
from refinterp.oracle.kernels.cuda.selftest import require_right_results
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window


class CudaKernels(Kernels):
    """Every result is fetched, for callers that read them all. Those of `resident` stay on the device.

    Weights stay there too, in up to half of the memory that is free at the start.
    """

    def __init__(self) -> None:
        runtime.require_device()
        require_right_results()
        self.device = Device(runtime.free_memory() // 2)
        self.resident = ResidentKernels(self.device)
        self._fetch = self.resident.fetch

    @property
    def launches(self) -> int:
        return self.device.launches

    @property
    def bus_bytes(self) -> int:
        return self.device.memory.moved

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        return self._fetch(self.resident.unary(name, x))

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        return self._fetch(self.resident.binary(name, a, b))

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return self._fetch(self.resident.affine(x, scale, shift))

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        return self._fetch(self.resident.matmul(a, b, absolute=absolute))

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        return self._fetch(self.resident.conv(x, w, bias, window, groups, absolute=absolute))

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        return self._fetch(self.resident.pool(name, x, window))

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return self._fetch(self.resident.reduce(name, x, axes))

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        return self._fetch(self.resident.accumulate(name, x, axis))

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return self._fetch(self.resident.softmax(x, axis))

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
        y, mean, variance = map(self._fetch, self.resident.standardize(x, axes, epsilon))
        return y, mean, variance
