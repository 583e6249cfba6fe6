"""Launches the kernel with which the judge compares tensors. It runs on the processor, whatever the oracle's device."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refinterp.model.dtypes import FLOAT64, precision
from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.layout import FORMATS, ceil_div, readable
from refinterp.oracle.kernels.cpu.threads import Job

_TASK = 1 << 14


class Gaps(NamedTuple):
    """Of |got - value|. A NaN or an infinity on either side leaves `widest` or `peak` not finite.

    An element beyond its limit is *spared*, and counts as exact, if it is the value rounded to its type, or a zero
    where the value may be subnormal.
    """

    widest: float
    peak: float
    """The largest |value|."""
    loosest: float
    """The largest limit."""
    excess: float
    """The largest gap over its limit plus the underflow. A limit of zero stays zero."""
    spared: float
    """The widest gap that was spared."""
    atypical: float
    """The sum of r² - usual² where that is positive. r is the gap over margin·noise + drift + the cost of storing."""
    squares: float
    energy: float
    """The sum of value²."""


def measure(
    got: Tensor,
    value: Tensor,
    dtype: np.dtype,
    underflow: float = 0.0,
    limit: Tensor | float = 0.0,
    noise: Tensor | float = 0.0,
    drift: Tensor | float = 0.0,
    margin: float = 0.0,
    usual: float = 0.0,
) -> Gaps:
    """For floats of one shape, which is not empty. The allowances broadcast to it."""
    lanes, format_ = host.tile().lanes, precision(dtype)
    got, value = (np.ascontiguousarray(readable(x)) for x in (got, value))
    allowances = [
        np.full(lanes, x, FLOAT64) if np.ndim(x) == 0 else _throughout(np.asarray(x), value.shape)
        for x in (limit, noise, drift)
    ]
    steps = [8 * (np.ndim(x) > 0) for x in (limit, noise, drift)]
    job = _job(value.size, FORMATS[got.dtype], FORMATS[value.dtype], *steps)
    shifter = 0.0 if dtype == FLOAT64 else 1.5 * 2.0**53 * format_.unit
    figures = np.empty((job.tasks, len(Gaps._fields), lanes))
    job(
        figures,
        np.array([underflow, format_.smallest_normal, shifter, margin, format_.unit / 2, usual**2]),
        got,
        value,
        *allowances,
    )
    return Gaps(*figures[:, :-3].max((0, 2)).tolist(), *figures[:, -3:].sum((0, 2)).tolist())


def _throughout(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return np.ascontiguousarray(x if x.shape == shape else np.broadcast_to(x, shape), FLOAT64)


@lru_cache(maxsize=1024)
def _job(size: int, *layout: int) -> Job:
    return Job(("gaps", "measure"), ceil_div(size, _TASK), size, _TASK, *layout, work=8 * size)
