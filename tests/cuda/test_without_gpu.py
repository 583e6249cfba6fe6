"""What can be shown with no GPU: the kernels are right in numba's simulator, and they compile for a real one."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numba
import numpy as np
import onnx
import pytest

from refinterp.oracle.kernels.cuda import runtime
from refinterp.oracle.kernels.interface import Unary
from refinterp.targets.catalog import Recipe
from refinterp.targets.install.environments import build
from tests.models import make_model, node, normal

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

# Simulated threads wait at a barrier for Python to switch threads, which it does every 5 ms by default.
PYTEST = "import sys, pytest; sys.setswitchinterval(1e-5); sys.exit(pytest.main())"


def python(*arguments, program=sys.executable, **environment):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)


def simulate(*arguments, **options):
    return python("-c", PYTEST, "-q", "-p", "no:cacheprovider", *arguments, NUMBA_ENABLE_CUDASIM="1", **options)


def assert_passed(run):
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    """A file with the kernels that the tests of single kernels launch in the simulator, and their argument types."""
    path = tmp_path_factory.mktemp("simulation") / "launches.json"
    assert_passed(simulate(HERE / "test_kernels.py", HERE / "test_tensors.py", RECORD_CUDA_LAUNCHES=str(path)))
    return path


def test_every_kernel_is_right_in_the_simulator(launches):
    assert {name for name, _ in json.loads(launches.read_text())} == runtime.KERNELS.keys()


@pytest.mark.parametrize("module", ["test_memory.py", "test_models.py", "test_operators.py"])
def test_in_the_simulator(module):
    assert_passed(simulate(HERE / module))


@pytest.mark.slow
def test_blocks_of_a_gpus_size_in_the_simulator():
    """The self-test comes first, and its products cross every edge of a tile."""
    assert_passed(simulate(HERE / "test_kernels.py", "-k", "rows_beyond_one_block", REFINTERP_SIMULATE_FULL_BLOCKS="1"))


# Planted faults


def with_fault(folder, module, right, wrong):
    """Gives the start of a script in which a module of the CUDA package has other source."""
    source = (ROOT / "refinterp/oracle/kernels/cuda" / module).read_text()
    assert right in source
    (folder / module).write_text(source.replace(right, wrong, 1))
    return f"""
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == "refinterp.oracle.kernels.cuda.{module.removesuffix(".py")}":
            return importlib.util.spec_from_file_location(name, {str(folder / module)!r})
