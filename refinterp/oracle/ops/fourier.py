"""Fourier transforms. A complex tensor has its real and imaginary parts along the last axis, as in ONNX."""

import math

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import working_precision
from refinterp.oracle.allowances.rules import Bound, Rule, Step
from refinterp.oracle.registry import operator

_LONGEST_DIRECT = 64
"""Up to this length a transform is one matrix product."""


def unit_circle(steps: Tensor, n: int) -> Tensor:
    """exp(2πi·steps/n). Whole quarter turns come off in integers, so the axes are hit exactly."""
    quarters = (8 * steps + n) // (2 * n)
    angle = (4 * steps - quarters * n) * (math.pi / (2 * n))
    cos, sin = k.cos(angle), k.sin(angle)
    cycle = [cos, sin, -cos, -sin]
    return np.stack([np.choose(-quarters % 4, cycle), np.choose((1 - quarters) % 4, cycle)], -1)


def _times(a: Tensor, b: Tensor) -> Tensor:
    real = k.sub(k.mul(a[..., 0], b[..., 0]), k.mul(a[..., 1], b[..., 1]))
    return np.stack([real, k.add(k.mul(a[..., 0], b[..., 1]), k.mul(a[..., 1], b[..., 0]))], -1)


def _conjugate(z: Tensor) -> Tensor:
    return np.stack([z[..., 0], -z[..., 1]], -1)


def _resized(z: Tensor, n: int) -> Tensor:
    """Complex signals of length `n`: cut or padded with zeros, and given an imaginary part if they lack one."""
    require_size((*z.shape[:-2], n, 2))
    resized = np.zeros((*z.shape[:-2], n, 2))
    resized[..., : z.shape[-2], : z.shape[-1]] = z[..., :n, :]
    return resized


def _directly(z: Tensor) -> Tensor:
    n = z.shape[-2]
    twiddles = unit_circle(-np.arange(n), n)[np.outer(np.arange(n), np.arange(n)) % n]
    times_i = _conjugate(twiddles)[..., ::-1]
    matrix = np.stack([twiddles, times_i], 1).reshape(2 * n, 2 * n)
    return k.matmul(z.reshape(-1, 2 * n), matrix).reshape(z.shape)


def _by_factors(z: Tensor, rows: int) -> Tensor:
    """Cooley and Tukey: lay the signal out as a table, transform its columns, twiddle, and transform its rows."""
    n = z.shape[-2]
    columns = _forward(z.reshape(*z.shape[:-2], rows, n // rows, 2).swapaxes(-2, -3))
    twiddled = _times(columns, unit_circle(-np.outer(np.arange(n // rows), np.arange(rows)), n))
    return _forward(twiddled.swapaxes(-2, -3)).swapaxes(-2, -3).reshape(z.shape)


def _by_convolution(z: Tensor) -> Tensor:
    """Bluestein: a transform of any length is a convolution with a chirp, which may be padded to a power of two."""
    n = z.shape[-2]
    padded, chirp = 1 << (2 * n).bit_length(), unit_circle(-(np.arange(n) ** 2 % (2 * n)), 2 * n)
    response = _resized(_conjugate(chirp), padded)
    response[-(n - 1) :] = response[n - 1 : 0 : -1]
    spectrum = _times(_forward(_resized(_times(z, chirp), padded)), _forward(response))
    return _times(_inverse(spectrum)[..., :n, :], chirp)


def _forward(z: Tensor) -> Tensor:
    n = z.shape[-2]
    if n <= _LONGEST_DIRECT:
        return _directly(z)
    rows = next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)
    return _by_factors(z, rows) if rows > 1 else _by_convolution(z)


def _inverse(z: Tensor) -> Tensor:
    return k.div(_conjugate(_forward(_conjugate(z))), z.shape[-2])


def _transform(z: Tensor, n: int, *, onesided: int, inverse: int = 0) -> Tensor:
    """Along the axis before the last."""
    if n < 1:
        raise InvalidNode(f"a transform can't have length {n}")
    if z.shape[-1] not in ((2 if inverse else 1,) if onesided else (1, 2)):
        raise InvalidNode(f"the last axis can't have {z.shape[-1]} parts with onesided={onesided}, inverse={inverse}")
    signal = _resized(z, n)
    if not inverse:
        return _forward(signal)[..., : n // 2 + 1 if onesided else n, :]
    if not onesided:
        return _inverse(signal)
    signal[..., n // 2 + 1 :, :] = _conjugate(signal[..., (n - 1) // 2 : 0 : -1, :])
    return _inverse(signal)[..., :1]


def _per_frame(step: Step, axis: int) -> Bound:
    """An FFT spreads its error over all bins, so it follows the frame's peak and not the bin's own size.

    A plain sum or a chirp may round angles of up to 2πn without reducing them, which costs several times n·u. Beyond
    0.08% that is no longer taken for rounding, since exact angles are easy to have.

    Where a direct sum is infinite, a butterfly or a complex product meets inf - inf or inf·0, so NaN is as right.
    """
    peak, n = k.reduce("max", np.abs(step.result), (axis, -1)), step.result.shape[axis]
    if step.attributes["onesided"] and not step.attributes.get("inverse"):
        n *= 2
    wide = working_precision(step).unit
    relative = min(wide * (32 + 16 * n), 8e-4)
    if step.unit > wide:  # each stage of butterflies may round to the half type
        relative += step.unit * (2 + math.sqrt(math.log2(n)))
    is_infinite = np.isinf(step.result)
    or_nan = np.where(is_infinite, np.nan, step.result) if is_infinite.any() else None
    return Bound(np.where(np.isfinite(peak), relative * peak, np.inf), neighbour=or_nan)


def _dft_bound(step: Step) -> Bound:
    given = step.input(2)
    return _per_frame(step, step.attributes.get("axis", -2) if given is None else given.item())


@operator("DFT", versions=(17, 20), allowance=Rule("transform", _dft_bound))
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | int | None = None, *, inverse: int, onesided: int
) -> Tensor:
    """`axis` is an attribute in opset 17."""
    along = np.lib.array_utils.normalize_axis_index(-2 if axis is None else np.asarray(axis).item(), x.ndim)
    if along == x.ndim - 1:
        raise InvalidNode("the last axis holds the real and imaginary parts, and can't be transformed")
    whole = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    n = whole if length is None else length.item()
    return np.moveaxis(_transform(np.moveaxis(x, along, -2), n, onesided=onesided, inverse=inverse), -2, along)


@operator("STFT", versions=(17,), allowance=Rule("transform", lambda step: _per_frame(step, -2)))
def stft(
    signal: Tensor, frame_step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int
) -> Tensor:
    if signal.ndim == 2:  # PyTorch exports a real signal without the last axis, and runtimes accept it
        signal = signal[..., None]
    if signal.ndim != 3:
        raise InvalidNode(f"the signal must be [batch, length, 1 or 2], not {list(signal.shape)}")
    hop = frame_step.item()
    n = length.item() if length is not None else signal.shape[1] if window is None else window.size
    if hop < 1 or not 0 < n <= signal.shape[1] or (window is not None and window.shape != (n,)):
        raise InvalidNode(f"frames of {n} in steps of {hop} don't fit the window or the {signal.shape[1]} samples")
    frames = np.lib.stride_tricks.sliding_window_view(signal, n, 1)[:, ::hop].swapaxes(-1, -2)
    require_size(frames.shape)
    return _transform(frames if window is None else k.mul(frames, window[:, None]), n, onesided=onesided)
