"""The packed matrix product.

A task packs a block of the right operand, which stays in the second-level cache, and sweeps it with a few rows of the
left at a time. Each element of the result is one chain of FMAs from zero, in ascending order: between blocks, the
chain rests in the thread's own scratch space, since two tasks can share a cache line of the result. A program may
follow, which gets each few rows as they are finished.
"""

from collections.abc import Callable
from itertools import product

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.host import BLOCK, DEPTH, PITCH
from refinterp.oracle.kernels.cpu.native.blocks import run_block
from refinterp.oracle.kernels.cpu.native.packing import COLUMNS, STRIP, classify, pack_left, pack_right, pack_transposed
from refinterp.oracle.kernels.cpu.native.primitives import (
    WORD,
    Address,
    Doubles,
    Words,
    address_of,
    advance,
    as_words,
    emit_math,
    inline,
    is_set,
    least,
    prefetch,
    prefetch_for_writing,
    primitive,
    split,
)
from refinterp.oracle.kernels.cpu.native.vectors import (
    LANES,
    VECTOR,
    emit_load,
    emit_splat,
    emit_store,
    size_of,
)
from refinterp.oracle.kernels.cpu.native.walks import is_contiguous, offset, tabulate, tabulate_columns

ROWS, VECTORS, _ = host.tile()
_RESTING = BLOCK + 8192
_PROGRAM = _RESTING + host.RESTING
"""Where the unfinished sums lie in the scratch space, and where that of a program starts."""


def _emit_tile(builder: ir.IRBuilder, rows: int, vectors: int, *arguments: ir.Value) -> None:
    c, pitch, earlier, earlier_pitch, a, b, depth, resume, bias, add_bias = arguments
    cells = list(product(range(rows), range(vectors)))
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(0.0)) for cell in cells}
    places = {(i, j): builder.add(builder.mul(pitch, WORD(i)), WORD(j * LANES)) for i, j in cells}
    with builder.if_then(resume):
        for i, j in cells:
            place = builder.add(builder.mul(earlier_pitch, WORD(i)), WORD(j * LANES))
            builder.store(emit_load(builder, earlier, place), sums[i, j])
    with cgutils.for_range(builder, depth) as loop:
        a_column, b_row = builder.gep(a, [loop.index]), builder.gep(b, [builder.mul(loop.index, WORD(COLUMNS))])
        right = [emit_load(builder, b_row, WORD(j * LANES)) for j in range(vectors)]
        for i in range(rows):
            left = emit_splat(builder, builder.load(builder.gep(a_column, [WORD(i * PITCH)])))
            for j in range(vectors):
                builder.store(emit_math(builder, "fma", left, right[j], builder.load(sums[i, j])), sums[i, j])
    with builder.if_then(add_bias):
        for i, j in cells:
            term = emit_splat(builder, builder.load(builder.gep(bias, [WORD(i)])))
            builder.store(builder.fadd(builder.load(sums[i, j]), term), sums[i, j])
    for cell in cells:
        emit_store(builder, c, places[cell], builder.load(sums[cell]))


