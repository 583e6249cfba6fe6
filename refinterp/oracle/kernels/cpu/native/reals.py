"""Lets one formula be written in Python's operators, and become LLVM code for a number or for a vector of any width."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from refinterp.oracle.kernels.cpu.native.primitives import DOUBLE, WORD, emit_math
from refinterp.oracle.kernels.cpu.native.vectors import LANES, emit_splat

WIDE = 4 * LANES
"""The elements that go through a long formula together. Their chains hide each other's waits, and share constants."""


def _operator(name: str, *first: str, swapped: bool = False) -> Callable[["Real", "Real | float"], "Real"]:
    def apply(x: "Real", other: "Real | float") -> "Real":
        operands = (x.lift(other), x.value) if swapped else (x.value, x.lift(other))
        return Real(x.builder, getattr(x.builder, name)(*first, *operands))

    return apply


class Real:
    """Each operation on it emits one instruction. It also carries the results of comparisons."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def lift(self, other: "Real | float") -> ir.Value:
        return other.value if isinstance(other, Real) else self.value.type(float(other))

    __add__, __radd__ = _operator("fadd"), _operator("fadd", swapped=True)
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", swapped=True)
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul", swapped=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swapped=True)
    __gt__, __lt__ = _operator("fcmp_ordered", ">"), _operator("fcmp_ordered", "<")

    def __neg__(self) -> "Real":
        return Real(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Real":
        return self.apply("fabs")

    def apply(self, name: str, *others: "Real | float") -> "Real":
        """One of LLVM's own functions."""
        return Real(self.builder, emit_math(self.builder, name, self.value, *map(self.lift, others)))

    def fma(self, factor: "Real | float", term: "Real | float") -> "Real":
        return self.apply("fma", factor, term)

    def unless(self, condition: "Real", other: "Real | float") -> "Real":
        return Real(self.builder, self.builder.select(condition.value, self.lift(other), self.value))

    def bits(self) -> ir.Value:
        kind = self.value.type
        return self.builder.bitcast(self.value, ir.VectorType(WORD, kind.count) if kind != DOUBLE else WORD)

    def with_bits(self, bits: ir.Value) -> "Real":
        return Real(self.builder, self.builder.bitcast(bits, self.value.type))


def emit_row(
    builder: ir.IRBuilder, formula: Callable[..., Any], count: ir.Value, target: ir.Value,
    operands: Sequence[ir.Value], widths: Sequence[int] = (WIDE, LANES, 1),
) -> None:  # fmt: skip
    """A loop that applies `formula` to each element. An operand is a pointer to a row, or one number for all of it.

    The target may be one of the operands, where LLVM's own vectorised loops would fall back on single numbers.
    """
    done, left = WORD(0), count
    for width in widths:
        kind = ir.VectorType(DOUBLE, width) if width > 1 else DOUBLE
        spread = [emit_splat(builder, x, width) if x.type == DOUBLE and width > 1 else x for x in operands]
        rounds = builder.udiv(left, WORD(width))
        with cgutils.for_range(builder, rounds) as loop:
            index = builder.add(done, builder.mul(loop.index, WORD(width)))
            place, *values = (
                x if x.type == kind else builder.bitcast(builder.gep(x, [index]), kind.as_pointer())
                for x in (target, *spread)
            )
            reals = [Real(builder, x if x.type == kind else builder.load(x, align=8)) for x in values]
            builder.store(formula(*reals).value, place, align=8)
        done, left = builder.add(done, builder.mul(rounds, WORD(width))), builder.urem(left, WORD(width))
