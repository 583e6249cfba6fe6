"""Transforms and windows, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto as T

from refinterp.errors import InvalidNode
from tests.models import evaluate, normal


def parts(z):
    return np.stack([z.real, z.imag], -1)


def assert_same_transform(got, expected):
    assert_allclose(got, expected, 0, 4e-15 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("n", [1, 2, 7, 64, 67, 134, 400, 4099, 8192])
def test_dft_of_any_length(n):
    x = normal(2, n, 2, dtype=np.float64)
    z = x[..., 0] + 1j * x[..., 1]
    assert_same_transform(evaluate("DFT", x), parts(np.fft.fft(z)))
    assert_same_transform(evaluate("DFT", x, inverse=1), parts(np.fft.ifft(z)))
    assert_same_transform(evaluate("DFT", x[..., :1], onesided=1), parts(np.fft.rfft(z.real)))


@pytest.mark.parametrize("n", [None, 1, 2, 5, 8, 13])
def test_dft_length_and_axis(n):
    x, length = normal(5, 3, 2, dtype=np.float64), None if n is None else np.array(n)
    z = x[..., 0] + 1j * x[..., 1]
    assert_same_transform(evaluate("DFT", x, length, np.array(-3), opset=20), parts(np.fft.fft(z, n, 0)))
    real = evaluate("DFT", x, length, axis=0, inverse=1, onesided=1, opset=17)
    assert_same_transform(real, np.fft.irfft(z, n, 0)[..., None])


def test_the_nyquist_bin_of_a_real_signal_is_real():
    """A phase computed from it would otherwise flip between π and -π."""
    assert not evaluate("DFT", normal(9, 20, 1), onesided=1)[:, [0, -1], 1].any()


def test_stft():
    signal, window = normal(2, 50, 1, dtype=np.float64), np.hanning(12)
    frames = np.stack([signal[:, start : start + 12, 0] for start in range(0, 39, 5)], 1)
    assert_same_transform(evaluate("STFT", signal, np.array(5), window), parts(np.fft.rfft(frames * window)))
    assert_same_transform(
        evaluate("STFT", signal, np.array(5), None, np.array(12), onesided=0), parts(np.fft.fft(frames))
    )
    with pytest.raises(InvalidNode, match="don't fit"):
        evaluate("STFT", signal, np.array(5), window, np.array(11))


@pytest.mark.parametrize(
    ("name", "options", "window"),
    [
        ("HannWindow", {}, np.hanning),
        ("BlackmanWindow", {}, np.blackman),
        ("HammingWindow", {}, lambda n: (4 + 42 * np.hanning(n)) / 46),
        ("HammingWindow", {"opset": 29, "alpha": 0.75, "beta": 0.25}, lambda n: (1 + np.hanning(n)) / 2),
    ],
)
def test_windows(name, options, window):
    options = options | {"output_datatype": T.DOUBLE}
    assert_allclose(evaluate(name, np.array(9), periodic=0, **options), window(9), atol=1e-15)
    assert_allclose(evaluate(name, np.array(9), **options), window(10)[:-1], atol=1e-15)
    assert_allclose(evaluate(name, np.array(1), periodic=0, **options), [1])