@primitive(types.void)
def tile(builder: ir.IRBuilder, rows: ir.Value, columns: ir.Value, *arguments: ir.Value) -> None:
    """Runs the smallest register tile, of an even number of rows and of whole vectors, that covers the given size."""
    pairs = builder.udiv(builder.add(rows, WORD(1)), WORD(2))
    vectors = builder.udiv(builder.add(columns, WORD(LANES - 1)), WORD(LANES))
    end = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(pairs, WORD(VECTORS)), vectors), end)
    for i, j in product(range(1, ROWS // 2 + 1), range(1, VECTORS + 1)):
        case = builder.append_basic_block()
        switch.add_case(WORD(i * VECTORS + j), case)
        builder.position_at_end(case)
        _emit_tile(builder, 2 * i, j, *arguments)
        builder.branch(end)
    builder.position_at_end(end)


@inline
def _copy(target: Doubles, target_pitch: int, source: Doubles, source_pitch: int, rows: int, columns: int) -> None:
    for j in range(columns):
        for i in range(rows):
            target[i * target_pitch + j] = source[i * source_pitch + j]


@inline
def _prefetch_rows(address: int, pitch: int) -> None:
    for row in range(ROWS):
        prefetch(address + row * pitch)


@inline
def _claim_tile(corner: Doubles, pitch: int) -> None:
    for column in range(7, COLUMNS + 7, 8):
        for row in range(ROWS):
            prefetch_for_writing(address_of(advance(corner, row * pitch + column)))


@inline
def _rows_of_tile(remaining: int) -> int:
    """A last tile of two rows would have too few sums to hide the latency of each, so it gets two more."""
    return ROWS - 2 if ROWS < remaining <= ROWS + 2 else least(ROWS, remaining)


def multiply() -> Callable[..., None]:
    def kernel(
        task: int, scratch: Doubles, a_format: int, a_batches: Words, a_pitch: int, a_step: int, height: int,
        b_format: int, count: int, depth: int, width: int, b_batches: Words, b_rows: Words, b_columns: Words,
        biases: int, absolute: int, tall: int, wide: int, deep: int, c: Doubles, a: Address, b: Address, bias: Doubles,
        program: Words, arrays: Words, stop: Words,
    ) -> None:  # fmt: skip
        right, left = scratch, advance(scratch, BLOCK)
        spare = advance(left, ROWS * PITCH)
        shifts = advance(spare, ROWS * COLUMNS)
        row_offsets = as_words(advance(shifts, ROWS))
        column_offsets = advance(row_offsets, DEPTH + STRIP)

        rest, across = split(task, split(width + wide - 1, wide)[0])
        batch, down = split(rest, split(height + tall - 1, tall)[0])
        top, bottom, span = down * tall, least(down * tall + tall, height), least(wide, width - across * wide)
        a_start, b_start = a + offset(a_batches, batch), b + offset(b_batches, batch)
        origin = batch * height * width + across * wide
        c = advance(c, origin)
        bias = advance(bias, split(batch * height, biases)[1] if biases else 0)
        tabulate_columns(column_offsets, b_columns, across * wide, span)
        classify(column_offsets, span, size_of(b_format))
        transposed = is_contiguous(b_rows, size_of(b_format))

        done = 0
        while not is_set(stop):
            terms = least(deep, depth - done)
            is_last = done + terms == depth
            add_bias = biases > 0 and is_last
            tabulate(row_offsets, b_rows, done, least(terms + STRIP, depth - done))
            if transposed:
                pack_transposed(b_format, right, b_start + row_offsets[0], absolute, terms, column_offsets, span)
            else:
                pack_right(b_format, right, b_start, absolute, row_offsets, terms, column_offsets, span)
            lines = (terms * size_of(a_format) >> 6) + 1
            lines_per_tile = split(lines * COLUMNS + span - 1, span)[0]
            i = top
            while i < bottom:
                if is_set(stop):
                    return
                rows, source, line = _rows_of_tile(bottom - i), a_start + i * a_pitch + done * a_step, 0
                pack_left(a_format, left, source, absolute, rows, a_pitch, a_step, terms)
                if add_bias:
                    for row in range(rows):
                        shifts[row] = bias[i + row]
                for j in range(0, span, COLUMNS):
                    columns, corner = least(COLUMNS, span - j), advance(c, i * width + j)

                    # While one tile is worked, memory sends the next one, and some cache lines of the next rows.
                    for _ in range(least(lines_per_tile, lines - line)):
                        _prefetch_rows(source + rows * a_pitch + 64 * line, a_pitch)
                        line += 1
                    resting = advance(scratch, _RESTING + (i - top) * wide + j * (rows + (rows & 1)))
                    if deep < depth:
                        for column in range(0, COLUMNS, 8):
                            _prefetch_rows(address_of(advance(resting, ROWS * (COLUMNS + column))), 64)
                    target, pitch, ragged = resting, COLUMNS, 0
                    if is_last:
                        _claim_tile(advance(corner, COLUMNS if j + COLUMNS < span else rows * width - j), width)
                        ragged = (rows & 1) | (columns & (LANES - 1))
                        target, pitch = (spare, COLUMNS) if ragged else (corner, width)
                    panel = advance(right, j * terms)
                    tile(rows, columns, target, pitch, resting, COLUMNS, left, panel, terms, done > 0, shifts, add_bias)
                    if ragged:
                        _copy(corner, width, spare, COLUMNS, rows, columns)
                if program[0] and is_last:
                    run_block(advance(scratch, _PROGRAM), program, arrays, origin + i * width, rows, width, span)
                i += rows
            done += terms
            if is_last:
                break

    return kernel
