"""Vectors of float64 as a numba type, read from memory in any of the formats that weights are stored in."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.native.primitives import DOUBLE, INT32, WORD, inline, least, primitive

LANES = host.tile().lanes
VECTOR = ir.VectorType(DOUBLE, LANES)


class VectorType(types.Type):
    pass


vector = VectorType("vector")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, VECTOR)


def _lanes(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, LANES)


def _from_bfloat16(builder: ir.IRBuilder, stored: ir.Value) -> ir.Value:
    bits = builder.shl(builder.zext(stored, _lanes(INT32)), _lanes(INT32)(16))
    return builder.fpext(builder.bitcast(bits, _lanes(ir.FloatType())), VECTOR)


def _from_float16(builder: ir.IRBuilder, stored: ir.Value) -> ir.Value:
    """By moving bits, since not every processor has an instruction for it."""
    words = _lanes(WORD)
    bits = builder.shl(builder.sext(stored, words), words(42))
    fields = builder.and_(bits, words(-(1 << 63) | (0x7FFF << 42)))
    exponent = words(0x7C00 << 42)
    special = builder.icmp_unsigned("==", builder.and_(bits, exponent), exponent)
    fields = builder.select(special, builder.or_(fields, words(0x7FF << 52)), fields)
    return builder.fmul(builder.bitcast(fields, VECTOR), VECTOR(2.0 ** (1023 - 15)))


_FORMATS: list[tuple[ir.Type, Callable[[ir.IRBuilder, ir.Value], ir.Value]]] = [
    (DOUBLE, lambda _, stored: stored),
    (ir.FloatType(), lambda builder, stored: builder.fpext(stored, VECTOR)),
    (ir.IntType(16), _from_float16),
    (ir.IntType(16), _from_bfloat16),
]


@inline
def size_of(format_: int) -> int:
    return 8 >> least(format_, 2)


def _widened(builder: ir.IRBuilder, format_: ir.Value, read: Callable[[ir.Type], ir.Value]) -> ir.Value:
    """Branches on the format. LLVM moves that branch out of loops."""
    result = cgutils.alloca_once(builder, VECTOR)
    cases, end = [builder.append_basic_block() for _ in _FORMATS], builder.append_basic_block()
    switch = builder.switch(format_, cases[0])
    for number, (element, widen) in enumerate(_FORMATS):
        switch.add_case(WORD(number), cases[number])
        builder.position_at_end(cases[number])
        builder.store(widen(builder, read(element)), result)
        builder.branch(end)
    builder.position_at_end(end)
    return builder.load(result)


def _read(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)  # weights may lie anywhere in a file


def emit_splat(builder: ir.IRBuilder, value: ir.Value, width: int = LANES) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, width)(0))


def emit_load(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), VECTOR.as_pointer()), align=8)


def emit_store(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [index]), VECTOR.as_pointer()), align=8)


splat, load, store = primitive(vector)(emit_splat), primitive(vector)(emit_load), primitive(types.void)(emit_store)


def _emit_read_adjacent(builder: ir.IRBuilder, address: ir.Value, format_: ir.Value) -> ir.Value:
    return _widened(builder, format_, lambda element: _read(builder, address, _lanes(element)))


read_adjacent = primitive(vector)(_emit_read_adjacent)


@primitive(vector)
def read_one(builder: ir.IRBuilder, address: ir.Value, format_: ir.Value) -> ir.Value:
    """The same element in every lane."""
    return _widened(builder, format_, lambda element: emit_splat(builder, _read(builder, address, element)))


def emit_gather(builder: ir.IRBuilder, address: ir.Value, offsets: ir.Value, element: ir.Type) -> ir.Value:
    stored = _lanes(element)(ir.Undefined)
    for lane in range(LANES):
        offset = builder.load(builder.gep(offsets, [WORD(lane)]))
        stored = builder.insert_element(stored, _read(builder, builder.add(address, offset), element), INT32(lane))
    return stored


@primitive(vector)
def read_scattered(builder: ir.IRBuilder, address: ir.Value, offsets: ir.Value, format_: ir.Value) -> ir.Value:
    return _widened(builder, format_, lambda element: emit_gather(builder, address, offsets, element))


@primitive(types.UniTuple(vector, LANES))
def read_transposed(builder: ir.IRBuilder, address: ir.Value, offsets: ir.Value, format_: ir.Value) -> list[ir.Value]:
    """What `read_scattered` gives at `LANES` adjacent addresses, from whole vectors instead of single elements."""
    starts = [builder.add(address, builder.load(builder.gep(offsets, [WORD(lane)]))) for lane in range(LANES)]
    block = [_emit_read_adjacent(builder, start, format_) for start in starts]
    for bit in (1 << power for power in range(LANES.bit_length() - 1)):  # swap this bit of the row and of the column
        picks = [[(j & ~bit) + (i & bit) + (LANES if j & bit else 0) for j in range(LANES)] for i in range(LANES)]
        block = [builder.shuffle_vector(block[i & ~bit], block[i | bit], _lanes(INT32)(picks[i])) for i in range(LANES)]
    return block


@primitive(types.float64)
def first_lane(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.extract_element(value, INT32(0))


@primitive(vector)
def magnitude_if(builder: ir.IRBuilder, absolute: ir.Value, value: ir.Value) -> ir.Value:
    mask = emit_splat(builder, builder.lshr(WORD(-1), absolute))
    return builder.bitcast(builder.and_(builder.bitcast(value, _lanes(WORD)), mask), VECTOR)


def _extreme(comparison: str) -> Callable[..., ir.Value]:
    def choose(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        ordinary = builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
        return builder.select(builder.fcmp_unordered("uno", a, a), a, ordinary)

    return choose


# These take two numbers or two vectors. NaN wins a maximum and a minimum.
plus = primitive(0)(lambda builder, a, b: builder.fadd(a, b))
times = primitive(0)(lambda builder, a, b: builder.fmul(a, b))
emit_larger, emit_smaller = _extreme(">"), _extreme("<")
larger, smaller = primitive(0)(emit_larger), primitive(0)(emit_smaller)
COMBINERS = {"sum": plus, "prod": times, "max": larger, "min": smaller}
