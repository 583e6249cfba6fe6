"""Runs a program of elementwise steps and row sums on one block of rows, so that what lies between them stays in cache.

`cpu.programs` describes a program's words. Each step is a loop of its own, which rounds as the unfused kernel does.
"""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.host import OPCODES
from refinterp.oracle.kernels.cpu.native.functions import FORMULAS
from refinterp.oracle.kernels.cpu.native.primitives import (
    DOUBLE,
    WORD,
    Doubles,
    address_of,
    advance,
    as_words,
    data_of,
    doubles_at,
    least,
    primitive,
)
from refinterp.oracle.kernels.cpu.native.reals import Real, emit_row
from refinterp.oracle.kernels.cpu.native.vectors import (
    emit_larger,
    emit_smaller,
)
from refinterp.oracle.kernels.cpu.native.walks import offset

ROWS = host.tile().rows
_TABLE = 2048
"""The words of scratch space that hold the address of each row of each value."""

_ARITHMETIC: dict[str, Callable[[Real, Real], Real]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "max": lambda a, b: Real(a.builder, emit_larger(a.builder, a.value, b.value)),
    "min": lambda a, b: Real(a.builder, emit_smaller(a.builder, a.value, b.value)),
}  # fmt: skip


def _row(builder: ir.IRBuilder, table: ir.Value, row: ir.Value) -> ir.Value:
    return builder.inttoptr(builder.load(builder.gep(table, [row])), DOUBLE.as_pointer())


def _emit_fold(builder: ir.IRBuilder, name: str, count: ir.Value, targets: ir.Value, sources: ir.Value) -> None:
    """All the rows of a block advance together, since one chain alone would wait for each of its own steps."""
    identity = DOUBLE(0.0 if name == "sum" else float("-inf"))
    rows = [_row(builder, sources, WORD(row)) for row in range(ROWS)]
    totals = [cgutils.alloca_once_value(builder, identity) for _ in rows]
    with cgutils.for_range(builder, count) as loop:
        for row, place in zip(rows, totals, strict=True):
            total, x = builder.load(place), builder.load(builder.gep(row, [loop.index]))
            if name == "sum":
                builder.store(builder.fadd(total, x), place)
            else:
                builder.store(builder.select(builder.fcmp_ordered(">", total, x), total, x), place)
    for row, place in enumerate(totals):
        builder.store(builder.load(place), _row(builder, targets, WORD(row)))


@primitive(types.void)
def _run_step(builder: ir.IRBuilder, opcode: ir.Value, rows: ir.Value, count: ir.Value, *tables: ir.Value) -> None:
    end = builder.append_basic_block()
    switch = builder.switch(opcode, end)
    for number, (name, form) in enumerate(OPCODES):
        switch.add_case(WORD(number), case := builder.append_basic_block())
        builder.position_at_end(case)
        if name in host.FOLDS:
            _emit_fold(builder, name, count, *tables[:2])
        else:
            with cgutils.for_range(builder, rows) as loop:
                target, *sources = (_row(builder, table, loop.index) for table in tables)
                operands = [builder.load(x) if letter == "n" else x for letter, x in zip(form, sources, strict=False)]
                emit_row(builder, (FORMULAS | _ARITHMETIC)[name], count, target, operands)
        builder.branch(end)
    builder.position_at_end(end)


def block() -> Callable[..., None]:
    def kernel(
        _: int, scratch: Doubles, given: int, objects: int, index: int, rows: int, pitch: int, count: int
    ) -> None:
        """`count` elements from the flat position `index` on, in each of `rows` rows that are `pitch` apart."""
        program, arrays, table = as_words(doubles_at(given)), as_words(doubles_at(objects)), as_words(scratch)
        stored, slots, steps = program[1], program[2], program[3]
        for place in range(stored):
            start, route = data_of(arrays[place]), advance(program, program[4 + place])
            for row in range(ROWS):  # a fold takes the last row again for those that are missing
                table[place * ROWS + row] = start + offset(route, index + least(row, rows - 1) * pitch)
        for slot in range(slots):
            for row in range(ROWS):
                position = _TABLE + (slot * rows + least(row, rows - 1)) * ((count + 7) & -8)
                table[(stored + slot) * ROWS + row] = address_of(advance(scratch, position))
        for number in range(steps):
            step = advance(program, 4 + stored + 5 * number)
            targets, xs, ys = (
                advance(table, step[1] * ROWS),
                advance(table, step[2] * ROWS),
                advance(table, step[3] * ROWS),
            )
            _run_step(step[0], rows, 1 if step[4] else count, targets, xs, ys)

    return kernel
