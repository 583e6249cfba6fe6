import json
import os
from pathlib import Path

import numpy as np
import pytest

from refinterp.errors import BadInput
from refinterp.oracle.kernels.cuda import CudaKernels, runtime
from refinterp.oracle.kernels.cuda.tensors import DeviceTensor
from tests.cuda.simulator import make_strict


@pytest.fixture
def gpu():
    try:
        return CudaKernels()
    except BadInput as error:
        if runtime.cuda.is_available():  # a failed self-test is no reason to skip
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def record_launches():
    """In the simulator, notes the types that each kernel is launched with, so that those are compiled."""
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


@pytest.fixture(scope="session", autouse=True)
def strict_simulator():
    with pytest.MonkeyPatch.context() as patch:
        if runtime.SIMULATED:
            make_strict(patch)
        yield


@pytest.fixture
def on_device(gpu):
    """Gives an array as a tensor that exists only on the device, as a kernel's result does."""
    return lambda x: DeviceTensor(gpu.device.view_of(x).copy(), x.dtype)
