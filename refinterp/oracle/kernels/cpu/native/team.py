"""Shares out a kernel's tasks through a board of atomic counters.

The leader posts the work and starts on it at once, so it never waits for a helper that has claimed nothing. It takes
tasks from the front, and helpers from the back, so that a thread tends to meet the data that it wrote last.
"""

import sys
from collections.abc import Callable

from llvmlite import ir
from numba import types

from refinterp.oracle.kernels.cpu.native.primitives import (
    INT32,
    WORD,
    Doubles,
    Words,
    call,
    inline,
    primitive,
    run_kernel,
)

UNCLAIMED, UNFINISHED, FRONT, BACK, KERNEL, ARGUMENTS = range(6)
EAGERNESS = 2000
"""How often a waiting thread looks again before it starts to let other processes run: some tens of microseconds."""
PATIENCE = EAGERNESS + 1000
"""How often a helper looks for work before it sleeps: some hundred microseconds, longer than most gaps."""


@primitive(types.int64)
def _peek(builder: ir.IRBuilder, board: ir.Value, slot: ir.Value) -> ir.Value:
    return builder.load_atomic(builder.gep(board, [slot]), "seq_cst", 8)


@primitive(types.int64)
def _add(builder: ir.IRBuilder, board: ir.Value, slot: ir.Value, amount: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", builder.gep(board, [slot]), amount, "seq_cst")


@primitive(types.boolean)
def _replace(builder: ir.IRBuilder, board: ir.Value, slot: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
    return builder.extract_value(builder.cmpxchg(builder.gep(board, [slot]), old, new, "seq_cst"), 1)


@primitive(types.void)
def _wait(builder: ir.IRBuilder, looks: ir.Value) -> None:
    if builder.module.triple.startswith("x86"):
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())  # leaves the core to its other hardware thread
    with builder.if_then(builder.icmp_signed(">", looks, WORD(EAGERNESS))):
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


@inline
def _work(board: Words, scratch: Doubles, end: int, direction: int) -> bool:
    """Runs tasks until none is left, and says if there were any. The posting can't change while one is claimed."""
    worked = False
    while True:
        unclaimed = _peek(board, UNCLAIMED)
        if not unclaimed:
            return worked
        if _replace(board, UNCLAIMED, unclaimed, unclaimed - 1):
            task = _add(board, end, direction)
            run_kernel(board[KERNEL], board[ARGUMENTS], task, task + 1, scratch)
            _add(board, UNFINISHED, -1)
            worked = True


def lead() -> Callable[..., None]:
    def kernel(_: int, scratch: Doubles, board: Words, address: int, arguments: int, first: int, last: int) -> None:
        board[KERNEL], board[ARGUMENTS] = address, arguments
        board[FRONT], board[BACK], board[UNFINISHED] = first, last - 1, last - first
        _add(board, UNCLAIMED, last - first)
        _work(board, scratch, FRONT, 1)
        for looks in range(sys.maxsize):
            if not _peek(board, UNFINISHED):
                return
            _wait(looks)

    return kernel


def assist() -> Callable[..., None]:
    def kernel(_: int, scratch: Doubles, board: Words) -> None:
        idle = 0
        while idle < PATIENCE:
            idle = 0 if _work(board, scratch, BACK, -1) else idle + 1
            _wait(idle)

    return kernel
