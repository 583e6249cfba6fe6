"""A GPU must give the CPU's bits on a few small problems before it is trusted."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from refinterp.errors import BadInput, LimitExceeded
from refinterp.oracle.kernels import forks
from refinterp.oracle.kernels.cuda import gemm, rows, runtime
from refinterp.oracle.kernels.cuda.buffers import Device
from refinterp.oracle.kernels.cuda.resident import ResidentKernels
from refinterp.oracle.kernels.interface import Kernels, Window

_EXP_ULPS = 16
"""The devices have exponentials of their own, and a softmax divides one by a sum of them."""


def require_right_results() -> None:
    if failure := _failure():
        raise BadInput(
            f"can't use the cuda device: it failed its self-test, in which {failure}. "
            "Use the cpu device, and check the GPU, its driver and the `cuda` extra"
        )


@cache
def _failure() -> str | None:
    with forks.postponed:
        from refinterp.oracle.kernels.cpu import CpuKernels

    cpu, gpu = CpuKernels(), ResidentKernels(Device(capacity=0))
    for name, (problem, ulps) in _problems().items():
        with np.errstate(all="ignore"):
            expected = problem(cpu)
            try:
                got = gpu.fetch(problem(gpu))
            except LimitExceeded:
                raise
            except Exception as error:  # the compiler and the driver have many classes of their own
                cause = " ".join(str(error).split())[:300]
                return f"{name} did not compile or run ({type(error).__name__}: {cause})"
        # Among finite numbers of one sign, the difference of the bits counts ulps.
        distance = np.abs(got.view(np.int64) - expected.view(np.int64))
        if wrong := np.count_nonzero((np.signbit(got) != np.signbit(expected)) | (distance > ulps)):
            return f"{wrong} of the {got.size} results of {name} differ from the CPU's"
    return None


def _problems() -> dict[str, tuple[Callable[[Kernels], Any], int]]:
    """Each with the ulps that it may be off by. Sizes end just beyond a tile, so that every edge is met."""
    normal = np.random.default_rng(0).standard_normal
    a, b = normal((gemm.TILE + 1, gemm.SIDE + 1)), normal((gemm.TILE + 2, gemm.SIDE + 1), np.float32).T
    image, filters, bias = normal((1, 2, 4, 3)), normal((2, 2, 2, 2), np.float32), normal(2)
    window = Window(kernel=(2, 2), strides=(2, 1), dilations=(1, 1), before=(1, 0), output=(3, 2))
    lines = normal((rows.ROWS + 1, runtime.BLOCK_THREADS + 3))
    # Fused, (1 + e)(1 - e) - 1 is not 0. The other product is subnormal.
    x, scale, shift = np.array([[1 + 2.0**-30, 1e-300], [1 - 2.0**-30, 1e-15], [-1, 0]])
    return {
        "a product and a sum": (lambda k: k.affine(x, scale, shift), 0),
        "a matrix product": (lambda k: k.matmul(a, b), 0),
        "a convolution": (lambda k: k.conv(image, filters, bias, window, 1), 0),
        "a depthwise convolution": (lambda k: k.conv(image, filters[:, :1], bias, window, 2), 0),
        "a normalisation": (lambda k: k.standardize(lines, (1,), 1e-5)[0], 0),
        "a softmax": (lambda k: k.softmax(lines, 1), _EXP_ULPS),
        "a gather and a reshape": (lambda k: k.affine(lines, lines, lines)[:, np.array([2, -1, 0])].T.reshape(-1), 0),
    }
