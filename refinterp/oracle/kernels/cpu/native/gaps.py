"""Measures in one pass how far a target's tensor lies from the oracle's. `cpu.gaps` names the figures."""

from collections.abc import Callable

from llvmlite import ir

from refinterp.oracle.kernels.cpu.native.primitives import (
    WORD,
    Address,
    Doubles,
    Words,
    advance,
    is_set,
    least,
    primitive,
)
from refinterp.oracle.kernels.cpu.native.vectors import (
    LANES,
    VECTOR,
    larger,
    magnitude_if,
    plus,
    read_adjacent,
    read_one,
    size_of,
    splat,
    store,
    times,
    vector,
)

FIGURES = 8

_minus = primitive(vector)(lambda builder, a, b: builder.fsub(a, b))
_over = primitive(vector)(lambda builder, a, b: builder.fdiv(a, b))


@primitive(vector)
def _if_below(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, value: ir.Value) -> ir.Value:
    """`value` where a < b, and zero elsewhere."""
    return builder.select(builder.fcmp_ordered("<", a, b), value, VECTOR(0.0))


@primitive(vector)
def _if_equal(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, value: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("==", a, b), value, VECTOR(0.0))


@primitive(vector)
def _rounded(builder: ir.IRBuilder, x: ir.Value, smallest_normal: ir.Value, shifter: ir.Value) -> ir.Value:
    """Adding a number whose last digit is the type's last one at x, and taking it away again, rounds to even."""
    words = ir.VectorType(WORD, LANES)
    binade = builder.bitcast(builder.and_(builder.bitcast(x, words), words(0x7FF << 52)), VECTOR)
    binade = builder.select(builder.fcmp_ordered(">", binade, smallest_normal), binade, smallest_normal)
    large = builder.fmul(binade, shifter)
    return builder.fsub(builder.fadd(x, large), large)


def measure() -> Callable[..., None]:
    """Each task leaves a vector for each figure. An allowance whose step is 0 is one vector, used throughout."""

    def kernel(
        task: int, scratch: Doubles, size: int, share: int, got_format: int, value_format: int,
        limit_step: int, noise_step: int, drift_step: int, figures: Doubles, constants: Doubles,
        gots: Address, values: Address, limits: Address, noises: Address, drifts: Address, stop: Words,
    ) -> None:  # fmt: skip
        underflow, smallest_normal, shifter = splat(constants[0]), splat(constants[1]), splat(constants[2])
        margin, half_unit, usual, zero = splat(constants[3]), splat(constants[4]), splat(constants[5]), splat(0.0)
        widest = peak = loosest = excess = atypical = spared = squares = energy = zero
        index, end = task * share, least(task * share + share, size)
        if is_set(stop):
            return
        while index < end:
            at_got, at_value = gots + index * size_of(got_format), values + index * size_of(value_format)
            at_limit, at_noise = limits + index * limit_step, noises + index * noise_step
            at_drift = drifts + index * drift_step
            if index + LANES <= end:
                got, value = read_adjacent(at_got, got_format), read_adjacent(at_value, value_format)
                limit, noise, drift = read_adjacent(at_limit, 0), read_adjacent(at_noise, 0), read_adjacent(at_drift, 0)
                index, weight = index + LANES, splat(1.0)
            else:  # every lane has the same element
                got, value = read_one(at_got, got_format), read_one(at_value, value_format)
                limit, noise, drift = read_one(at_limit, 0), read_one(at_noise, 0), read_one(at_drift, 0)
                index, weight = index + 1, splat(1 / LANES)
            gap, magnitude = magnitude_if(1, _minus(got, value)), magnitude_if(1, value)
            allowance = _if_below(zero, limit, plus(limit, underflow))
            beyond = _if_below(allowance, gap, gap)
            nearest = _if_equal(got, _rounded(value, smallest_normal, shifter), beyond)
            flushed = _if_equal(got, zero, _if_below(_minus(magnitude, limit), smallest_normal, beyond))
            passing = larger(nearest, flushed)
            gap = _minus(gap, passing)
            widest, peak, loosest = larger(widest, gap), larger(peak, magnitude), larger(loosest, limit)
            excess, spared = larger(excess, _if_below(zero, gap, _over(gap, allowance))), larger(spared, passing)
            ratio = _over(gap, plus(plus(times(margin, noise), drift), plus(times(magnitude, half_unit), underflow)))
            atypical = plus(atypical, times(larger(_minus(times(ratio, ratio), usual), zero), weight))
            squares = plus(squares, times(times(gap, gap), weight))
            energy = plus(energy, times(times(value, value), weight))
        own, place = advance(figures, task * FIGURES * LANES), 0
        for figure in (widest, peak, loosest, excess, spared, atypical, squares, energy):
            store(own, place, figure)
            place += LANES

    return kernel
