"""Widens blocks of packed codes, by looking each byte up in a table."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from refinterp.oracle.kernels.cpu.native.primitives import (
    DOUBLE,
    INT32,
    WORD,
    Address,
    Doubles,
    Words,
    advance,
    is_set,
    least,
    primitive,
)


def dequantize(per_byte: int) -> Callable[..., None]:
    """The `per_byte` values of one byte are worked out together, as a short vector."""
    kind = ir.VectorType(DOUBLE, per_byte)

    @primitive(types.void)
    def widen_byte(builder: ir.IRBuilder, target: ir.Value, address: ir.Value, table: ir.Value, *of: ir.Value) -> None:
        firsts = (builder.insert_element(kind(ir.Undefined), x, INT32(0)) for x in of)
        zero, scale = (builder.shuffle_vector(x, x, ir.VectorType(INT32, per_byte)(0)) for x in firsts)
        byte = builder.zext(builder.load(builder.inttoptr(address, ir.IntType(8).as_pointer())), WORD)
        entry = builder.gep(table, [builder.mul(byte, WORD(per_byte))])
        levels = builder.load(builder.bitcast(entry, kind.as_pointer()), align=8)
        values = builder.fmul(builder.fsub(levels, zero), scale)
        builder.store(values, builder.bitcast(target, kind.as_pointer()), align=8)

    def kernel(
        task: int, _: Doubles, count: int, width: int, share: int, result: Doubles, codes: Address, table: Doubles,
        zeros: Doubles, scales: Doubles, stop: Words,
    ) -> None:  # fmt: skip
        for block in range(task * share, least(task * share + share, count)):
            if is_set(stop):
                return
            zero, scale = zeros[block], scales[block]
            for i in range(block * width, block * width + width):
                widen_byte(advance(result, i * per_byte), codes + i, table, zero, scale)

    return kernel
