"""What can be shown with no GPU: the kernels are right in numba's simulator, and they compile for a real one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from refinterp.oracle.kernels.cuda import runtime

HERE = Path(__file__).parent


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, cwd=HERE.parents[1], capture_output=True, text=True)


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    """The run of the gpu tests in the simulator, and the kernels that it launched, with their argument types."""
    launches = tmp_path_factory.mktemp("simulation") / "launches.json"
    # Simulated threads wait at a barrier for Python to switch threads, which it does every 5 ms by default.
    script = "import sys, pytest; sys.setswitchinterval(1e-5); sys.exit(pytest.main())"
    options = "-q", "-m", "gpu", "-p", "no:cacheprovider"
    run = python("-c", script, HERE, *options, NUMBA_ENABLE_CUDASIM="1", RECORD_CUDA_LAUNCHES=str(launches))
    assert launches.exists(), run.stdout + run.stderr
    return run, json.loads(launches.read_text())


def test_gpu_tests_pass_in_the_simulator(simulation):
    run, launches = simulation
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr
    assert {name for name, _ in launches} == runtime.KERNELS.keys()


def compile_ptx(name, arguments):
    elements = [(numba.from_dtype(np.dtype(dtype)), rank) for dtype, rank in arguments]
    signature = tuple(numba.types.Array(element, rank, "C") if rank else element for element, rank in elements)
    with pytest.MonkeyPatch.context() as patch:  # for the functions that a kernel calls, numba asks the GPU for `cc`
        patch.setattr(runtime.cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
        return runtime.cuda.compile_ptx(runtime.KERNELS[name].py_func, signature, cc=(9, 0))[0]


def test_every_kernel_compiles_for_sm_90_and_fuses_only_on_purpose(simulation):
    if not runtime.cuda.cudadrv.nvvm.is_available() and os.environ.get("CI") != "true":
        pytest.skip("NVIDIA's NVVM compiler is not installed")
    _, launches = simulation
    assert {name for name, _ in launches} == runtime.KERNELS.keys()
    for name, arguments in launches:
        ptx = compile_ptx(name, arguments)
        assert ".target sm_90" in ptx and ".entry" in ptx, name
        if not name.startswith(("unary", "binary pow", "softmax")):  # the polynomials of NVIDIA's library are fused
            assert ("fma.rn.f64" in ptx) == (name == "gemm"), name
            # The assembler may fuse what has no rounding mode, and nothing may be computed in float32.
            assert not re.search(r"\b(add|sub|mul)\.f64|\b(add|sub|mul|div|fma)[.\w]*\.f32", ptx), name


def test_without_a_gpu_the_error_says_so():
    script = "from refinterp.oracle.kernels.cuda import CudaKernels; CudaKernels()"
    run = python("-c", script, NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
    assert "BadInput: can't use the cuda device: it needs an NVIDIA GPU" in run.stderr
