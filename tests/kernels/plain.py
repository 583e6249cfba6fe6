"""Plain loops that define what the kernels compute, with an FMA that is exact by construction."""

import math
from fractions import Fraction

import numpy as np


def fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def chain(pairs):
    total = 0.0
    for a, b in pairs:
        total = fma(float(a), float(b), total)
    return total


def sample(shape, limit=60):
    """Every index of a small array. Of a large one, the corners and a seeded choice."""
    size = math.prod(shape)
    chosen = range(size) if size <= limit else [0, size - 1, *np.random.default_rng(0).integers(size, size=limit)]
    return [np.unravel_index(index, shape) for index in chosen]


def taps(space, window, position):
    """The kernel positions of one window that lie inside the input, with the input positions that they cover."""
    for tap in np.ndindex(*window.kernel):
        axes = zip(position, window.strides, window.before, tap, window.dilations, strict=True)
        place = tuple(o * stride - before + i * dilation for o, stride, before, i, dilation in axes)
        if all(0 <= p < size for p, size in zip(place, space, strict=True)):
            yield tap, place


def conv_element(x, w, bias, window, groups, index):
    image, filter_, *position = index
    first = filter_ // (len(w) // groups) * w.shape[1]
    inside = list(taps(x.shape[2:], window, position))
    total = chain((x[image, first + c][place], w[filter_, c][tap]) for c in range(w.shape[1]) for tap, place in inside)
    return total if bias is None else total + bias[filter_]


def assert_same_bits(actual, expected):
    """NaN equals NaN, and the signs of zeros count."""
    expected = np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def layouts(x):
    """The same values, laid out in memory in several ways."""
    yield x
    yield np.array(x, order="F")
    if x.ndim:
        yield np.flip(np.flip(x).copy())
        yield np.repeat(x, 2, -1)[..., ::2]
    yield np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)  # read-only and misaligned


def normal(*shape, dtype=np.float64):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape)).astype(dtype)
