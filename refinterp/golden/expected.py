"""End-to-end values and allowances: each tensor as the whole graph before it computes it from the inputs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from refinterp.errors import BadInput, RefinterpError
from refinterp.judge.elements import total_allowance
from refinterp.model.dtypes import FLOAT64, is_float, precision
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model, Node, element_type
from refinterp.model.values import Data, Tensor, Trace, Typed, distance, leaves, narrow, outline, typed
from refinterp.oracle.allowances.expected import Expectation
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle, Outcome

_UNDERFLOW = 1e-35
"""An allowance this small is only there for flushed subnormals."""


@dataclass(frozen=True)
class Allowance:
    limits: Sequence[Tensor] = ()
    """For each of the value's leaves, around the value rounded to its type."""
    missing: str = ""
    """Why there is none."""
    ambiguous: bool = False
    """It was widened to admit another reading of the spec."""


def declared(model: Model, name: str, data: Data) -> Typed:
    """Data that holds no tensor, such as an empty sequence or a map, gets its element type from the model."""
    return typed(data, (element_type(model.types[name]) if name in model.types else None) or FLOAT64)


def values_of(
    oracle: Oracle, feeds: Trace, names: Collection[str], seed: int = 0
) -> Iterator[tuple[str, Typed | RefinterpError]]:
    """One at a time, since all of a model's tensors may not fit in memory. `seed` is for random operators."""
    for name, outcome in _outcomes(oracle, feeds, names, Evaluation(seed=seed), sample=False):
        yield name, outcome.error or outcome.expected[name].value


def allowances_of(oracle: Oracle, feeds: Trace, names: Collection[str]) -> Iterator[tuple[str, Allowance]]:
    """In the order of `values_of`."""
    probe = Evaluation()
    draws = _random_origins(oracle, feeds, names, probe)
    points = list(probe.open_points)
    readings = dict.fromkeys(map(frozenset, [[], *([point] for point in points), points]))
    runs = [_outcomes(oracle, feeds, names, Evaluation(readings=reading), sample=True) for reading in readings]
    for (name, outcome), *others in zip(*runs, strict=True):
        if name in draws:
            yield name, Allowance(missing=f"it depends on the random operator {draws[name]!r}")
        elif outcome.error or outcome.rule.objection:
            yield name, Allowance(missing=str(outcome.error or f"{outcome.node.name!r} has many right results"))
        else:
            alternatives = [other.expected[name] for _, other in others if not other.error]
            yield name, _admitting(outcome.expected[name], alternatives)


def _outcomes(
    oracle: Oracle, feeds: Trace, names: Collection[str], evaluation: Evaluation, *, sample: bool
) -> Iterator[tuple[str, Outcome]]:
    model, wanted = oracle.model, dict.fromkeys(names)
    for name in wanted:
        if name not in model.producers:  # an output that is an input or a weight
            data = feeds[name] if name in feeds else model.weights[name]
            unchanged = Expectation(declared(model, name, data), [0.0] * len(leaves(data)))
            yield name, Outcome(Node(onnx.NodeProto()), {name: unchanged})
    nodes = ancestors(model, wanted, feeds)
    for outcome in oracle.expect(nodes, feeds, wanted, sample=sample, allowances=sample, evaluation=evaluation):
        yield from ((name, outcome) for name in outcome.node.writes if name in wanted)


def _random_origins(oracle: Oracle, feeds: Trace, names: Collection[str], probe: Evaluation) -> dict[str, str]:
    """For each tensor that depends on a random operator, that node's name. Raises if a node is invalid."""
    origins: dict[str, str] = {}
    nodes = ancestors(oracle.model, names, feeds)
    # An Add that is not asked for may be one that adds a mask, and has two readings.
    wanted = {*names, *(name for node in nodes if node.op_type != "Add" for name in node.writes)}
    random = set[Node]()
    for outcome in oracle.expect(nodes, feeds, wanted, allowances=False, evaluation=probe):
        if isinstance(outcome.error, BadInput):
            raise outcome.error
        if outcome.rule.random:
            random.add(outcome.node)
    for node in nodes:
        if found := [origins[name] for name in node.reads if name in origins] + [node.name] * (node in random):
            origins |= dict.fromkeys(node.writes, found[0])
    return origins


def _admitting(expected: Expectation, alternatives: Sequence[Expectation]) -> Allowance:
    """Where another permitted reading of the spec gives another value, the allowance reaches that one too."""
    allowance = Allowance(leaves(total_allowance(expected)))
    for other in alternatives:
        if outline(other.value.data) != outline(expected.value.data):
            return Allowance(missing="the spec permits readings that give it different shapes")
        with np.errstate(all="ignore"):
            gaps = list(map(distance, leaves(narrow(other.value)), leaves(narrow(expected.value))))
        reach = [np.where(gap > 0, gap + own, 0) for gap, own in zip(gaps, leaves(total_allowance(other)), strict=True)]
        if any(np.any(gap > limit) for gap, limit in zip(gaps, allowance.limits, strict=True)):
            allowance = replace(allowance, ambiguous=True)
        allowance = replace(allowance, limits=[np.asarray(x) for x in map(np.maximum, allowance.limits, reach)])
    return allowance


def weakness(value: Typed, allowance: Allowance) -> str:
    """Why this output makes a poor golden, if it does."""
    if allowance.missing:
        return f"has no allowance, so it can't be verified: {allowance.missing}"
    if allowance.ambiguous:
        return "depends on a point that the spec leaves open, and its allowance admits each reading"
    if unbounded := sum(int(np.isinf(limit).sum()) for limit in allowance.limits):
        return f"has {unbounded:,} element(s) with no bound, where any value passes"
    if not is_float(value.dtype):
        ties = sum(np.count_nonzero(limit) for limit in allowance.limits)
        return f"is sensitive to rounding: {ties:,} element(s) may rightly come out differently" if ties else ""
    widest = max((float(limit.max(initial=0)) for limit in allowance.limits), default=0)
    sizes = (float(np.abs(leaf).max(initial=0, where=np.isfinite(leaf))) for leaf in leaves(value.data))
    size = max(sizes, default=0)
    usual = min(max(0.01, 32 * precision(value.dtype).unit), 0.5)  # 1%, or more in a type that is coarse by nature
    if widest <= usual * size + _UNDERFLOW:
        return ""
    return f"is sensitive to rounding: right results can be off by {widest:.2g}, and its largest value is {size:.2g}"
