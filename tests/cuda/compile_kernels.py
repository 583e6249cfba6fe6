"""Compiles kernels as a launch would, but with no GPU. It runs in an environment that has the `cuda` extra.

    python -m tests.cuda.compile_kernels LAUNCHES.json FOLDER

For each launch and architecture it prints a line of JSON: NVVM's PTX, what ptxas says of it, and for a product the
instructions of the binary that numba-cuda would load.
"""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba.cuda.codegen
import numba.cuda.dispatcher
import numpy as np
import nvidia
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from refinterp.oracle.kernels.cuda import CudaKernels, runtime  # noqa: F401  (defines the kernels)

ARCHITECTURES = {"sm_80": (8, 0, ""), "sm_90a": (9, 0, "a")}  # as numba-cuda names an A100 and an H100
TOOLS = Path(next(iter(nvidia.__path__)), "cu13", "bin")


def tool(name, *arguments):
    done = subprocess.run([TOOLS / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def main(launches, folder):
    # The first two ask the GPU for its architecture, and the third would load the binary into it.
    numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    numba.cuda.codegen.CUDACodeLibrary._ensure_cc = lambda self, cc: cc or ARCHITECTURES["sm_80"]
    numba.cuda.dispatcher._Kernel.bind = lambda self: None
    source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
    for name, arguments in json.loads(Path(launches).read_text()):
        elements = [(from_dtype(np.dtype(dtype)), rank) for dtype, rank in arguments]
        signature = tuple(types.Array(element, rank, "C") if rank else element for element, rank in elements)
        library = runtime.KERNELS[name].compile(signature).library
        assert not library._lto, "the PTX is not what would run"
        for architecture, cc in ARCHITECTURES.items():
            source.write_text(ptx := library.get_asm_str(cc))
            report = tool("ptxas", "--verbose", f"--gpu-name={architecture}", source, "-o", binary)
            binary.write_bytes(library.get_cubin(cc).code)
            sass = tool("nvdisasm", "--print-code", binary) if name == "gemm" else ""
            print(json.dumps({"name": name, "architecture": architecture, "ptx": ptx, "report": report, "sass": sass}))


if __name__ == "__main__":
    main(*sys.argv[1:])
