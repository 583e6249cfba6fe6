"""The kernel interface on an NVIDIA GPU. This module shapes the launches; the kernels are in its siblings."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from refinterp.model.dtypes import FLOAT64
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cuda import elementwise, gemm, reductions, runtime  # noqa: F401  (define the kernels)
from refinterp.oracle.kernels.cuda.indexing import geometry, layout
from refinterp.oracle.kernels.cuda.memory import DeviceMemory, Strided
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window

Shape = tuple[int, ...]


class CudaKernels(Kernels):
    """Weights stay on the device, in up to half of the memory that is free at the start."""

    def __init__(self) -> None:
        runtime.require_device()
        self.launches = 0
        self.memory = DeviceMemory(runtime.free_memory() // 2)

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        return self._elementwise(f"unary {name}", x)

    def binary(self, name: Binary, a: Tensor, b: Tensor) -> Tensor:
        return self._elementwise(f"binary {name}", a, b)

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return self._elementwise("affine", x, scale, shift)

    def reduce(self, name: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return self._along(f"reduce {name}", [_reduced(x.shape, axes)], self.memory.upload(x), axes)[0]

    def accumulate(self, name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
        return self._along(f"accumulate {name}", [x.shape], self.memory.upload_dense(x), (axis,))[0]

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return self._along("softmax", [x.shape], self.memory.upload_dense(x), (axis,))[0]

    def standardize(self, x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
        shapes = [x.shape, _reduced(x.shape, axes), _reduced(x.shape, axes)]
        y, mean, variance = self._along("standardize", shapes, self.memory.upload_dense(x), axes, float(epsilon))
        return y, mean, variance

    def pool(self, name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
        source, shape = self.memory.upload(x), x.shape[:2] + window.output
        tables = source.layout((0, 1)), geometry(window, x.shape[2:], source.strides[2:])
        arguments = source.data, *tables, prod(window.output), prod(window.kernel)
        return self._run(f"pool {name}", [shape], prod(shape), arguments)[0]

    def matmul(self, a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        left, right = (self.memory.upload(np.broadcast_to(x, batch + x.shape[-2:])) for x in (a, b))
        pointwise = Window(kernel=(1,), strides=(1,), dilations=(1,), before=(0,), output=b.shape[-1:])
        return self._product((*batch, a.shape[-2], b.shape[-1]), len(batch), left, right, None, pointwise, absolute)

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False
    ) -> Tensor:
        filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
        left = self.memory.upload(np.broadcast_to(filters, (len(x), *filters.shape)))
        right = self.memory.upload(x.reshape(len(x), groups, w.shape[1], *x.shape[2:]))
        return self._product((len(x), len(w), *window.output), 2, left, right, bias, window, absolute)

    def _product(
        self, shape: Shape, rank: int, a: Strided, b: Strided, bias: Tensor | None, window: Window, absolute: bool
    ) -> Tensor:
        """[*batch, rows, channels, *kernel] with [*batch, channels, *space], where the batch has `rank` axes."""
        batches, rows, columns = prod(a.shape[:rank]), a.shape[rank], prod(window.output)
        bias = np.empty(0) if bias is None else bias
        arguments = (
            *(a.data, a.layout(range(rank)), a.strides[rank], a.layout(range(rank + 1, len(a.shape)))),
            *(b.data, b.layout(range(rank)), b.strides[rank]),
            geometry(window, b.shape[rank + 1 :], b.strides[rank + 1 :]),
            *(self.memory.upload_dense(bias).data, len(bias)),
            *(batches, rows, columns, prod(a.shape[rank + 1 :]), prod(window.kernel), absolute),
        )
        tiles = batches * gemm.count_tiles(rows) * gemm.count_tiles(columns)
        return self._run("gemm", [shape], tiles * gemm.THREADS, arguments, gemm.THREADS)[0]

    def _elementwise(self, name: str, *operands: Tensor) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        sources = [self.memory.upload(np.broadcast_to(x, shape)) for x in operands]
        arguments = [part for x in sources for part in (x.data, layout(x.shape, x.strides))]
        return self._run(name, [shape], prod(shape), arguments)[0]

    def _along(self, name: str, shapes: list[Shape], x: Strided, axes: tuple[int, ...], *more: float) -> list[Tensor]:
        starts = x.layout(axis for axis in range(len(x.shape)) if axis not in axes)
        lines, length = prod(_reduced(x.shape, axes)), prod(x.shape[axis] for axis in axes)
        return self._run(name, shapes, lines, (x.data, starts, x.layout(axes), lines, length, *more))

    def _run(
        self, name: str, shapes: list[Shape], threads: int, arguments: Sequence[Any], block: int = runtime.BLOCK_THREADS
    ) -> list[Tensor]:
        """A kernel takes its flat results first, then `arguments`, of which the tuples are tables."""
        require_size(shapes[0])
        results = [np.empty(shape, FLOAT64) for shape in shapes]
        if any(result.size for result in results):  # a launch with no threads is an error
            outputs = [runtime.allocate(result.size, FLOAT64) for result in results]
            inputs = [self.memory.table(x) if isinstance(x, tuple) else x for x in arguments]
            runtime.launch(name, -(-threads // block), block, *outputs, *inputs)
            self.launches += 1
            for output, result in zip(outputs, results, strict=True):
                if result.size:
                    output.copy_to_host(result.reshape(-1))
        return results


def _reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))
