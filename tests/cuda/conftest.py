import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from refinterp.errors import BadInput
from refinterp.oracle.kernels.cuda import CudaKernels, runtime


@pytest.fixture
def gpu():
    try:
        return CudaKernels()
    except BadInput as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def record_launches():
    """In the simulator, notes the types that each kernel is launched with, so that test_without_gpu compiles those."""
    path, seen, launch = os.environ.get("RECORD_CUDA_LAUNCHES"), set(), runtime.launch

    def recording(name, blocks, threads, *arguments):
        assert blocks > 0 and 0 < threads <= 1024
        assert all(x.flags.c_contiguous and x.size for x in arguments if not np.isscalar(x))
        seen.add((name, tuple((type(x).__name__, 0) if np.isscalar(x) else (x.dtype.name, x.ndim) for x in arguments)))
        launch(name, blocks, threads, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        if path:
            patch.setattr(runtime, "launch", recording)
        yield
    if path:
        Path(path).write_text(json.dumps(sorted(seen)))


@pytest.fixture(autouse=True)
def one_shared_array_for_a_block(monkeypatch):
    """numba's simulator looks a shared array up and then creates it, so two threads can each get their own."""

    def array(self, shape, dtype):
        return self._allocations.setdefault(sys._getframe(1).f_lineno, np.full(shape, np.nan, dtype))

    if runtime.SIMULATED:
        monkeypatch.setattr("numba.cuda.simulator.kernelapi.FakeCUDAShared.array", array)
