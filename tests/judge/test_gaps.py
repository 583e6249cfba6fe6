"""The kernel that compares tensors, against a plain loop."""

import math

import numpy as np
import pytest

from refinterp.judge.twin import USUAL, no_group_can_fail, spread_of
from refinterp.model.values import are_equal
from refinterp.oracle.kernels.cpu.gaps import measure
from tests.judge.recordings import BF16, check_node
from tests.models import normal

DIGITS = {np.float16: (11, -14), BF16: (8, -126), np.float32: (24, -126), np.float64: (53, -1022)}
"""The bits of precision, and the exponent of the smallest normal number."""
UNDERFLOW, MARGIN = 1e-30, 2.0


def nearest(x, dtype):
    bits, lowest = DIGITS[dtype]
    last = max(math.frexp(x)[1] - 1, lowest) - bits + 1
    return math.ldexp(round(math.ldexp(x, -last)), last)


def by_loop(got, value, limit, noise, drift, dtype):
    bits, lowest = DIGITS[dtype]
    widest = excess = spared = atypical = squares = 0.0
    for a, b, most, own, shared in zip(
        *(x.astype(float).tolist() for x in (got, value, limit, noise, drift)), strict=True
    ):
        gap, allowance = abs(a - b), most + UNDERFLOW if most else 0.0
        if gap > allowance and (a == nearest(b, dtype) or (a == 0 and abs(b) - most < 2.0**lowest)):
            spared, gap = max(spared, gap), 0.0
        widest, squares = max(widest, gap), squares + gap**2
        excess = max(excess, gap / allowance if allowance else math.inf if gap else 0.0)
        atypical += max((gap / (MARGIN * own + shared + abs(b) * 2.0**-bits / 2 + UNDERFLOW)) ** 2 - USUAL**2, 0)
    return widest, abs(value).max(), limit.max(), excess, spared, atypical, squares, math.fsum(value**2)


@pytest.mark.parametrize("dtype", DIGITS)
@pytest.mark.parametrize("size", [1, 7, 64, 20_003])
@pytest.mark.parametrize("units", [0.0, 0.3, 40.0])
def test_every_figure(dtype, size, units):
    unit, generator = 2.0 ** -DIGITS[dtype][0], np.random.default_rng(size)
    value = generator.standard_normal(size) * 10.0 ** generator.integers(-8, 3, size)
    is_off = generator.random(size) < (0.5 if units else 0)
    got = np.array([nearest(x, dtype) for x in value * (1 + is_off * 5 * unit)]).astype(dtype)
    got[(abs(value) < 5e-5) & (dtype == np.float16) & (generator.random(size) < 0.5)] = 0
    limit, noise, drift = (abs(value) * unit * factor for factor in (units, 0.5, 0.25))
    found = measure(got, value, np.dtype(dtype), UNDERFLOW, limit, noise, drift, MARGIN, USUAL)
    assert found == pytest.approx(by_loop(got, value, limit, noise, drift, dtype), rel=1e-9, abs=0)


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32])
def test_only_the_even_neighbour_of_a_tie_is_spared(dtype):
    step = 2.0 ** (1 - DIGITS[dtype][0])
    ties = 1 + step * np.array([0.5, 1.5])
    assert measure((1 + step * np.array([0, 2])).astype(dtype), ties, np.dtype(dtype)).excess == 0
    assert measure((1 + step * np.array([1, 2])).astype(dtype), ties, np.dtype(dtype)).excess == math.inf


@pytest.mark.parametrize("position", [0, 3, 16_383, 16_384, 40_000, 40_002])
@pytest.mark.parametrize("wrong", [np.nan, np.inf, 0.0, 7.0])
def test_one_wrong_element_fails_wherever_it_lies(position, wrong):
    a, b = normal(40_003), normal(40_003, seed=1)
    got = a + b
    got[position] = wrong
    [finding] = check_node("Add", [a, b], got).findings
    assert (finding.kind, finding.mismatch.worst.index) == ("wrong", (position,))


def test_strides_and_broadcast_allowances():
    value = normal(50, 70).astype(np.float64).T
    got, limit = np.ascontiguousarray(value), np.linspace(1, 2, 50)
    got[69, 0] += 0.5
    assert measure(got, value, got.dtype, 0.0, limit).excess == pytest.approx(0.5)
    assert measure(got, value, got.dtype, 0.0, 0.25).excess == pytest.approx(2)


@pytest.mark.parametrize("position", [(0, 0), (299, 255), (0, 256), (299, 699)])
def test_a_transposed_view_is_compared_throughout(position):
    view = normal(700, 300).T
    copy = view.copy()
    assert are_equal(copy, view)
    copy[position] += 1
    assert not are_equal(copy, view)


@pytest.mark.parametrize("shape", [(400,), (40, 900), (900, 40), (1, 64, 5, 5), (3, 4, 50)])
def test_no_group_is_passed_over_that_would_fail(shape):
    """One row, column or channel grows until the short cut no longer takes it. Until then the full test passes it."""
    value, groups = (
        normal(*shape),
        [np.s_[...]] if len(shape) == 1 else [np.s_[..., 0], np.s_[:, 0], (0,) * (len(shape) - 1)],
    )
    for group in groups:
        for spread in (np.s_[:], np.s_[:1]):
            ratios, size = np.full(shape, USUAL), USUAL
            while no_group_can_fail(np.maximum(ratios**2 - USUAL**2, 0).sum(), shape):
                assert spread_of(ratios, value).excess <= 1
                size *= 1.02
                ratios[group].flat[spread] = size
            assert size > 1.02 * USUAL
