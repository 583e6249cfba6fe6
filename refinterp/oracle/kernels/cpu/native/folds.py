"""Combines the rows of a matrix into one: reductions, pools, depthwise convolutions, and products with a single row.

Each lane of a vector follows one column from top to bottom, so the order of a sum is that of a plain loop.
"""

import math
from collections.abc import Callable
from typing import Any

from refinterp.oracle.kernels.cpu.host import COLUMNS
from refinterp.oracle.kernels.cpu.native.primitives import (
    Address,
    Doubles,
    Words,
    advance,
    as_words,
    doubles_at,
    fma,
    inline,
    is_set,
    least,
    split,
)
from refinterp.oracle.kernels.cpu.native.vectors import (
    COMBINERS,
    LANES,
    load,
    magnitude_if,
    read_adjacent,
    read_scattered,
    read_transposed,
    size_of,
    splat,
    store,
)
from refinterp.oracle.kernels.cpu.native.walks import are_adjacent, is_contiguous, offset, tabulate, tabulate_columns

_IDENTITIES = {"prod": 1.0, "max": -math.inf, "min": math.inf}
GROUP = 4 * LANES
"""The columns that advance together: four independent chains hide the latency of each."""
STRIP = 16
"""The rows that are read side by side: few enough for the processor to follow each as a stream."""


def _step(name: str) -> Any:
    if name in COMBINERS:
        combine = COMBINERS[name]
        return inline(lambda total, term, factors, k: combine(total, term))
    absolute = int(name == "absolute_dot")
    return inline(lambda total, term, factors, k: fma(splat(factors[k]), magnitude_if(absolute, term), total))


def fold(name: str, format_: int) -> Callable[..., None]:
    step, identity = _step(name), _IDENTITIES.get(name, 0.0)

    @inline
    def read(address: int, offsets: Words, adjacent: int) -> Any:
        return read_adjacent(address + offsets[0], format_) if adjacent else read_scattered(address, offsets, format_)

    @inline
    def sweep(
        totals: Doubles, x: int, factors: Doubles, rows: Words, depth: int, columns: Words, adjacent: Words, width: int
    ) -> None:
        grouped = width & -GROUP
        for j in range(0, grouped, GROUP):
            j1, j2, j3 = j + LANES, j + 2 * LANES, j + 3 * LANES
            t0, t1, t2, t3 = load(totals, j), load(totals, j1), load(totals, j2), load(totals, j3)
            for k in range(depth):
                t0 = step(t0, read(x + rows[k], advance(columns, j), adjacent[j]), factors, k)
                t1 = step(t1, read(x + rows[k], advance(columns, j1), adjacent[j1]), factors, k)
                t2 = step(t2, read(x + rows[k], advance(columns, j2), adjacent[j2]), factors, k)
                t3 = step(t3, read(x + rows[k], advance(columns, j3), adjacent[j3]), factors, k)
            store(totals, j, t0), store(totals, j1, t1), store(totals, j2, t2), store(totals, j3, t3)
        for j in range(grouped, width, LANES):
            total = load(totals, j)
            for k in range(depth):
                total = step(total, read(x + rows[k], advance(columns, j), adjacent[j]), factors, k)
            store(totals, j, total)

    @inline
    def sweep_transposed(
        totals: Doubles, x: int, factors: Doubles, depth: int, columns: Words, width: int, stop: Words
    ) -> None:
        """For contiguous columns, of a depth that is a multiple of `LANES`."""
        for j in range(0, width, LANES):
            if is_set(stop):
                return
            total, k = load(totals, j), 0
            while k < depth:
                for term in read_transposed(x + k * size_of(format_), advance(columns, j), format_):
                    total = step(total, term, factors, k)
                    k += 1
            store(totals, j, total)

    def kernel(
        task: int, scratch: Doubles, count: int, depth: int, width: int, batches: Words, rows: Words, columns: Words,
        factor_batches: Words, biases: int, share: int, wide: int,
        result: Doubles, factors: Address, x: Address, bias: Doubles, stop: Words,
    ) -> None:  # fmt: skip
        totals, row_offsets = scratch, as_words(advance(scratch, COLUMNS))
        column_offsets = advance(row_offsets, STRIP)
        adjacent = advance(column_offsets, COLUMNS + LANES)

        part, across = split(task, split(width + wide - 1, wide)[0])
        span = least(wide, width - across * wide)
        tabulate_columns(column_offsets, columns, across * wide, span)
        for j in range(0, span, LANES):
            adjacent[j] = are_adjacent(advance(column_offsets, j), size_of(format_))
        transposed = depth & -LANES if depth > STRIP and is_contiguous(rows, size_of(format_)) else 0

        for batch in range(part * share, least(part * share + share, count)):
            if is_set(stop):
                return
            start, own_factors = x + offset(batches, batch), doubles_at(factors + offset(factor_batches, batch))
            for j in range(0, span, LANES):
                store(totals, j, splat(identity))
            if transposed:
                sweep_transposed(totals, start, own_factors, transposed, column_offsets, span, stop)
            for done in range(transposed, depth, STRIP):
                if is_set(stop):
                    return
                terms = least(STRIP, depth - done)
                tabulate(row_offsets, rows, done, terms)
                sweep(totals, start, advance(own_factors, done), row_offsets, terms, column_offsets, adjacent, span)
            shift = bias[split(batch, biases)[1]] if biases else -0.0  # adding -0 changes nothing, not even a zero
            target = advance(result, batch * width + across * wide)
            for j in range(span):
                target[j] = totals[j] + shift

    return kernel
