"""Elements that the spec leaves open, and the values that are plausible there."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from refinterp.model.dtypes import is_float, precision
from refinterp.model.values import Tensor, distance, widen
from refinterp.oracle.allowances.rules import Bound, Bounds, Edge, Rule, Step

Plausible = Callable[[Tensor], Tensor]


def open_where(unspecified: Tensor, plausible: Plausible | None = None) -> Bound:
    """Exact, but for the elements that the spec leaves open. There, anything passes that is `plausible`."""
    return Bound(np.where(unspecified, np.inf, 0.0), plausible=plausible) if unspecified.any() else Bound()


def one_of(*candidates: Tensor | float) -> Plausible:
    """The candidates broadcast to the result."""
    return lambda got: reduce(np.logical_or, (distance(got, np.asarray(widen(x))) == 0 for x in candidates))


def among(values: Tensor, dtype: np.dtype, *others: float) -> Plausible:
    """Any of the values, in any place. For floats also NaN, and the extremes that a running maximum starts from."""

    def plausible(got: Tensor) -> Tensor:
        found = np.isin(got, widen(values)) | np.isin(got, others)
        return found | ~(np.abs(got) < precision(dtype).largest) if is_float(dtype) else found

    return plausible


def _an_operand_may_beat_nan(step: Step) -> Bounds:
    if not is_float(step.output_types[0]) or not (is_nan := np.isnan(step.result)).any():
        return ()
    largest = precision(step.output_types[0]).largest  # stands for a bound of Clip that is not given
    bounds = [np.asarray(x, step.output_types[0]) for x in step.attributes.values() if isinstance(x, float)]
    operands = [x for x in step.inputs if x is not None]
    return open_where(is_nan, one_of(*operands, *bounds, 0.0, largest, -largest))


def _an_element_may_beat_nan(step: Step) -> Bounds:
    return open_where(np.isnan(step.result), among(step.inputs[0], step.output_types[0]))


selection = Rule("exact", _an_operand_may_beat_nan, Edge.KINK)
"""Max, Relu and the like. The spec doesn't order NaN, so it may win or lose."""
extreme = Rule("exact", _an_element_may_beat_nan, Edge.KINK)
"""ReduceMax and the like. A running maximum that meets a NaN may start afresh, and so end at any element."""
