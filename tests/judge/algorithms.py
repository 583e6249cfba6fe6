"""Honest ways to compute, each written out in NumPy with every rounding that it makes."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

F16, F32, F64 = np.float16, np.float32, np.float64


def running_sum(terms, dtype, lanes=1):
    """Along the last axis, with each lane's sum kept in `dtype`."""
    terms = np.concatenate([terms, np.zeros((*terms.shape[:-1], -terms.shape[-1] % lanes), terms.dtype)], -1)
    total = np.zeros((*terms.shape[:-1], lanes), dtype)
    for start in range(0, terms.shape[-1], lanes):
        total = (total.astype(F64) + terms[..., start : start + lanes]).astype(dtype)
    return total[..., 0] if lanes == 1 else running_sum(total.astype(F64), dtype)


def accumulated_product(a, b, dtype, block=1):
    """The sum is kept in `dtype`, and takes `block` products at a time."""
    total = np.zeros((len(a), b.shape[1]), dtype)
    for start in range(0, len(b), block):
        part = a[:, start : start + block].astype(F64) @ b[start : start + block].astype(F64)
        total = (total + part).astype(dtype)
    return total.astype(a.dtype)


def truncating_product(a, b, block=8):
    """A tensor core cuts its float32 sum off, and does not round it."""
    total = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), block):
        total = total + a[:, start : start + block].astype(F64) @ b[start : start + block].astype(F64)
        total = (total.view(np.uint64) >> 29 << 29).view(F64)
    return total.astype(a.dtype)


def in_tf32(x):
    mantissa, exponent = np.frexp(x.astype(F64))
    return np.ldexp(np.trunc(mantissa * 2048 + np.sign(x) / 2) / 2048, exponent).astype(F32)


def direct_conv(x, w):
    """3 by 3, padded, for one image."""
    windows = sliding_window_view(np.pad(x[0].astype(F64), ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    return np.einsum("cyxij,kcij->kyx", windows, w.astype(F64))[None].astype(x.dtype)


def winograd_conv(x, w, tile, dtype=F32, points=(0, 1, -1, 2, -2, 0.5, -0.5)):
    """The same convolution by evaluation and interpolation, with each transformed tensor stored in `dtype`."""
    points = points[: tile + 1]

    def evaluation(degree):
        return np.array([[p**i for i in range(degree)] for p in points] + [[0] * (degree - 1) + [1]], F64)

    of_input = np.linalg.inv(evaluation(tile + 2)).T
    norms = np.abs(of_input).max(1, keepdims=True)
    of_input, of_filter, of_output = of_input / norms, evaluation(3) * norms, evaluation(tile).T

    def transformed(matrix, tiles):
        matrix = matrix.astype(F32)
        return ((matrix @ tiles.astype(F32)).astype(dtype).astype(F32) @ matrix.T).astype(dtype).astype(F32)

    side = x.shape[-1]
    padded = np.pad(x[0], ((0, 0), *[(1, 1 + -side % tile)] * 2))
    tiles = sliding_window_view(padded, (tile + 2, tile + 2), (1, 2))[:, ::tile, ::tile]
    products = np.einsum("cyxij,kcij->kyxij", transformed(of_input, tiles), transformed(of_filter, w)).astype(dtype)
    y = transformed(of_output, products).transpose(0, 1, 3, 2, 4)
    return y.reshape(1, len(w), y.shape[1] * tile, -1)[..., :side, :side].astype(x.dtype)


def fourier_conv(x, w):
    size = (x.shape[-1] + 2,) * 2
    spectra = np.fft.fft2(x[0].astype(F32), size)[None] * np.fft.fft2(w[..., ::-1, ::-1].astype(F32), size)
    return np.fft.ifft2(spectra.sum(1)).real[None, :, 1:-1, 1:-1].astype(x.dtype)


def layer_norm(x, *, one_pass=False, dtype=F32, lanes=8, epsilon=1e-5):
    """Every step is rounded to `dtype`."""
    x, count = x.astype(dtype), dtype(x.shape[-1])
    mean = running_sum(x, dtype, lanes)[..., None] / count
    if one_pass:
        variance = running_sum(x * x, dtype, lanes)[..., None] / count - mean * mean
    else:
        variance = running_sum((x - mean) ** 2, dtype, lanes)[..., None] / count
    return (x - mean) * (1 / np.sqrt(variance + dtype(epsilon)))


def softmax(x, dtype=F32, accumulator=F32, lanes=8):
    powers = np.exp((x.astype(dtype) - x.max(-1, keepdims=True).astype(dtype)).astype(F64)).astype(dtype)
    return (powers * (1 / running_sum(powers, accumulator, lanes)[..., None]).astype(dtype)).astype(x.dtype)


def erf(x):
    return np.vectorize(math.erf)(x.astype(F64))


def short_erf(x):
    """Abramowitz and Stegun's 7.1.28. Its sixteenth power magnifies float32's rounding to 1.4e-6."""
    coefficients = F32([0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1])
    power = np.polyval(coefficients, np.abs(x))
    for _ in range(4):
        power = power * power
    return np.sign(x) * (1 - 1 / power)


def requantised_in_fixed_point(sums, multiplier):
    """A rounded multiplication by a 31-bit mantissa, and then a shift that rounds ties away from zero."""
    mantissa, exponent = math.frexp(multiplier)
    high = (sums.astype(np.int64) * round(mantissa * 2**31) + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << -exponent - 1)) >> -exponent)
