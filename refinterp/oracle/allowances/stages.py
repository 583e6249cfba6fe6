"""Operators that work in stages. Each stage gives its value, and knows how to work out its own bound when asked."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import Bound, Bounds, Step


class Stage:
    """A tensor within one evaluation of a node. Without `error`, it is exact."""

    def __init__(self, value: Tensor, error: Callable[[Step], Bound] | None = None) -> None:
        self.value, self._error = value, error
        self._bound: Bound | None = None

    @property
    def is_exact(self) -> bool:
        return self._error is None

    def bound(self, step: Step) -> Bound:
        """It covers the errors of all stages that lead here."""
        if self._bound is None:
            self._bound = Bound() if self._error is None else self._error(step)
        return self._bound

    def errors(self, step: Step) -> list[Tensor]:
        """The limit, the noise and the drift, each in the value's shape."""
        bound = self.bound(step)
        return [np.broadcast_to(x, self.value.shape) for x in (bound.limit, bound.own_error, bound.shared_error)]


def rearranged(move: Callable[..., Tensor], *stages: Stage) -> Stage:
    """`move` only copies elements of the stages, or writes zeros. Their errors move with them."""

    def error(step: Step) -> Bound:
        limit, noise, drift = (move(*same) for same in zip(*(stage.errors(step) for stage in stages), strict=True))
        return Bound(limit, noise, drift, max(stage.bound(step).lean for stage in stages))

    return Stage(move(*(stage.value for stage in stages)), None if all(s.is_exact for s in stages) else error)


def left_open(stage: Stage, where: Tensor, plausible: Callable[[Tensor], Tensor] | None = None) -> Stage:
    """For an output, some of whose elements are unspecified."""

    def error(step: Step) -> Bound:
        limit, noise, drift = (np.where(where, 0.0, x) for x in stage.errors(step))
        return Bound(np.where(where, np.inf, limit), noise, drift, stage.bound(step).lean, plausible=plausible)

    return Stage(stage.value, error) if where.any() else stage


def in_stages(function: Callable[..., Sequence[Stage]]) -> Callable[..., tuple[Tensor, ...]]:
    """Make an operator of a function that gives a stage for each output. Its rule's bound is `bound_of_stages`."""

    @wraps(function)
    def run(*inputs: Any, keep: list[Stage] | None = None, **attributes: Any) -> tuple[Tensor, ...]:
        stages = function(*inputs, **attributes)
        if keep is not None:
            keep.extend(stages)
        return tuple(stage.value for stage in stages)

    return run


def bound_of_stages(step: Step) -> Bounds:
    stages: list[Stage] = []
    step.again(*step.inputs, keep=stages)
    return [stage.bound(step) for stage in stages[: len(step.outputs)]]
