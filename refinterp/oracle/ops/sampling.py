"""Random operators. Any draw is right, so a target's is tested against the distribution.

Each test is an inequality that holds for every sample size. Together they raise a false alarm on fewer than one node
in 10^9.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import precision, round_to, to_onnx
from refinterp.model.limits import require_size
from refinterp.model.values import Data, Tensor, Typed, widen
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bound, Rule, Step, either, exact, random
from refinterp.oracle.attributes import named_type
from refinterp.oracle.context import Context
from refinterp.oracle.ops.cast import float_type
from refinterp.oracle.registry import operator

_SURPRISE = math.log(2 / 1e-11)
"""The exponent of a two-sided tail bound that fails once in 10^11."""


def _misfit(below: Tensor, above: Tensor) -> str | None:
    """Dvoretzky, Kiefer and Wolfowitz's test. Each sample's cumulative probability lies between `below` and `above`."""
    n = below.size
    if n == 0:
        return None
    ranks = np.arange(n) / n
    gap = max((np.sort(below, None) - ranks).max(), (ranks + 1 / n - np.sort(above, None)).max())
    allowed = math.sqrt(_SURPRISE / (2 * n))
    if gap <= allowed:
        return None
    return f"the distribution of {n:,} samples is off by {gap:.1%}, where chance explains {allowed:.1%}"


def _miscount(hits: Tensor, chances: Tensor, unit: float, what: str) -> str | None:
    """Bernstein's inequality on the number of hits. The generator may resolve a probability only to about `unit`."""
    count, expected, variance = hits.sum(), chances.sum(), (chances * (1 - chances)).sum()
    allowed = _SURPRISE / 3 + math.sqrt(_SURPRISE**2 / 9 + 2 * _SURPRISE * variance) + 2 * unit * hits.size
    if abs(count - expected) <= allowed:
        return None
    return f"{count:,} of {hits.size:,} elements are {what}, where {expected:,.0f} ± {allowed:,.0f} should be"


def _continuous(
    y: Tensor, low: float, high: float, cumulative: Callable[[Tensor], Tensor], rounding: k.Operand
) -> str | None:
    outside = ~((y + rounding >= low) & (y - rounding <= high))
    if outside.any():
        return f"the sample {y[outside][0]:.7g} lies outside [{low:.7g}, {high:.7g}]"
    return _misfit(cumulative(y - rounding), cumulative(y + rounding)) if low < high else None


def _not_normal(step: Step, outputs: Sequence[Data]) -> str | None:
    y, mean, scale = outputs[0], step.attributes["mean"], abs(step.attributes["scale"])
    reach = scale * math.sqrt(2 * (_SURPRISE + math.log1p(y.size)))
    rounding = 4 * step.unit * (np.abs(np.nan_to_num(y)) + abs(mean)) + precision(step.dtype).smallest_normal
    return _continuous(y, mean - reach, mean + reach, lambda x: k.erfc((mean - x) / scale / math.sqrt(2)) / 2, rounding)


def _not_uniform(step: Step, outputs: Sequence[Data]) -> str | None:
    low, high = sorted((step.attributes["low"], step.attributes["high"]))
    rounding = 4 * step.unit * max(abs(low), abs(high))
    return _continuous(outputs[0], low, high, lambda x: (x - low) / (high - low), rounding)


def _form(like: Typed | None, shape: Sequence[int], dtype: int | None) -> tuple[Sequence[int], np.dtype]:
    """The output's shape and type, from the attributes or from the input of a Like operator."""
    chosen = float_type(to_onnx(like.dtype) if like is not None and dtype is None else dtype or 0)
    require_size(shape)
    return shape if like is None else like.data.shape, chosen


@operator("RandomNormal", versions=(1, 22), allowance=random(_not_normal))
@operator("RandomNormalLike", versions=(1, 22), allowance=random(_not_normal))
def random_normal(
    like: Typed | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    ctx: Context,
) -> Typed:
    size, chosen = _form(like, shape, dtype)
    return Typed(round_to(k.affine(ctx.generator(seed).standard_normal(size), scale, mean), chosen), chosen)


@operator("RandomUniform", versions=(1, 22), allowance=random(_not_uniform))
@operator("RandomUniformLike", versions=(1, 22), allowance=random(_not_uniform))
def random_uniform(
    like: Typed | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    ctx: Context,
) -> Typed:
    size, chosen = _form(like, shape, dtype)
    return Typed(round_to(k.affine(ctx.generator(seed).random(size), high - low, low), chosen), chosen)


def _not_bernoulli(step: Step, outputs: Sequence[Data]) -> str | None:
    """Likely and unlikely elements are also counted apart, since their errors could cancel."""
    chances, y, unit = step.input(0), outputs[0], precision(step.input_types[0]).unit
    if not (((y == 0) & (chances < 1)) | ((y == 1) & (chances > 0))).all():
        return "an element is neither 0 nor 1, or had no chance of being drawn"
    parts = {"1": chances >= 0, "1 among the likely": chances >= 0.5, "1 among the unlikely": chances < 0.5}
    objections = (_miscount(y[part] == 1, chances[part], unit, what) for what, part in parts.items())
    return next(filter(None, objections), None)


