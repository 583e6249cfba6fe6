"""The product with a weight of packed codes, which is widened into the first-level cache, one panel at a time.

The left operand comes cut into chunks, in the layout that register tiles read. The result has room for whole tiles.
"""

from collections.abc import Callable

from llvmlite import ir

from refinterp.oracle.kernels.cpu.host import CHUNK, PITCH
from refinterp.oracle.kernels.cpu.native.gemm import ROWS, tile
from refinterp.oracle.kernels.cpu.native.packing import COLUMNS
from refinterp.oracle.kernels.cpu.native.primitives import (
    INT32,
    WORD,
    Address,
    Doubles,
    Words,
    advance,
    as_words,
    inline,
    is_set,
    least,
    prefetch,
    primitive,
    split,
)
from refinterp.oracle.kernels.cpu.native.vectors import (
    LANES,
    VECTOR,
    emit_gather,
    emit_splat,
    magnitude_if,
    read_scattered,
    store,
    times,
    vector,
)

_ABSOLUTE, _SQUARED = 1, 2


@primitive(vector)
def _read_words(builder: ir.IRBuilder, address: ir.Value, offsets: ir.Value) -> ir.Value:
    """32 bits of codes from each lane's row. They travel as the bits of a vector."""
    words = builder.zext(emit_gather(builder, address, offsets, INT32), ir.VectorType(WORD, LANES))
    return builder.bitcast(words, VECTOR)


@primitive(vector)
def _weights(builder: ir.IRBuilder, words: ir.Value, shift: ir.Value, mask: ir.Value, *block: ir.Value) -> ir.Value:
    """A code in the lowest bits of 2^52 adds itself to that number, so no conversion is needed."""
    zeros, scales = block
    integers = ir.VectorType(WORD, LANES)
    codes = builder.lshr(builder.bitcast(words, integers), emit_splat(builder, shift))
    codes = builder.or_(builder.and_(codes, emit_splat(builder, mask)), integers(0x433 << 52))
    levels = builder.fsub(builder.bitcast(codes, VECTOR), VECTOR(2.0**52))
    return builder.fmul(builder.fsub(levels, zeros), scales)


@inline
def _widen_run(
    target: Doubles, address: int, offsets: Words, count: int, bits: int, form: int, zeros: Doubles, scales: Doubles
) -> None:
    """At least `count` codes of one block, from the rows of one vector."""
    done = 0
    while done < count:
        words, shift = _read_words(address, offsets), 0
        address += 4
        while shift < 32:
            weights = _weights(words, shift, (1 << bits) - 1, zeros, scales)
            if form == _ABSOLUTE:
                weights = magnitude_if(1, weights)
            elif form == _SQUARED:
                weights = times(weights, weights)
            store(target, done * COLUMNS, weights)
            done, shift = done + 1, shift + bits


def multiply() -> Callable[..., None]:
    def kernel(
        task: int, scratch: Doubles, height: int, depth: int, width: int, wide: int, c_pitch: int, form: int,
        bits: int, block_size: int, code_pitch: int, zero_format: int, zero_pitch: int, zero_step: int,
        scale_format: int, scale_pitch: int, scale_step: int, c: Doubles, a: Doubles, codes: Address, zeros: Address,
        scales: Address, stop: Words,
    ) -> None:  # fmt: skip
        panel, code_rows = scratch, as_words(advance(scratch, CHUNK * COLUMNS))
        zero_rows, scale_rows = advance(code_rows, COLUMNS), advance(code_rows, 2 * COLUMNS)
        for done in range(0, depth, CHUNK):
            end, first_block = least(done + CHUNK, depth), split(done, block_size)[0]
            for j in range(task * wide, least(task * wide + wide, width), COLUMNS):
                for column in range(COLUMNS):
                    row = least(j + column, width - 1)
                    code_rows[column], zero_rows[column] = row * code_pitch, row * zero_pitch
                    scale_rows[column] = row * scale_pitch
                    prefetch(codes + (row + COLUMNS) * code_pitch + (end * bits >> 3) - 1)
                k, block = done, first_block
                while k < end:
                    count = least((block + 1) * block_size, end) - k
                    for lane in range(0, COLUMNS, LANES):
                        zero = read_scattered(zeros + block * zero_step, advance(zero_rows, lane), zero_format)
                        scale = read_scattered(scales + block * scale_step, advance(scale_rows, lane), scale_format)
                        target, source = advance(panel, (k - done) * COLUMNS + lane), codes + (k * bits >> 3)
                        _widen_run(target, source, advance(code_rows, lane), count, bits, form, zero, scale)
                    k, block = k + count, block + 1
                for i in range(0, height, ROWS):
                    if is_set(stop):
                        return
                    rows, corner = least(ROWS, height - i), advance(c, i * c_pitch + j)
                    tile(
                        rows,
                        COLUMNS,
                        corner,
                        c_pitch,
                        corner,
                        c_pitch,
                        advance(a, i * PITCH),
                        panel,
                        end - done,
                        done > 0,
                        a,
                        False,
                    )
            a = advance(a, height * PITCH)

    return kernel
