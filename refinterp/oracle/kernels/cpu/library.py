"""Kernels as machine code: compiled by numba on first use, kept on disk, and from then on loaded without numba.

numba's own cache would cost most of a second per process, and misses a change to a helper in another file.
"""

import ctypes
import hashlib
import importlib.metadata
import os
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeAlias, TypeVar

import llvmlite
import llvmlite.binding as llvm

from refinterp import progress
from refinterp.cache import cache_folder
from refinterp.oracle.kernels import forks
from refinterp.oracle.kernels.cpu import host

Name: TypeAlias = tuple[str | int, ...]
"""A module of the `native` package, a function there that builds a kernel, and that function's arguments."""

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_T = TypeVar("_T")


class Kernel:
    """`call(arguments, first, last, scratch)` runs a range of tasks, and releases the GIL meanwhile."""

    def __init__(self, address: int) -> None:
        self.address, self.call = address, _ENTRY(address)


@cache
def load(name: Name) -> Kernel:
    symbol = "_".join(map(str, name))
    with forks.postponed:
        engine = _engine()
        if not engine.get_function_address(symbol):
            engine.add_object_file(llvm.ObjectFileRef.from_data(_machine_code(name, symbol)))
            engine.finalize_object()
        return Kernel(engine.get_function_address(symbol))


@cache
def _engine() -> llvm.ExecutionEngine:
    return keep_for_ever(llvm.create_mcjit_compiler(llvm.parse_assembly(""), host.target_machine()))


def keep_for_ever(value: _T) -> _T:
    """For what a helper thread may still be using while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _machine_code(name: Name, symbol: str) -> bytes:
    with suppress(OSError, RuntimeError):
        stored = (_folder() / symbol).read_bytes()
        checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if hashlib.sha256(code).digest() == checksum:  # else half written, or damaged
            return code
    _announce()
    progress.working("compiling kernels")
    from refinterp.oracle.kernels.cpu.native.compiler import compile_kernel

    code = compile_kernel(name, symbol)
    with suppress(OSError, RuntimeError):  # with no home, or a read-only one, every process compiles for itself
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / symbol).write_bytes(hashlib.sha256(code).digest() + code)
    return code


@cache
def _announce() -> None:
    """Later runs add a kernel now and then, which is too quick to deserve a message."""
    with suppress(OSError, RuntimeError):
        if _folder().exists():
            return
    progress.announce("Compiling kernels for this processor. That takes some seconds, and later runs reuse them.")


@cache
def _folder() -> Path:
    """Named after everything that the machine code depends on. Python's ABI counts, since kernels read arrays."""
    compilers = importlib.metadata.version("numba"), llvmlite.__version__
    python = sysconfig.get_config_var("SOABI"), object.__basicsize__
    digest = hashlib.sha256(repr((compilers, python, llvm.get_process_triple(), host.target(), host.tile())).encode())
    here = Path(__file__).parent
    for source in [here / "host.py", *sorted(here.glob("native/*.py"))]:
        digest.update(source.read_bytes())
    return Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder(), "kernels", digest.hexdigest()[:16])
