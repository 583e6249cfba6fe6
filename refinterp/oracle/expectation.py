"""What a segment should give: float64 values with their allowances, computed from tensors that are known."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refinterp.errors import LimitExceeded, RefinterpError
from refinterp.model.analysis import last_uses, shape_arithmetic
from refinterp.model.dtypes import FLOAT64, is_float, precision
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.values import Data, Tensor, Typed, leaves, typed, widen
from refinterp.oracle import kernels
from refinterp.oracle.allowances.liberties import Liberties
from refinterp.oracle.allowances.rules import Bound, Rule, Step, bounds_of, exact
from refinterp.oracle.allowances.sampling import Sampled, Sampler, Unstable
from refinterp.oracle.call import blaming
from refinterp.oracle.context import Evaluation
from refinterp.oracle.kernels.interface import Kernels
from refinterp.oracle.plan import Linker, rounded

_FLOOR = 4
"""Any result that is found by sensitivity may be off by this many u, whatever its samples show."""


@dataclass(frozen=True)
class Expectation:
    value: Typed
    limits: Sequence[Tensor | float]
    """The allowance of each of `leaves(value.data)`. Infinity marks an element that the spec leaves open."""
    neighbour: Tensor | None = None
    """Another right value for each element, where a discrete result is a near-tie."""


@dataclass(frozen=True)
class Outcome:
    """One node's expectations, or why it has none."""

    node: Node
    expected: Mapping[str, Expectation]
    rule: Rule = exact
    step: Step | None = None
    from_known: bool = True
    """The node read only known tensors, so it is a segment by itself."""
    sampled: bool = False
    error: RefinterpError | None = None

    @property
    def complete(self) -> bool:
        """False when the allowances cover only the node's own rounding, and sampling may widen them."""
        return self.sampled or (self.from_known and self.rule.bound is not None)


class Oracle:
    """Evaluates any part of one model."""

    def __init__(self, model: Model, device: Kernels) -> None:
        self.model, self.device = model, device
        self.linker = Linker.of(model)

    @cached_property
    def _shape_arithmetic(self) -> set[Node]:
        return shape_arithmetic(self.model.nodes, self.model.weights)

    @cached_property
    def _liberties(self) -> Liberties:
        return Liberties(self.model)

    def expect(
        self,
        nodes: Sequence[Node],
        known: Mapping[str, Data],
        wanted: Container[str],
        *,
        sample: bool = False,
        allowances: bool = True,
        evaluation: Evaluation | None = None,
    ) -> Iterator[Outcome]:
        """An outcome for each node that writes a wanted tensor, in order.

        Nodes read a `known` tensor in preference to a computed one, so errors stop there. A node that can't be
        evaluated gives its error, and so do those that depend on it.
        """
        evaluation = evaluation or Evaluation()
        with kernels.using(self.device):
            sampler = Sampler(evaluation) if sample else None
        computed: dict[str, Sampled | RefinterpError] = {}
        for node, finished in last_uses(nodes).items():
            is_wanted = any(name in wanted for name in node.writes)
            try:
                scope = {name: self._read(name, known, computed) for name in node.reads}
                with kernels.using(self.device):
                    if sampler and evaluation.blur:
                        traced = [name for name in scope if name in known and name in self.model.producers]
                        scope |= {name: sampler.blurred(scope[name]) for name in traced}
                    results, outcome = self._evaluate(node, scope, evaluation, sampler, allowances and is_wanted)
                computed.update(results)
                if allowances and (outcome.rule.random or outcome.rule.objection is not None):
                    computed.update(dict.fromkeys(node.writes, Unstable(f"{node.name!r} has many right results")))
                from_known = not any(self._is_computed(name, known) for name in node.reads)
                outcome = replace(outcome, from_known=from_known, sampled=sample)
            except RefinterpError as error:
                computed.update(dict.fromkeys(node.writes, error))
                outcome = Outcome(node, {}, error=error)
            if is_wanted:
                yield outcome
            for name in (*finished, *(name for name in node.writes if name in known)):
                computed.pop(name, None)

    def _is_computed(self, name: str, known: Container[str]) -> bool:
        return name not in known and name not in self.model.weights

    def _read(self, name: str, known: Mapping[str, Data], computed: Mapping[str, Sampled | RefinterpError]) -> Sampled:
        if self._is_computed(name, known):
            value = computed.get(name, RefinterpError(f"the tensor {name!r} has no value"))
            if isinstance(value, RefinterpError):
                raise value
            return value
        data = known[name] if name in known else self.model.weights[name]
        if isinstance(data, np.ndarray) or name not in self.model.types:
            return Sampled(typed(data))
        return Sampled(typed(data, element_type(self.model.types[name]) or FLOAT64))

    def _evaluate(
        self, node: Node, scope: Mapping[str, Sampled], evaluation: Evaluation, sampler: Sampler | None, bounded: bool
    ) -> tuple[dict[str, Sampled], Outcome]:
        call = self.linker.bind(node)
        values = {name: sampled.value for name, sampled in scope.items()}
        inputs = [values.get(name) for name in node.inputs]
        draws = evaluation.draws
        results = call.run(inputs, values, evaluation)
        follows_type = node in self._shape_arithmetic
        if follows_type or evaluation.precision == "declared":
            results = rounded(results)
        with blaming(node):
            step = call.step(inputs, results, evaluation)
            rule = call.operator.allowance.of(step)
            if evaluation.draws > draws and not rule.random:
                rule = replace(rule, random=True)  # a subgraph drew the numbers
            bounds = bounds_of(rule, step) if bounded or sampler else [Bound()] * len(results)
        carried = [Sampled(result) for result in results]
        if sampler and not follows_type and not rule.random:
            carried = self._advance(sampler, node, scope, results, rule, bounds)
        named = [(name, x, bound) for name, x, bound in zip(node.outputs, carried, bounds, strict=False) if name]
        expected = {
            name: _expectation(x, bound, rule) if bounded else Expectation(x.value, ()) for name, x, bound in named
        }
        return {name: x for name, x, _ in named}, Outcome(node, expected, rule, step)

    def _advance(
        self,
        sampler: Sampler,
        node: Node,
        scope: Mapping[str, Sampled],
        results: Sequence[Typed],
        rule: Rule,
        bounds: Sequence[Bound],
    ) -> list[Sampled]:
        if wider := self._liberties.bound(node, {name: x.value for name, x in scope.items()}, results[0]):
            bounds, rule = [wider], exact
        try:
            return sampler.advance(self.linker.bind(node), scope, results, rule, bounds)
        except LimitExceeded as error:
            raise Unstable(f"rounding can keep {node.name!r} from ending") from error


def _expectation(sampled: Sampled, bound: Bound, rule: Rule) -> Expectation:
    """The node's own bound, the spread of the samples, and the floor."""
    value = sampled.value
    tensors = leaves(value.data)
    limits = [bound.limit] * len(tensors)
    if sampled.samples or sampled.reach is not None:
        limits = [np.fmax(error, bound.limit) for error in sampled.errors()]
    if is_float(value.dtype) and (rule.bound is None or (sampled.samples and sampled.reach is None)):
        floor = _FLOOR * precision(value.dtype).unit
        sizes = (np.fmax(np.abs(widen(tensor)), 0) for tensor in tensors)  # a NaN keeps the limit that its samples gave
        limits = [limit + floor * size for limit, size in zip(limits, sizes, strict=True)]
    return Expectation(value, limits, bound.neighbour)
