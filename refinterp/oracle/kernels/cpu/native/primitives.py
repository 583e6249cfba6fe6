"""What kernels need and numba's Python lacks: pointers, exact FMA, bit casts and calls to the C library."""

from collections.abc import Callable
from typing import Any, NewType

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD, DOUBLE, INT32 = ir.IntType(64), ir.DoubleType(), ir.IntType(32)
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INLINE: dict[str, Any] = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

Address = NewType("Address", int)
"""An array of any strides and float type, as the address of its first element."""


class Doubles(list[float]):
    """A pointer to float64 values."""


class Words(list[int]):
    """A pointer to int64 values."""


def inline(function: Callable[..., Any]) -> Any:
    return numba.njit(function, **_INLINE)


def primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)`, which writes LLVM code, callable from kernels.

    `result` is its numba type, or the index of the argument whose type it shares. A list stands for a tuple.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, packed[0]))
            if isinstance(value, list):
                return context.make_tuple(builder, signature.return_type, value)
            return context.get_dummy_value() if signature.return_type == types.void else value

        def declare(_: Any, *arguments: Any) -> Any:
            returned = arguments[result] if isinstance(result, int) else result
            return returned(types.StarArgTuple.from_types(arguments)), generate

        declare.__name__ = emit.__name__
        return intrinsic(declare)

    return define


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_math(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """One of LLVM's own functions, on numbers or on vectors."""
    kind = arguments[0].type
    suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
    return call(builder, f"llvm.{name}.{suffix}", kind, *arguments)


def from_c_library(name: str) -> Any:
    return primitive(types.float64)(lambda builder, *arguments: call(builder, name, DOUBLE, *arguments))


@primitive(0)
def fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, rounded once on every processor."""
    return emit_math(builder, "fma", a, b, c)


@primitive(types.UniTuple(types.int64, 2))
def split(builder: ir.IRBuilder, index: ir.Value, size: ir.Value) -> list[ir.Value]:
    """`divmod` for an index that is not negative and a size that is positive."""
    return [builder.udiv(index, size), builder.urem(index, size)]


@primitive(types.int64)
def least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """`min` of two integers, which compiles much faster than the builtin."""
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@primitive(0)
def advance(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value) -> ir.Value:
    return builder.gep(pointer, [count])


@primitive(types.int64)
def address_of(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.ptrtoint(pointer, WORD)


@primitive(types.CPointer(types.float64))
def doubles_at(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, DOUBLE.as_pointer())


@primitive(types.CPointer(types.int64))
def as_words(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.bitcast(pointer, WORD.as_pointer())


@primitive(types.void)
def run_kernel(builder: ir.IRBuilder, kernel: ir.Value, *arguments: ir.Value) -> None:
    """Calls the machine code at an address, with the arguments of `library.Kernel.call`."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), arguments)


def emit_data_of(builder: ir.IRBuilder, array: ir.Value) -> ir.Value:
    """From the address of an array object to that of its data, which NumPy's ABI puts right after the header."""
    return builder.load(builder.inttoptr(builder.add(array, WORD(object.__basicsize__)), WORD.as_pointer()))


data_of = primitive(types.int64)(emit_data_of)


@primitive(types.boolean)
def is_set(builder: ir.IRBuilder, flag: ir.Value) -> ir.Value:
    """Reads a word that another thread may write at any time."""
    return builder.icmp_signed("!=", builder.load_atomic(flag, "monotonic", 8), WORD(0))


def _prefetch(writes: int) -> Any:
    def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
        pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(writes), INT32(2), INT32(1))

    return primitive(types.void)(prefetch)


# These ask for the cache line at any address, valid or not. The second also takes it away from other cores.
prefetch, prefetch_for_writing = _prefetch(0), _prefetch(1)
