"""Whole runs of the oracle: before a target sees the model, and to measure accumulated error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import is_float, precision
from refinterp.model.extract import boundary
from refinterp.model.graph import Node
from refinterp.model.values import Data, Trace, Typed, outline, relative_error, tensors_in, widen
from refinterp.oracle.allowances.rules import Rule, Step
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.expectation import Oracle, Outcome

LARGE = 64 << 20
"""Bytes of tensors and weights. From here on, a check takes long enough for its short cuts to show."""


@dataclass(frozen=True)
class Overflow:
    dtype: np.dtype
    value: float
    """The one that lies furthest beyond the type's range."""


@dataclass
class Survey:
    """What one run in float64 shows of a model on its inputs."""

    sizes: dict[Node, int] = field(default_factory=dict)
    """The bytes that each node writes."""
    total_bytes: int = 0
    """Those, with the weights and the feeds."""
    rules: dict[Node, Rule] = field(default_factory=dict)
    outputs: dict[str, Typed] = field(default_factory=dict)
    before_the_ends: dict[str, Typed] | None = None
    """For a large model, what is read by the nodes from each output's last matrix product on."""
    overflows: dict[Node, Overflow] = field(default_factory=dict)
    not_finite: list[Node] = field(default_factory=list)
    """The nodes that give an infinity or NaN even in float64."""
    is_random: bool = False
    invalid: BadInput | None = None
    """The first node that is invalid or exceeds a limit. No target must be blamed for it, or exhausted by it."""
    invalid_node: Node | None = None

    @property
    def is_large(self) -> bool:
        return self.total_bytes >= LARGE


def run_whole(oracle: Oracle, known: Trace, evaluation: Evaluation | None = None) -> Iterator[Outcome]:
    model = oracle.model
    outcomes = oracle.expect(model.nodes, known, model.producers, allowances=False, evaluation=evaluation)
    for done, outcome in enumerate(outcomes):
        progress.working("running the oracle", done, len(model.nodes))
        yield outcome


def survey(oracle: Oracle, feeds: Trace) -> Survey:
    found, inner, kept, wanted = Survey(), list[Overflow](), dict[str, Typed](), _read_by_the_ends(oracle)

    def watch(call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        results = call.run(inputs, scope, evaluation)
        if not inner and (overflow := overflow_in(call.step(inputs, results, evaluation))[0]):
            inner.append(overflow)
        return results

    for outcome in run_whole(oracle, feeds, Evaluation(perform=watch)):
        if isinstance(outcome.error, BadInput):
            found.invalid, found.invalid_node = outcome.error, outcome.node
            break
        node, values = outcome.node, {name: expected.value for name, expected in outcome.expected.items()}
        found.sizes[node] = sum(x.size * dtype.itemsize for data, dtype in values.values() for x in tensors_in(data))
        found.outputs |= {name: value for name, value in values.items() if name in oracle.model.outputs}
        kept |= {name: value for name, value in values.items() if name in wanted}
        found.rules[node] = outcome.rule
        found.is_random |= outcome.rule.random or outcome.rule.objection is not None
        overflow, is_finite = overflow_in(outcome.step) if outcome.step else (None, True)
        if overflow := overflow or next(iter(inner), None):
            found.overflows[node] = overflow
        if not is_finite:
            found.not_finite.append(node)
        inner.clear()
    fed = sum(x.nbytes for x in tensors_in(list(feeds.values())))
    found.total_bytes = sum(found.sizes.values()) + oracle.model.weight_bytes + fed
    if found.is_large and not found.is_random and kept.keys() == wanted:
        found.before_the_ends = kept
    return found


def _read_by_the_ends(oracle: Oracle) -> set[str]:
    """Constants are left out. They may be large, and can be worked out again."""
    model, constants, ends = oracle.model, constant_nodes(oracle.model), set[Node]()
    for output in model.outputs:
        pending = {model.producers[output]} if output in model.producers else set()
        while pending:
            pending.remove(node := max(pending, key=model.position.__getitem__))
            ends.add(node)
            if oracle.multiplies_matrices(node):
                break
            pending |= {model.producers[name] for name in node.reads if name in model.producers} - constants
    computed = model.producers.keys() - {name for node in constants for name in node.writes}
    return computed.intersection(boundary(list(ends)))


def overflow_in(step: Step) -> tuple[Overflow | None, bool]:
    """A value that the declared type can't hold, if there is one, and whether the results are finite in float64."""
    found, is_finite = None, True
    for data, declared in zip(step.outputs, step.output_types, strict=True):
        dtype = step.stored_in or declared
        for x in tensors_in(data) if is_float(declared) and declared.itemsize > 1 else ():
            largest = precision(dtype).largest * (1 + precision(dtype).unit)
            if not x.size or (-largest < float(x.min()) and float(x.max()) < largest):
                continue
            is_finite &= bool(np.isfinite(x).all())
            source = step.inputs[0] if x.dtype == declared and step.inputs else None  # a Cast has rounded already
            values = widen(source if isinstance(source, np.ndarray) and is_float(source.dtype) else x)
            beyond = values[np.isfinite(values) & (np.abs(values) >= largest)]
            if beyond.size:
                found = Overflow(dtype, float(beyond.max() if beyond.max() > 0 else beyond.min()))
    return found, is_finite


def accumulated_errors(oracle: Oracle, feeds: Trace, trace: Trace) -> dict[Node, float]:
    """Each node's RMS error against an end-to-end float64 run, relative to the RMS of its result."""
    errors = {}
    for outcome in run_whole(oracle, feeds):
        for name, expected in outcome.expected.items():
            got, (value, dtype) = trace.get(name), expected.value
            if isinstance(got, np.ndarray) and is_float(dtype) and outline(got) == outline(value):
                errors[outcome.node] = relative_error(widen(got), widen(value))
    return errors


def flops_by_node(oracle: Oracle, trace: Trace) -> dict[Node, float]:
    found = {}
    for outcome in run_whole(oracle, trace):
        node, step = outcome.node, outcome.step
        if step is None:
            found[node] = _guessed_flops(node, {**oracle.model.weights, **trace})
        else:
            found[node] = flops_of(oracle.linker.bind(node), step)
    return found


def flops_of(call: Call, step: Step) -> float:
    """Two for each product of a matrix operation, and one for each element of any other that is not exact."""
    rule = call.operator.allowance
    if rule.products is not None:
        return 2.0 * rule.products(step) * _elements(step.outputs[0])
    return float(rule.of(step).kind != "exact") * max(map(_elements, [*step.inputs, *step.outputs]))


def _guessed_flops(node: Node, tensors: Trace) -> float:
    """For an operator that the oracle lacks: a matrix product, if a weight has an axis as long as one of the result."""
    result = next(tensors_in([tensors.get(name) for name in node.writes]), np.zeros(()))
    operands = [x for x in tensors_in([tensors.get(name) for name in node.inputs[1:]]) if x.ndim > 1]
    shared = [(x.size, side) for x in operands for side in x.shape[:2] if side > 1 and side in result.shape[1:]]
    size, side = max((pair for pair in shared if pair[0] != result.size), default=(0.5, 1))
    return 2.0 * math.prod(result.shape) * size / side


def _elements(data: Data) -> int:
    return sum(x.size for x in tensors_in(data))
