"""Copies the planes of a convolution's or a pool's input into larger ones, widening on the way."""

from collections.abc import Callable

from refinterp.oracle.kernels.cpu.native.packing import by_format, widen_row
from refinterp.oracle.kernels.cpu.native.primitives import Address, Doubles, Words, advance, is_set, least
from refinterp.oracle.kernels.cpu.native.walks import offset


@by_format
def _copy_rows(
    format_: int, target: Doubles, x: int, places: Words, offsets: Words, rows: int, step: int, length: int
) -> None:
    for row in range(rows):
        widen_row(format_, advance(target, places[row]), x + offsets[row], 0, step, length)


def pad() -> Callable[..., None]:
    def kernel(
        task: int, scratch: Doubles, format_: int, count: int, share: int, size: int, planes: Words, places: Words,
        offsets: Words, rows: int, step: int, length: int, fill: Doubles, result: Doubles, x: Address, stop: Words,
    ) -> None:  # fmt: skip
        value = fill[0]
        for plane in range(task * share, least(task * share + share, count)):
            if is_set(stop):
                return
            target = advance(result, plane * size)
            for i in range(size):
                target[i] = value
            _copy_rows(format_, target, x + offset(planes, plane), places, offsets, rows, step, length)

    return kernel
