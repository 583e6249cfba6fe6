"""Allowance rules: how far honest rounding in the declared type can move one node's result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, precision
from refinterp.model.values import Data, Tensor, widen


@dataclass(frozen=True)
class Step:
    """One evaluated node, as its rule sees it."""

    inputs: Sequence[Data]
    """As the operator received them. An absent optional input is None, or beyond the end."""
    outputs: Sequence[Data]
    input_types: Sequence[np.dtype | None]
    output_types: Sequence[np.dtype]
    attributes: Mapping[str, Any]
    version: int
    again: Callable[..., Sequence[Data]]
    """`again(*inputs, **attributes)` evaluates the operator on other inputs, with some attributes replaced."""

    def input(self, index: int) -> Data:
        """An input in float64, or None if it is absent."""
        return widen(self.inputs[index]) if index < len(self.inputs) else None

    @property
    def result(self) -> Tensor:
        return widen(self.outputs[0])

    @property
    def dtype(self) -> np.dtype:
        """The type that the node computes in: that of its first float output, else input, else float32."""
        return next((t for t in (*self.output_types, *self.input_types) if t is not None and is_float(t)), FLOAT32)

    @property
    def unit(self) -> float:
        return precision(self.dtype).unit


@dataclass(frozen=True)
class Bound:
    """The allowance of one output. Arrays broadcast to the output's shape."""

    limit: Tensor | float = 0.0
    """The largest honest absolute error. Infinity marks an element that the spec leaves open."""
    share: float = 0.25
    """The part of `limit` that rounding typically uses. It sizes the noise in a segment of several nodes."""
    neighbour: Tensor | None = None
    """For a discrete result, the other value that rounding could give; the result itself where there is none."""
    correctly_rounded: bool = False
    """A result that the declared type can hold has no error, so that an exact tie further on follows the spec."""


Bounds: TypeAlias = Bound | Sequence[Bound]
"""One bound per output. A single bound is for the first output, and outputs without one are exact."""


class Edge(Enum):
    """How a result responds when its inputs carry an error. Sampled noise is too likely to miss an edge."""

    SMOOTH = auto()
    KINK = auto()
    """Continuous, with flat stretches: Relu, Clip."""
    JUMP = auto()
    """Each element jumps as its own inputs cross a threshold: Floor, Less, QuantizeLinear."""
    ORDER = auto()
    """The result depends on how elements rank: ArgMax, TopK."""


@dataclass(frozen=True)
class Rule:
    kind: str
    """The rule's name in the operator table."""
    bound: Callable[[Step], Bounds] | None = None
    """None when there is no closed form, and the allowance is found by sensitivity."""
    edge: Edge = Edge.SMOOTH
    objection: Callable[[Step, Sequence[Data]], str | None] | None = None
    """Replaces the comparison of values when many results are right: says what is wrong with a target's outputs.

    It gets them in float64, after their shapes and types have been judged; an output that was not traced is None.
    """
    random: bool = False
    select: "Callable[[Step], Rule] | None" = None

    def of(self, step: Step) -> "Rule":
        """The rule that applies to this evaluation."""
        return self if self.select is None else self.select(step).of(step)


def bounds_of(rule: Rule, step: Step) -> list[Bound]:
    """A bound for every output. With no closed form they are zero, and the samples' spread is the allowance."""
    given = () if rule.bound is None else rule.bound(step)
    listed = [given] if isinstance(given, Bound) else list(given)
    if listed and step.output_types[0] == FLOAT64 and np.any(listed[0].limit):
        listed[0] = replace(listed[0], limit=listed[0].limit + _effect_of_attributes(step))
    return (listed + [Bound()] * len(step.outputs))[: len(step.outputs)]


def _effect_of_attributes(step: Step) -> Tensor | float:
    """Float attributes are float32 even in a float64 node, and a target may work with them in either type."""
    nudged = [{name: value * (1 + 2**-23)} for name, value in step.attributes.items() if _is_rounded(value)]
    effects = (step.again(*step.inputs, **attribute)[0] - step.result for attribute in nudged)
    return sum((np.nan_to_num(np.abs(effect), posinf=0) for effect in effects), 0.0)


def _is_rounded(attribute: Any) -> bool:
    """A short binary fraction, such as 1 or 0.75, is the same number in every type."""
    return isinstance(attribute, float) and attribute * 1024 % 1 != 0


def either(kind: str, select: Callable[[Step], Rule]) -> Rule:
    """A rule that depends on attributes or inputs."""
    return Rule(kind, select=select)


def _no_error(_: Step) -> Bounds:
    return ()


exact = Rule("exact", _no_error)
discrete = Rule("exact", _no_error, Edge.JUMP)
ranked = Rule("exact", _no_error, Edge.ORDER)
by_sensitivity = Rule("by sensitivity")
"""Evaluates the operator again with noise after every kernel, so its arithmetic must all go through the kernels."""


def random(objection: Callable[[Step, Sequence[Data]], str | None]) -> Rule:
    return Rule("distribution", _no_error, objection=objection, random=True)
