"""What a segment should give: float64 values with their allowances, computed from tensors that are known."""

import copy
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from refinterp.errors import LimitExceeded, RefinterpError
from refinterp.model.analysis import last_uses, shape_arithmetic
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, is_half, precision, round_to
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Typed, identical, narrow, typed, widen
from refinterp.oracle import kernels
from refinterp.oracle.allowances.blurs import quantised, stored, unrounded
from refinterp.oracle.allowances.expected import Expectation, from_bound, from_samples
from refinterp.oracle.allowances.liberties import Liberties
from refinterp.oracle.allowances.masks import MASKING_ADD
from refinterp.oracle.allowances.rules import Bound, Rule, Step, bounds_of, exact
from refinterp.oracle.allowances.sampling import Sampled, Sampler, Unstable
from refinterp.oracle.allowances.techniques import Technique
from refinterp.oracle.call import Call, blaming
from refinterp.oracle.context import Evaluation, Reading
from refinterp.oracle.kernels.interface import Kernels
from refinterp.oracle.plan import Linker, rounded, walk
from refinterp.oracle.registry import OPERATORS

NeedsBound: TypeAlias = Callable[[str, Typed], bool]

WIDE_SIZES = Reading(
    "arithmetic on shapes, in a half type",
    "In which precision are sizes and indices worked out, such as T5's buckets of relative positions?",
    default="in the declared type",
    alternative="in float32, as by a runtime that has no half-float kernels",
)


@dataclass(frozen=True)
class Outcome:
    """One node's expectations, or why it has none."""

    node: Node
    expected: Mapping[str, Expectation]
    rule: Rule = exact
    step: Step | None = None
    from_known: bool = True
    """The node read only known tensors, so it is a segment by itself."""
    complete: bool = True
    """False when the allowances cover only the node's own rounding, and sampling may widen them."""
    techniques: Mapping[Node, frozenset[Technique]] = field(default_factory=dict)
    """Those that have come up in the evaluation so far."""
    error: RefinterpError | None = None


class Oracle:
    """Evaluates any part of one model. Its allowances admit the lower precisions in `lowerings`."""

    def __init__(
        self, model: Model, device: Kernels, lowerings: Iterable[Lowering] = (), carried: Iterable[str] = ()
    ) -> None:
        self.model, self.device, self.lowerings = model, device, tuple(lowerings)
        self.carried = frozenset(carried)
        """In a loop's body, the inputs that the target computed itself in the iteration before."""
        self.linker = Linker.of(model)

    def of(self, model: Model) -> "Oracle":
        """The same oracle for another model."""
        return Oracle(model, self.device, self.lowerings)

    def admitting(self, lowerings: Iterable[Lowering]) -> "Oracle":
        """The same oracle with further lowerings."""
        other = copy.copy(self)
        other.lowerings = tuple(dict.fromkeys((*self.lowerings, *lowerings)))
        return self if other.lowerings == self.lowerings else other

    def multiplies_matrices(self, node: Node) -> bool:
        versions = OPERATORS.get((node.domain, node.op_type), {}).values()
        return any(entry.allowance.products is not None for entry in versions)

    @cached_property
    def shape_arithmetic(self) -> set[Node]:
        return shape_arithmetic(self.model.nodes, self.model.weights)

    @cached_property
    def liberties(self) -> Liberties:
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
        needs_bound: NeedsBound | None = None,
    ) -> Iterator[Outcome]:
        """An outcome for each node that writes a wanted tensor, in order.

        Nodes read a `known` tensor in preference to a computed one, so errors stop there. It may be `Typed`, to keep
        more digits than its type has. A node that can't be evaluated gives its error, as do those that depend on it.
        A node gets no allowances if `needs_bound` wants none for any of its results.
        """
        evaluation = evaluation or Evaluation()
        evaluation.lowerings = self.lowerings
        one_pass = _Pass(self, known, wanted, evaluation, needs_bound, sample=sample, allowances=allowances)
        yield from one_pass.outcomes(nodes)