sys.meta_path.insert(0, Finder)
sys.setswitchinterval(1e-5)
"""


FAULTS = {
    "a matrix product": ("gemm.py", "fma(a, b[3], sums[3])", "add(a * b[3], sums[3])"),
    "a normalisation": ("rows.py", "tile[thread, i])", "tile[thread, at_most(BLOCK_THREADS, length - first) - 1 - i])"),
    "a product and a sum did not compile or run": ("elementwise.py", "y[i] = add(mul(", "y[i] = missing(mul("),
}


@pytest.mark.parametrize("symptom", FAULTS)
def test_a_gpu_that_fails_the_self_test_is_refused(tmp_path, symptom):
    """The first two only round otherwise: one product is not fused, and one sum runs backwards."""
    onnx.save(make_model([node("Exp", "x", "y")], {"x": normal(2)}), model := tmp_path / "m.onnx")
    script = with_fault(tmp_path, *FAULTS[symptom]) + "from refinterp.cli.main import main; main()"
    run = python("-c", script, "run", model, "--device", "cuda", NUMBA_ENABLE_CUDASIM="1")
    message = " ".join(run.stderr.split())
    assert run.returncode == 2 and "failed its self-test" in message and symptom in message, run.stderr


HIDDEN_FAULTS = {
    "a race for element": ("gemm.py", "cuda.syncthreads()\n\n        row,", "\n\n        row,"),
    "different barriers": (
        "rows.py",
        "totals[thread] = total\n        cuda.syncthreads()",
        "totals[thread] = total\n            cuda.syncthreads()\n        else:\n            cuda.syncthreads()",
    ),
}


@pytest.mark.parametrize("symptom", HIDDEN_FAULTS)
def test_the_simulator_sees_what_would_fail_only_on_hardware(tmp_path, symptom):
    script = with_fault(tmp_path, *HIDDEN_FAULTS[symptom]) + PYTEST
    options = "-q", "--tb=line", "-p", "no:cacheprovider", "-k", "test_matmul_beyond_one_block"
    run = python("-c", script, HERE / "test_kernels.py", *options, NUMBA_ENABLE_CUDASIM="1")
    assert run.returncode == 1 and symptom in run.stdout, run.stdout + run.stderr


# Compilation


def assert_fuses_only_on_purpose(name, ptx):
    has_polynomial = name.removeprefix("unary ") in set(get_args(Unary)) - {"sqrt"} or name in ("binary pow", "softmax")
    if not has_polynomial:  # those of NVIDIA's library are fused
        assert ("fma.rn.f64" in ptx) == (name in ("gemm", "depthwise")), name
        # The assembler may fuse what has no rounding mode, and nothing may be computed in float32 or flushed to zero.
        assert not re.search(r"\b(add|sub|mul)\.f64|\b(add|sub|mul|div|fma)[.\w]*\.f32|\.ftz|\.approx", ptx), name


def test_every_kernel_compiles_with_numbas_own_target(launches, monkeypatch):
    if not runtime.cuda.cudadrv.nvvm.is_available() and os.environ.get("CI") != "true":
        pytest.skip("NVIDIA's NVVM compiler is not installed")
    # For the functions that a kernel calls, numba asks the GPU for `cc`.
    gpu = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(runtime.cuda.dispatcher, "get_current_device", lambda: gpu)
    for name, arguments in dict(json.loads(launches.read_text())).items():
        elements = [(numba.from_dtype(np.dtype(dtype)), rank) for dtype, rank in arguments]
        signature = tuple(numba.types.Array(element, rank, "C") if rank else element for element, rank in elements)
        ptx = runtime.cuda.compile_ptx(runtime.KERNELS[name].py_func, signature, cc=(9, 0))[0]
        assert ".target sm_90" in ptx and ".entry" in ptx, name
        assert_fuses_only_on_purpose(name, ptx)


@pytest.fixture(scope="module")
def with_extra():
    """A Python newer than 3.11, with what `pip install ".[cuda]"` brings, NVIDIA's ptxas and its disassembler."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["cuda"]]
    tools = ["cuda-toolkit[nvcc]", "nvidia-cuda-nvdisasm"]
    return build(Recipe("cuda", ["3.13", "3.12"], requirements + tools), "the cuda extra").python


def assert_pure_inner_loop(sass):
    """From its first multiplication to its last, the product kernel does nothing else but read its tiles."""
    instructions = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?([A-Z0-9]+)", sass)
    products = [i for i, name in enumerate(instructions) if name == "DFMA"]
    counts = Counter(instructions[products[0] : products[-1] + 1])
    assert counts.pop("DFMA") == 16 * 4 * 4 and counts.pop("LDS") <= 16 * 8
    assert counts.total() <= 8 and "BRA" not in counts, counts  # the scheduler may move in a few of their neighbours
    assert not {"LDL", "STL"} & set(instructions)


@pytest.mark.slow
@pytest.mark.parametrize("third", range(3))
def test_every_kernel_assembles_with_the_extras_compiler(launches, with_extra, tmp_path, third):
    share = json.loads(launches.read_text())[third::3]
    (listed := tmp_path / "launches.json").write_text(json.dumps(share))
    run = python("-m", "tests.cuda.compile_kernels", listed, tmp_path, program=with_extra, NUMBA_ENABLE_CUDASIM="0")
    assert run.returncode == 0, run.stderr
    built = [SimpleNamespace(**json.loads(line)) for line in run.stdout.splitlines()]
    wanted = [(name, architecture) for name, _ in share for architecture in ("sm_80", "sm_90a")]
    assert [(kernel.name, kernel.architecture) for kernel in built] == wanted
    for kernel in built:
        assert f".target {kernel.architecture}" in kernel.ptx
        assert_fuses_only_on_purpose(kernel.name, kernel.ptx)
        assert int(re.search(r"(\d+) bytes smem|$", kernel.report)[1] or 0) <= 48 * 1024
        if kernel.name in ("gemm", "depthwise"):
            assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in kernel.report, kernel.report
        if kernel.name == "gemm":
            assert_pure_inner_loop(kernel.sass)


def test_without_a_gpu_the_error_says_so():
    script = "from refinterp.oracle.kernels.cuda import CudaKernels; CudaKernels()"
    run = python("-c", script, NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
    assert "BadInput: can't use the cuda device: it needs an NVIDIA GPU" in run.stderr
