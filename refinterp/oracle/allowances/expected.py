"""A value with everything that the judge needs to test a target's against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.model.dtypes import is_float, precision
from refinterp.model.values import Tensor, Typed, leaves, widen
from refinterp.oracle.allowances.noise import MULTIPLE
from refinterp.oracle.allowances.rules import Bound, Rule
from refinterp.oracle.allowances.sampling import Sampled
from refinterp.oracle.context import Evaluation

_FLOOR = 4
"""Any result that is found by sampling may be off by this many u, whatever its samples show."""


_MULTIPLE_WITH_TECHNIQUES = 1.5 * MULTIPLE
"""A technique's noise has less room to spare than the plain one, and eight samples give only a rough RMS."""


@dataclass(frozen=True)
class Twin:
    """How the oracle's own run errs on a float tensor when it rounds honestly. `Bound` explains the fields."""

    noise: Tensor | float
    drift: Tensor | float
    lean: float = 0.0
    samples: Sequence[Tensor] = ()
    """Whole results of such runs, where the errors have no closed form."""


@dataclass(frozen=True)
class Expectation:
    value: Typed
    limits: Sequence[Tensor | float]
    """The allowance of each of `leaves(value.data)`. Infinity marks an element that the spec leaves open."""
    neighbour: Tensor | None = None
    """Another right value for each element, where a discrete result is a near-tie."""
    twin: Twin | None = None
    plausible: Callable[[Tensor], Tensor] | None = None
    signed_zeros: Tensor | None = None
    reachable: Callable[[Tensor], Tensor] | None = None
    """For a discrete result, tells which values within the limits rounding can really bring about."""


def _is_float_tensor(value: Typed) -> bool:
    return isinstance(value.data, np.ndarray) and is_float(value.dtype)


def from_bound(value: Typed, bound: Bound) -> Expectation:
    """For a node that reads only known tensors, and has a closed form."""
    twin = Twin(bound.own_error, bound.shared_error, bound.lean) if _is_float_tensor(value) else None
    limits = [bound.limit] * len(leaves(value.data))
    return Expectation(value, limits, bound.neighbour, twin, bound.plausible, bound.signed_zeros)


def from_samples(sampled: Sampled, bound: Bound, rule: Rule, evaluation: Evaluation) -> Expectation:
    """The node's own bound, the spread of the samples, and the floor."""
    value = sampled.value
    if not sampled.samples and sampled.reach is None and rule.bound is not None:
        return replace(from_bound(value, bound), signed_zeros=None)
    spreads = sampled.errors(_MULTIPLE_WITH_TECHNIQUES if evaluation.techniques else MULTIPLE)
    limits: list[Tensor | float] = [np.fmax(spread.limit, bound.limit) for spread in spreads]
    floors: list[Tensor | float] = [0.0] * len(limits)
    if is_float(value.dtype) and sampled.reach is None:
        # A NaN keeps the limit that its samples gave.
        floors = [np.fmax(np.abs(widen(x)), 0) * precision(value.dtype).unit for x in leaves(value.data)]
    limits = [limit + _FLOOR * floor for limit, floor in zip(limits, floors, strict=True)]
    twin = None
    if _is_float_tensor(value):
        noise = np.fmax(np.fmax(spreads[0].own_error, bound.own_error), floors[0])
        twin = Twin(noise, bound.shared_error, sampled.lean, [widen(x.data) for x in sampled.samples])
    reachable = None if np.any(bound.limit) else sampled.reachable
    return Expectation(value, limits, bound.neighbour, twin, reachable=reachable)
