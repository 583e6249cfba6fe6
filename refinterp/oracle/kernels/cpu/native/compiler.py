"""Turns a kernel into self-contained machine code."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types

from refinterp.errors import BadInput
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.native.primitives import (
    OPTIONS,
    WORD,
    Address,
    Doubles,
    Words,
    emit_data_of,
    inline,
    primitive,
)

_TYPES = {int: types.int64, Address: types.int64, Doubles: types.CPointer(types.float64)}
_TYPES[Words] = types.CPointer(types.int64)


def compile_kernel(name: tuple[Any, ...], symbol: str) -> bytes:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise BadInput("refinterp's kernels can't be compiled while NUMBA_DISABLE_JIT is set; unset it")
    module, builder, *options = name
    kernel = getattr(importlib.import_module(f"{__package__}.{module}"), builder)(*options)
    unpack, run = _unpacker(kernel), inline(kernel)

    @numba.cfunc(types.void(_TYPES[Words], types.int64, types.int64, _TYPES[Doubles]), **OPTIONS)
    def entry(arguments: Words, first: int, last: int, scratch: Doubles) -> None:
        for task in range(first, last):
            run(task, scratch, *unpack(arguments))

    return _emit(llvm.parse_assembly(entry.inspect_llvm()), entry.native_name, symbol)


def _unpacker(kernel: Callable[..., None]) -> Any:
    """Reads the arguments that `threads.Job` has packed."""
    annotations = [parameter.annotation for parameter in inspect.signature(kernel).parameters.values()][2:]
    result = types.Tuple([_TYPES[annotation] for annotation in annotations])

    @primitive(result)
    def unpack(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
        values = []
        for index, annotation in enumerate(annotations):
            value = builder.load(builder.gep(words, [WORD(index)]))
            if annotation is not int:
                value = emit_data_of(builder, value)
            if annotation in (Doubles, Words):
                value = builder.inttoptr(value, (WORD if annotation is Words else ir.DoubleType()).as_pointer())
            values.append(value)
        return values

    return unpack


def _emit(module: llvm.ModuleRef, entry: str, symbol: str) -> bytes:
    """With everything but the entry private, LLVM sees that nothing fails, and drops numba's error handling."""
    for value in (*module.functions, *module.global_variables):
        if value.name == entry:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    machine = host.target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.name.startswith(("numba_", "NRT_", "Py", "_Py")):
            raise RuntimeError(f"the kernel {symbol} needs {value.name}, which a later process would lack")
    return bytes(machine.emit_object(module))
