"""Allowance rules: how far honest rounding in the declared type can move one node's result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, is_half, is_representable, precision
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Tensor, widen
from refinterp.oracle.allowances.techniques import HALF_ACCUMULATOR, Technique
from refinterp.oracle.context import Evaluation


@dataclass(frozen=True)
class Arithmetic:
    """How a sum is worked out."""

    dtype: np.dtype
    accumulates_in_half: bool = False
    """A half type's sums are kept in that type, and not in float32."""

    @property
    def unit(self) -> float:
        return precision(self.dtype).unit

    @property
    def wide_unit(self) -> float:
        """The u of the steps that a half type does in float32."""
        return min(self.unit, precision(FLOAT32).unit)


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
    evaluation: Evaluation
    lowered: np.dtype | None = None
    """A type of less precision that the node was asked to compute in."""

    def input(self, index: int) -> Data:
        """An input in float64, or None if it is absent."""
        return widen(self.inputs[index]) if index < len(self.inputs) else None

    @property
    def result(self) -> Tensor:
        return widen(self.outputs[0])

    @property
    def dtype(self) -> np.dtype:
        """The type that the node computes in: that of its first float output, else input, else float32."""
        types = (self.lowered, *self.output_types, *self.input_types)
        return next((t for t in types if t is not None and is_float(t)), FLOAT32)

    @property
    def unit(self) -> float:
        return precision(self.dtype).unit

    @property
    def stored_in(self) -> np.dtype | None:
        """The lowered type, if the results are also kept in it and so have its range."""
        return self.lowered if any(lowering.stores for lowering in self.evaluation.lowerings) else None

    def in_precision(self, lowering: Lowering, *, has_products: bool) -> "Step":
        lower = lowering.working_type(self.dtype, has_products=has_products)
        if lower is None:
            return self
        # TF32 has the digits of float16, but none of the techniques that come with that type.
        evaluation = self.evaluation if lowering.stores else self.evaluation.afresh(techniques=frozenset())
        return replace(self, lowered=lower, evaluation=evaluation)

    def uses(self, technique: Technique) -> bool:
        """Whether to allow for the technique. Ask only where it applies."""
        return self.evaluation.uses(technique)

    def summing(self, dtype: np.dtype | None = None) -> Arithmetic:
        """For a sum in the node's own type, or in one that an attribute names."""
        dtype = self.dtype if dtype is None else dtype
        return Arithmetic(dtype, is_half(dtype) and self.uses(HALF_ACCUMULATOR))


@dataclass(frozen=True)
class Bound:
    """The allowance of one output. Arrays broadcast to the output's shape, and hold absolute errors."""

    limit: Tensor | float = 0.0
    """The largest honest error of an element. Infinity marks one that the spec leaves open."""
    noise: Tensor | float | None = None
    """The error that each element makes on its own, at twice its RMS or more. By default an eighth of the limit."""
    drift: Tensor | float | None = None
    """The largest error that all elements may share. By default the whole limit."""
    lean: float = 0.0
    """The largest relative error of the whole result that a technique could account for. It limits the sharpness."""
    neighbour: Tensor | None = None
    """For a discrete result, the other value that rounding could give; the result itself where there is none."""
    plausible: Callable[[Tensor], Tensor] | None = None
    """Tells which of a target's values may stand in the open elements. Without it, any may."""
    signed_zeros: Tensor | None = None
    """Where the spec gives the sign of a zero."""
    correctly_rounded: bool = False
    """A result that the declared type can hold has no error, so that an exact tie further on follows the spec."""

    @property
    def own_error(self) -> Tensor | float:
        return self.limit / 8 if self.noise is None else self.noise

    @property
    def shared_error(self) -> Tensor | float:
        return self.limit if self.drift is None else self.drift

    def plus(self, other: "Bound") -> "Bound":
        """With a further source of error."""
        return replace(
            self,
            limit=self.limit + other.limit,
            noise=self.own_error + other.own_error,
            drift=self.shared_error + other.shared_error,
            lean=max(self.lean, other.lean),
        )

    def reshaped(self, source: tuple[int, ...], shape: tuple[int, ...]) -> "Bound":
        """For the output reshaped from `source` to `shape`."""
        errors = (self.limit, self.own_error, self.shared_error)
        limit, noise, drift = (np.broadcast_to(x, source).reshape(shape) for x in errors)
        return replace(self, limit=limit, noise=noise, drift=drift)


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
    products: Callable[[Step], int] | None = None
    """For an operator that multiplies matrices, the number of products behind each element of its result."""
    select: "Callable[[Step], Rule] | None" = None
    requantises: bool = False
    """It rounds to a grid that is given, so that its result is where a quantised graph is cut."""
    lowering: Callable[[Mapping[str, Any]], Lowering | None] | None = None
    """Gives the lower precision that a node's own attributes ask for, if they do."""

    def of(self, step: Step) -> "Rule":
        """The rule that applies to this evaluation."""
        return self if self.select is None else self.select(step).of(step)


def bounds_of(rule: Rule, step: Step) -> list[Bound]:
    """A bound for every output. With no closed form they are zero, and the samples' spread is the allowance."""
    given = () if rule.bound is None else rule.bound(step)
    listed = [given] if isinstance(given, Bound) else list(given)
    if listed and step.output_types[0] == FLOAT64 and np.any(listed[0].limit):
        listed[0] = listed[0].plus(Bound(_effect_of_attributes(step)))
    listed = (listed + [Bound()] * len(step.outputs))[: len(step.outputs)]
    if (lower := step.stored_in) is None:
        return listed
    return [_stored_in(lower, *pair) for pair in zip(listed, step.outputs, strict=True)]


def _stored_in(dtype: np.dtype, bound: Bound, output: Data) -> Bound:
    """In a lower precision, even a node that only moves data rounds its result."""
    if not isinstance(output, np.ndarray) or not is_float(output.dtype):
        return bound
    value, lower = widen(output), precision(dtype)
    if np.any(bound.limit):
        return bound.plus(Bound(lower.smallest, 0.0, 0.0))
    rounding = np.where(is_representable(value, dtype), 0.0, lower.unit * np.abs(value) + lower.smallest / 2)
    return bound.plus(Bound(2 * rounding, rounding, 0.0))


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