class _Pass:
    """One pass of `Oracle.expect` over some nodes."""

    def __init__(
        self,
        oracle: Oracle,
        known: Mapping[str, Data],
        wanted: Container[str],
        evaluation: Evaluation,
        needs_bound: NeedsBound | None,
        *,
        sample: bool,
        allowances: bool,
    ) -> None:
        self._oracle, self._model, self._known, self._wanted = oracle, oracle.model, known, wanted
        self._evaluation, self._allowances, self._needs_bound = evaluation, allowances, needs_bound
        with kernels.using(oracle.device):
            self._sampler = Sampler(evaluation) if sample else None
        self._computed: dict[str, Sampled | RefinterpError] = {}
        self._techniques: dict[Node, frozenset[Technique]] = {}
        self._outcomes: dict[Node, Outcome] = {}

    def outcomes(self, nodes: Sequence[Node]) -> Iterator[Outcome]:
        used_up = {
            node: [*names, *(name for name in node.writes if name in self._known)]
            for node, names in last_uses(nodes).items()
        }
        for node in walk(used_up, self._computed, self._results_or_error):
            outcome = self._outcomes.pop(node)
            if self._is_wanted(node):
                yield outcome

    def _is_wanted(self, node: Node) -> bool:
        return any(name in self._wanted for name in node.writes)

    def _results_or_error(self, node: Node) -> Sequence[Sampled | RefinterpError]:
        try:
            with kernels.using(self._oracle.device):
                results, outcome = self._from_inputs(node)
        except RefinterpError as error:
            self._outcomes[node] = Outcome(node, {}, error=error)
            return [error] * len(node.outputs)
        self._outcomes[node] = outcome
        if self._allowances and (outcome.rule.random or outcome.rule.objection is not None):
            return [Unstable(f"{node.name!r} has many right results")] * len(node.outputs)
        return results

    def _from_inputs(self, node: Node) -> tuple[list[Sampled], Outcome]:
        evaluation, sampler = self._evaluation, self._sampler
        scope = {name: self._read(name) for name in node.reads}
        given = [name for name in scope if not self._is_computed(name)]
        for lowering in evaluation.lowerings if evaluation.confined else ():
            scope |= {name: _confined(scope[name], lowering.dtype) for name in given if lowering.stores}
        blurs = self._blurs(node, scope, given) if self._allowances else {}
        if sampler:
            scope |= {name: sampler.with_error(scope[name], bound) for name, bound in blurs.items()}
        results, expected, rule, step = self._evaluate(self._bind(node), scope)
        if evaluation.offers:
            self._techniques[node] = frozenset(evaluation.offers)
            evaluation.offers.clear()
        from_known = len(given) == len(scope)
        complete = sampler is not None or (from_known and rule.bound is not None and not blurs)
        return results, Outcome(node, expected, rule, step, from_known, complete, self._techniques)

    def _bind(self, node: Node) -> Call:
        call = self._oracle.linker.bind(node)
        if not self._is_wanted(node) and self._oracle.liberties.adds_mask(node, self._known):
            return Call(node, MASKING_ADD, call.version, {})
        return call

    def _blurs(self, node: Node, scope: Mapping[str, Sampled], given: Sequence[str]) -> dict[str, Bound]:
        """The errors with which the node may have read its inputs. `given` are those that no earlier node computed."""
        found = {name: unrounded(scope[name].value) for name in given if name in self._evaluation.blurred}
        for lowering in () if node in self._oracle.shape_arithmetic else self._evaluation.lowerings:
            if lowering.stores:
                found |= {name: stored(scope[name].value, lowering, name in self._model.weights) for name in given}
            elif lowering.quantises_input_of(node, self._model):
                found[node.inputs[0]] = quantised(scope[node.inputs[0]].value)
        return {name: bound for name, bound in found.items() if bound is not None}

    def _is_computed(self, name: str) -> bool:
        return name not in self._known and name not in self._model.weights

    def _read(self, name: str) -> Sampled:
        if self._is_computed(name):
            value = self._computed.get(name, RefinterpError(f"the tensor {name!r} has no value"))
            if isinstance(value, RefinterpError):
                raise value
            return value
        data = self._known[name] if name in self._known else self._model.weights[name]
        if isinstance(data, Typed):
            return Sampled(data)
        if isinstance(data, np.ndarray) or name not in self._model.types:
            return Sampled(typed(data))
        return Sampled(typed(data, element_type(self._model.types[name]) or FLOAT64))

    def _evaluate(
        self, call: Call, scope: Mapping[str, Sampled]
    ) -> tuple[list[Sampled], dict[str, Expectation], Rule, Step]:
        evaluation, sampler = self._evaluation, self._sampler
        node, values = call.node, {name: sampled.value for name, sampled in scope.items()}
        inputs = [values.get(name) for name in node.inputs]
        draws = evaluation.draws
        results = call.run(inputs, values, evaluation)
        follows_type = node in self._oracle.shape_arithmetic
        if evaluation.precision == "declared":
            results = rounded(results)
        elif follows_type:
            results = [_as_size(result, evaluation) for result in results]
        bounded = self._allowances and self._is_wanted(node)
        if bounded and self._needs_bound:
            bounded = any(map(self._needs_bound, node.outputs, results))
        with blaming(node, call, inputs):
            step = call.step(inputs, results, evaluation)
            rule = call.operator.allowance.of(step)
            if evaluation.draws > draws and not rule.random:
                rule = replace(rule, random=True)  # a subgraph drew the numbers
            bounds = bounds_of(rule, step) if bounded or sampler else [Bound()] * len(results)
        carried = [Sampled(result) for result in results]
        has_moved = any(x.samples for x in scope.values())
        # With nothing but its own rounding to allow for, the closed form is sharper than samples of it.
        is_closed = rule.bound is not None and not has_moved
        needs_samples = not is_closed or any(map(self._is_computed, node.writes))
        if sampler and needs_samples and not rule.random and (has_moved or not follows_type):
            carried = self._advance(sampler, call, scope, step, rule, bounds)
        if evaluation.confined:
            carried = [_confined(x, step.stored_in or x.value.dtype) for x in carried]
        named = [(name, x, bound) for name, x, bound in zip(node.outputs, carried, bounds, strict=False) if name]
        expected = {name: Expectation(x.value, ()) for name, x, _ in named}
        if bounded:
            expected = {
                name: from_bound(x.value, bound)
                if is_closed or not sampler
                else from_samples(x, bound, rule, evaluation)
                for name, x, bound in named
            }
        return carried, expected, rule, step

    def _advance(
        self, sampler: Sampler, call: Call, scope: Mapping[str, Sampled], step: Step, rule: Rule, bounds: list[Bound]
    ) -> list[Sampled]:
        node, values = call.node, {name: x.value for name, x in scope.items()}
        first = Typed(step.outputs[0], step.output_types[0])
        if self._oracle.liberties.may_be_skipped(node, values, first):
            rule = exact  # its rounding is then no edge
        try:
            carried = sampler.advance(call, scope, step, rule, bounds)
        except LimitExceeded as error:
            raise Unstable(f"rounding can keep {node.name!r} from ending") from error
        if call.operator is not MASKING_ADD and (further := self._oracle.liberties.bound(node, values, first)):
            carried[0] = sampler.with_error(carried[0], further)
        return carried


def _as_size(result: Typed, evaluation: Evaluation) -> Typed:
    """Rounded to the declared type, or for a half type to float32 if that is the reading in force."""
    [declared] = rounded([result])
    if (
        is_half(result.dtype)
        and not identical(widen(declared.data), widen(result.data))
        and evaluation.takes(WIDE_SIZES)
    ):
        return Typed(widen(narrow(Typed(result.data, FLOAT32))), result.dtype)
    return declared


def _confined(sampled: Sampled, dtype: np.dtype) -> Sampled:
    """Values beyond the normal range of `dtype` are rounded to it. Every sample overflows where the value does."""
    value = sampled.value
    if not isinstance(value.data, np.ndarray) or not is_float(value.dtype):
        return sampled
    data, limits = widen(value.data), precision(dtype)
    is_outside = ~((np.abs(data) >= limits.smallest_normal) & (np.abs(data) <= limits.largest))
    data = np.where(is_outside, widen(round_to(data, dtype)), data)
    is_settled = is_outside & ((data == 0) | ~np.isfinite(data)) & (data != value.data)
    samples = (Typed(np.where(is_settled, data, widen(x.data)), x.dtype) for x in sampled.samples)
    return replace(sampled, value=Typed(data, value.dtype), samples=tuple(samples))
