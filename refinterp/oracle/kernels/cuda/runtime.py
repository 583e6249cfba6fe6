"""The one place that imports numba's CUDA target: the built-in one, numba-cuda if installed, or the simulator."""

import ctypes
import ctypes.util
import math
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba import cuda as _cuda

from refinterp.errors import BadInput, LimitExceeded

cuda: Any = _cuda  # most of its names exist only in compiled code

DeviceArray: TypeAlias = Any
Kernel: TypeAlias = Any
Scalar: TypeAlias = Callable[..., float]

SIMULATED = bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]

SMALL_BLOCKS = SIMULATED and not os.environ.get("REFINTERP_SIMULATE_FULL_BLOCKS")
"""The simulator pays for each thread with a real one, so its blocks are smaller than a GPU's."""
BLOCK_THREADS = 4 if SMALL_BLOCKS else 128
_MAX_BLOCKS = 2 if SIMULATED else 65535  # kernels stride over their work, so any grid is right

_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY

# By default numba-cuda optimises again as it links. Without that, the PTX that the tests read is what runs.
_OPTIONS = {"lto": False} if not SIMULATED and getattr(cuda, "implementation", "") == "NVIDIA" else {}

KERNELS: dict[str, Kernel] = {}
"""Every kernel by name. Nothing else can be launched."""

LOCK = threading.RLock()
"""One thread at a time launches or uploads."""

F = TypeVar("F", bound=Callable[..., Any])


def device_function(function: F) -> F:
    """Only kernels can call it. In the simulator, it can use `cuda` only if its kernel is in the same module."""
    return function if SIMULATED else cuda.jit(function, device=True)


def kernel(name: str) -> Callable[[Callable[..., None]], None]:
    def register(function: Callable[..., None]) -> None:
        KERNELS[name] = cuda.jit(function, **_OPTIONS)

    return register


def launch(name: str, blocks: int, threads: int, *arguments: Any) -> None:
    """Returns before the kernel ends. All kernels and copies share one stream, so they keep their order."""
    with LOCK:
        with warnings.catch_warnings(action="ignore"):  # numba warns of low occupancy on every small tensor
            configured = KERNELS[name][min(blocks, _MAX_BLOCKS), threads]
        configured(*arguments)


def libdevice(name: str) -> Scalar:
    """A float64 function of NVIDIA's math library, or in the simulator the host's equivalent."""
    if not SIMULATED:
        from numba.cuda import libdevice as functions

        return getattr(functions, name)
    if name == "fma_rn":  # the simulator's own fma rounds twice
        prototype = ctypes.PYFUNCTYPE(*[ctypes.c_double] * 4)
        return prototype(("fma", ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")))
    renamed = {"dadd_rn": np.add, "dmul_rn": np.multiply, "ddiv_rn": np.divide}
    return np.errstate(all="ignore")(renamed.get(name) or getattr(np, name, None) or getattr(math, name))


def require_device() -> None:
    if not SIMULATED and (missing := _missing()):
        raise BadInput(f"can't use the cuda device: {missing}. The cpu device needs no GPU")


def _missing() -> str | None:
    if cuda.is_available():
        return None
    if error := cuda.cuda_error():
        return f"it needs an NVIDIA GPU and its driver ({error.strip().splitlines()[0].rstrip('.:')})"
    return "NVIDIA's NVVM compiler was not found; install refinterp with its `cuda` extra"


def free_memory() -> int:
    """In bytes."""
    return 2**30 if SIMULATED else cuda.current_context().get_memory_info().free


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
    """It may be dropped while a kernel still reads it: the driver waits for the stream before it frees memory."""
    try:
        return cuda.device_array(shape, dtype)
    except Exception as error:  # the simulator lacks the driver's error class
        if getattr(error, "code", None) == _OUT_OF_MEMORY:
            raise LimitExceeded("the GPU is out of memory; use a smaller input, or the cpu device") from error
        raise
