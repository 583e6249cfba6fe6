"""The weights that go with a Fourier transform: cosine windows and mel filters."""

from collections.abc import Sequence

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, precision, to_onnx
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor, Typed
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.attributes import named_type
from refinterp.oracle.ops.fourier import unit_circle
from refinterp.oracle.ops.integers import to_integer
from refinterp.oracle.registry import operator

_SINGLE = precision(FLOAT32).unit


def _declared(weights: Tensor, output_datatype: int) -> Typed:
    dtype = named_type(output_datatype)
    return Typed(weights if is_float(dtype) else to_integer(weights, dtype), dtype)


def _weights_bound(step: Step, error: k.Operand) -> Bound:
    """`error` arises before the conversion to the output's type."""
    dtype = step.output_types[0]
    if is_float(dtype):
        return Bound(error + 2 * step.unit * np.abs(step.result))
    weights = step.again(*step.inputs, output_datatype=to_onnx(FLOAT64))[0]
    below, above = to_integer(weights - error, dtype), to_integer(weights + error, dtype)
    return Bound(open_where(np.isinf(error)).limit, neighbour=np.where(below != step.result, below, above))


def _window_bound(step: Step) -> Bounds:
    """The spec's function computes in float32 whatever the output, and rounds angles of up to 4π three times."""
    if step.result.size == 1 and not step.attributes["periodic"]:
        return Bound(np.inf)  # the formula divides by zero
    amplitude = abs(step.attributes.get("alpha", 0.5)) + abs(step.attributes.get("beta", 0.5))
    return _weights_bound(step, 16 * _SINGLE * amplitude)


_window = Rule("elementwise", _window_bound)


def _cosine_window(coefficients: Sequence[float], size: Tensor, periodic: int, output_datatype: int) -> Typed:
    """The sum of coefficients[j]·cos(2π·j·n / period)."""
    count = size.item()
    if count < 0:
        raise InvalidNode(f"a window can't have size {count}")
    require_size([count])
    period = count if periodic else count - 1
    steps, period = (np.arange(count), period) if period > 0 else (np.ones(count, np.int64), 2)  # the peak alone
    window = np.zeros(count)
    for harmonic, coefficient in enumerate(coefficients):
        window = k.affine(unit_circle(harmonic * steps, period)[:, 0], coefficient, window)
    return _declared(window, output_datatype)


@operator("HannWindow", versions=(17,), allowance=_window)
def hann_window(size: Tensor, **form: int) -> Typed:
    return _cosine_window((0.5, -0.5), size, **form)


@operator("HammingWindow", versions=(17, 29), allowance=_window)
def hamming_window(size: Tensor, *, alpha: float = 25 / 46, beta: float = 21 / 46, **form: int) -> Typed:
    """The defaults are the fixed coefficients of opset 17."""
    return _cosine_window((alpha, -beta), size, **form)


@operator("BlackmanWindow", versions=(17,), allowance=_window)
def blackman_window(size: Tensor, **form: int) -> Typed:
    return _cosine_window((0.42, -0.5, 0.08), size, **form)


def _mel_edges(bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The corners of the triangles in DFT bins, not yet rounded down. The mel scale's constant factor cancels.

    The spec's text gives no formula for them. This spacing is that of its worked example and its test.
    """
    count = bands.item() + 2
    low, high = (k.log1p(hertz.item() / 700) for hertz in (lower, upper))
    hertz = 700 * k.expm1(low + np.arange(count) * (high - low) / count)
    return np.asarray(hertz * (dft_length.item() + 1) / sample_rate.item())


def _mel_bound(step: Step) -> Bounds:
    """A band is open if rounding could move one of its corners to another bin. Float32 gets hertz + 700 to 32u."""
    edges = _mel_edges(*step.inputs)
    slack = 32 * _SINGLE * (edges + 700 * (step.inputs[1].item() + 1) / step.inputs[2].item())
    moves = (edges > 0) & (np.floor(edges - slack) != np.floor(edges + slack))
    return _weights_bound(step, np.where(moves[:-2] | moves[1:-1] | moves[2:], np.inf, 2 * _SINGLE))


@operator("MelWeightMatrix", versions=(17,), allowance=Rule("elementwise", _mel_bound))
def mel_weight_matrix(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor, *, output_datatype: int
) -> Typed:
    if min(bands.item(), dft_length.item(), sample_rate.item()) < 1 or not 0 <= lower.item() <= upper.item():
        raise InvalidNode("the sizes and the sample rate must be positive, and the edges in order and not negative")
    require_size((dft_length.item() // 2 + 1, bands.item()))
    edges = np.floor(_mel_edges(bands, dft_length, sample_rate, lower, upper))
    bins, left, peak, right = np.arange(dft_length.item() // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    slopes = np.where(bins < peak, k.div(bins - left, peak - left), k.div(right - bins, right - peak))
    return _declared(np.where(bins == peak, 1.0, np.maximum(slopes, 0.0)), output_datatype)
