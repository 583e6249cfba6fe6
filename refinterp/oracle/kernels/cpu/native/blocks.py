"""Hands blocks to the kernel of `programs`. It is called by its address, so that it is compiled only once."""

from collections.abc import Callable

from refinterp.oracle.kernels.cpu.native.primitives import (
    Doubles,
    Words,
    address_of,
    advance,
    as_words,
    inline,
    is_set,
    least,
    run_kernel,
    split,
)


@inline
def run_block(scratch: Doubles, program: Words, arrays: Words, index: int, rows: int, pitch: int, count: int) -> None:
    words = as_words(scratch)
    words[0], words[1] = address_of(program), address_of(arrays)
    words[2], words[3], words[4], words[5] = index, rows, pitch, count
    run_kernel(program[0], words, 0, 1, advance(scratch, 8))


def sweep() -> Callable[..., None]:
    def kernel(
        task: int, scratch: Doubles, height: int, width: int, tall: int, wide: int, blocks: int, share: int,
        program: Words, arrays: Words, stop: Words,
    ) -> None:  # fmt: skip
        for block in range(task * share, least(task * share + share, blocks)):
            if is_set(stop):
                return
            down, across = split(block, split(width + wide - 1, wide)[0])
            rows, count = least(tall, height - down * tall), least(wide, width - across * wide)
            run_block(scratch, program, arrays, down * tall * width + across * wide, rows, width, count)

    return kernel