@operator("Bernoulli", versions=(15, 22), allowance=random(_not_bernoulli))
def bernoulli(chances: Typed, *, dtype: int | None = None, seed: float | None = None, ctx: Context) -> Typed:
    p, chosen = widen(chances.data), chances.dtype if dtype is None else named_type(dtype)
    if not ((p >= 0) & (p <= 1)).all():
        raise InvalidNode("probabilities must lie in [0, 1]")
    return Typed(np.asarray(ctx.generator(seed).random(p.shape) < p).astype(chosen), chosen)


def _not_multinomial(step: Step, outputs: Sequence[Data]) -> str | None:
    """A point chosen evenly within the drawn class's share of [0, 1] is uniform, whatever the row's distribution."""
    logits, y = step.input(0), outputs[0]
    if ((y < 0) | (y >= logits.shape[1])).any() or np.isneginf(np.take_along_axis(logits, y, 1)).any():
        return "a class was drawn that doesn't exist or had no chance"
    chances = k.softmax(logits, 1)
    ends, widths = (np.take_along_axis(table, y, 1) for table in (k.accumulate("sum", chances, 1), chances))
    points = ends - widths * np.random.default_rng(int(y.size)).spawn(1)[0].random(y.shape)
    return _misfit(points - 4 * step.unit, points + 4 * step.unit)


@operator("Multinomial", versions=(7, 22), allowance=random(_not_multinomial))
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None, ctx: Context) -> Tensor:
    chosen = named_type(dtype)
    if logits.ndim != 2 or chosen not in (np.int32, np.int64):
        raise InvalidNode("the input must be [batch, classes], and dtype int32 or int64")
    require_size((len(logits), sample_size))
    ends = k.accumulate("sum", k.softmax(logits, 1), 1)
    if np.isnan(ends).any():
        raise InvalidNode("a row of log-probabilities is not a distribution")
    points = ctx.generator(seed).random((len(logits), sample_size)) * ends[:, -1:]
    drawn = [np.searchsorted(row, at, "right") for row, at in zip(ends, points, strict=True)]
    return np.array(drawn, chosen).reshape(points.shape)


def _dropped_share(
    ratio: Tensor | float | None = None, training: Tensor | None = None, *, is_test: int = 1, **_: float
) -> float:
    """Opsets 7 and 10 have no way to ask for training, and earlier ones train unless `is_test` is set."""
    if is_test and (training is None or not training.item()):
        return 0.0
    share = 0.5 if ratio is None else float(np.asarray(ratio).item())
    if not 0 <= share < 1:
        raise InvalidNode(f"the ratio must lie in [0, 1), not {share}")
    return share


def _not_dropout(step: Step, outputs: Sequence[Data]) -> str | None:
    x, (y, mask) = step.input(0), [*outputs, None][:2]
    ratio, limits = _dropped_share(*step.inputs[1:], **step.attributes), precision(step.dtype)
    kept = np.asarray((y if mask is None else mask) != 0)
    if y is not None:
        expected = np.where(kept, x / (1 - ratio), 0.0)
        close = np.isclose(y, expected, 4 * step.unit / (1 - ratio), limits.smallest_normal, equal_nan=True)
        if not (close | ~(np.abs(x / (1 - ratio)) < limits.largest)).all():
            return f"the output is not the input times the mask, divided by {1 - ratio:.7g}"
    # Without the mask, only an element that is not zero already shows whether it was dropped.
    telling = kept[(mask is not None) | (np.isfinite(x) & (np.abs(x) >= limits.smallest_normal))]
    return _miscount(~telling, np.full(telling.shape, ratio), step.unit, "dropped")


_unfilled_mask = Rule("exact", lambda step: [Bound(), Bound(np.inf)])
"""Before opset 12, the spec doesn't say what the mask holds outside training."""


def _dropout_rule(step: Step) -> Rule:
    if _dropped_share(*step.inputs[1:], **step.attributes):
        return random(_not_dropout)
    return exact if step.version >= 12 else _unfilled_mask


@operator("Dropout", versions=(1, 6, 7, 10, 12, 13, 22), allowance=either("exact, or distribution", _dropout_rule))
def dropout(x: Typed, *switches: Tensor | None, ctx: Context, **attributes: Any) -> tuple[Typed, Tensor]:
    """The ratio is an attribute before opset 12, and the mask has the input's type before opset 10."""
    ratio, mask_type = _dropped_share(*switches, **attributes), x.dtype if ctx.version < 10 else np.dtype(bool)
    if not ratio:
        return x, np.broadcast_to(np.ones((), mask_type), x.data.shape)
    kept = np.asarray(ctx.generator(attributes.get("seed")).random(x.data.shape) >= ratio)
    return Typed(k.mul(k.div(x.data, 1 - ratio), kept), x.dtype), kept.astype(mask_type)
