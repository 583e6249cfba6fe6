"""Every mismatch that is forgiven, with what must be shown for it."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.judge.judgement import Judgement, Waiver
from refinterp.judge.segments import sample, screen, segment_of
from refinterp.judge.slice_bounds import bounds_slices
from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import is_float, is_half, precision
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Node
from refinterp.model.values import Data, Tensor, Trace, identical, leaves, map_tensors, widen
from refinterp.oracle.allowances.rules import Edge, exact
from refinterp.oracle.allowances.techniques import still_good
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.registry import OPERATORS

_LONGEST_PATTERN = 12
"""Nodes. A layer normalisation is spelled out in nine, and Gelu's tanh form in eight."""


@dataclass(frozen=True)
class Premise:
    """What a segment is judged on: the tensors, and how the oracle treats them."""

    trace: Trace
    evaluation: Evaluation
    waivers: tuple[Waiver, ...] = ()

    def granted(self, judgement: Judgement) -> Judgement:
        return replace(judgement, readings=self.evaluation.readings, waivers=self.waivers)


def other_values(oracle: Oracle, premise: Premise, wrong: Judgement) -> Iterator[Premise]:
    """Premises under which the right result is another one. The target must then give that one, by both tests."""
    trace, nodes = premise.trace, segment_of(oracle, wrong.node, premise.trace)
    inputs = {name: trace[name] if name in trace else oracle.model.weights[name] for name in boundary(nodes)}
    if flushed := {name: map_tensors(_flush, data) for name, data in inputs.items() if _has_subnormals(data)}:
        yield Premise(ChainMap(flushed, dict(trace)), premise.evaluation, (Waiver.FLUSHED,))
    if len(nodes) > 1 or oracle.lowerings:
        yield Premise(trace, premise.evaluation.afresh(confined=True), (Waiver.OUT_OF_RANGE,))


def wider(oracle: Oracle, premise: Premise, wrong: Judgement) -> Premise | None:
    """The premise that the target consumed its own unrounded tensors, and exposed rounded copies of them.

    Runtimes keep float32 between half-float nodes, and a fused multiply-add works an input out again. Each input then
    stands for any value that rounds to it, and no more. One that overflowed on its way out says nothing of its value,
    so the segment starts before it.
    """
    producers, trace = oracle.model.producers, dict(premise.trace)
    while lost := [
        name
        for name in boundary(ancestors(oracle.model, wrong.tensors, trace))
        if name in producers and _has_overflowed(trace[name]) and _can_compute(oracle, producers[name], trace)
    ]:
        trace = _without(trace, lost)
    inputs = boundary(ancestors(oracle.model, wrong.tensors, trace))
    blurred = frozenset(name for name in inputs if _carries_rounding(oracle, trace, name))
    if len(trace) == len(premise.trace) and not blurred:
        return None
    return Premise(trace, premise.evaluation.afresh(blurred=blurred), (*premise.waivers, Waiver.WIDER))


def _carries_rounding(oracle: Oracle, trace: Trace, name: str) -> bool:
    """A float tensor that was computed without any rounding has no more digits to keep. Its ties are real ones."""
    model, pending, seen = oracle.model, [name], set[str]()
    while pending:
        name = pending.pop()
        if name in oracle.carried:
            return True
        if name in seen or name not in model.producers or not any(is_float(x.dtype) for x in leaves(trace[name])):
            continue
        seen.add(name)
        nodes = ancestors(model, [name], trace)
        if not all(other in trace or other in model.weights for other in boundary(nodes)):
            continue  # the target was fed it
        [outcome] = oracle.expect(nodes, trace, [name], allowances=False)
        if outcome.error or outcome.step is None:
            return True
        value, step = outcome.expected[name].value.data, outcome.step
        if outcome.node.op_type in ("Cast", "CastLike"):  # the oracle's own result is rounded
            value = step.input(0).astype(np.float64) if step.input(0).dtype.kind != "O" else value
        if not identical(widen(value), widen(trace[name])):
            return True
        pending += boundary(nodes)
    return False


def only_saturates_slice_bounds(oracle: Oracle, trace: Trace, wrong: Judgement) -> bool:
    """Exporters write "to the end" as the largest int64. A target that holds the largest int32 slices the same."""
    node, got = wrong.node, trace.get(wrong.node.writes[0])
    if len(node.writes) > 1 or not isinstance(got, np.ndarray) or got.dtype != np.int64:
        return False
    if not bounds_slices(oracle.model, node.writes[0]):
        return False
    [outcome] = oracle.expect(segment_of(oracle, node, trace), trace, node.writes, allowances=False)
    return np.array_equal(got, np.clip(outcome.expected[node.writes[0]].value.data, -(2**31), 2**31 - 1))


def with_slice_bounds(wrong: Judgement) -> Judgement:
    return Judgement(wrong.node, "right", waivers=(Waiver.SLICE_BOUNDS,))


def with_trial(
    oracle: Oracle, trace: Trace, judgement: Judgement, alone: Callable[[Node], Judgement | None]
) -> Judgement:
    """For a node of a trace with every tensor exposed. `alone` gives the judgement of the node run by itself.

    Passing alone is never enough: a node that is wrong in the graph and right alone is a fault of the graph, unless
    the trace shows what else the target consumed. Where that leaves room for a factor or a wrong tie, it must pass
    alone too.
    """
    if Waiver.WIDER in judgement.waivers:
        [plain] = screen(oracle, trace, judgement.tensors)
        is_doubtful = judgement.status == "unchecked" or plain.worst.is_scaled or plain.rule.edge is not Edge.SMOOTH
        second = alone(judgement.node) if is_doubtful else None
        if second is not None and (second.status == "wrong" or Waiver.WIDER in second.waivers):
            return replace(plain, status="wrong")
        return judgement if second is None or judgement.passed else replace(second, waivers=judgement.waivers)
    if judgement.status != "wrong" or judgement.worst.mismatch is None:
        return judgement
    if _is_right_from_further_back(oracle, trace, judgement):
        waiver = Waiver.FUSED
    elif _readers_did_without_it(oracle, trace, judgement.node):
        waiver = Waiver.EXPOSED_WRONGLY
    else:
        return judgement
    second = alone(judgement.node)
    is_right_alone = second is not None and second.status != "wrong" and Waiver.WIDER not in second.waivers
    return replace(second, waivers=(waiver,)) if second and is_right_alone else judgement


def when_right_uncut(wrong: Judgement) -> Judgement:
    """For optimised nodes that are wrong with our cuts between them, and that have been judged right without."""
    return Judgement(wrong.node, "right", waivers=(Waiver.WRONG_ONLY_WHEN_CUT,))


def when_fused_past_outputs(oracle: Oracle, trace: Trace, wrong: Judgement, group: Sequence[Node]) -> Judgement | None:
    """For an optimised group with outputs of the model inside it. None unless it is right from the group's own inputs.

    A fused kernel may give the group's result while other kernels give those outputs. The two round differently, which
    leaves the result as a whole good.
    """
    inside = {name for node in group for name in node.writes if name in oracle.model.outputs} - set(wrong.node.writes)
    if _is_still_good(trace, wrong) and _is_right_without(oracle, trace, wrong, inside):
        return Judgement(wrong.node, "right", waivers=(Waiver.FUSED,))
    return None


def _is_right_from_further_back(oracle: Oracle, trace: Trace, wrong: Judgement) -> bool:
    """Whether the node is right as the end of a segment that starts two nodes earlier, or where a pattern starts.

    A kernel for a whole pattern, such as a normalisation that is spelled out, rounds in its own way from the pattern's
    input on. The exposed tensors in between come from other kernels, and a cancellation in the last node magnifies the
    difference. That is only rounding, so it leaves the result as a whole good.
    """
    if _is_right_without(oracle, trace, wrong, _two_nodes_back(oracle, trace, wrong.node)):
        return True
    further = [_two_nodes_back(oracle, trace, wrong.node, past_copies=True)]
    return _is_still_good(trace, wrong) and any(
        _is_right_without(oracle, trace, wrong, inside)
        for inside in itertools.chain(further, _patterns_ending_at(oracle, trace, wrong.node))
    )


def _is_still_good(trace: Trace, wrong: Judgement) -> bool:
    results = [(c.relative_error, x.dtype) for c in wrong.comparisons for x in leaves(trace[c.tensor])]
    return all(is_float(dtype) and error <= still_good(dtype) for error, dtype in results)


def _is_right_without(oracle: Oracle, trace: Trace, wrong: Judgement, hidden: set[str]) -> bool:
    return bool(hidden) and _are_right(oracle, _without(trace, hidden), wrong.tensors)


def _two_nodes_back(oracle: Oracle, trace: Trace, last: Node, *, past_copies: bool = False) -> set[str]:
    """With `past_copies`, a node that only moves elements is not counted, since it rounds nothing."""
    producers, hidden, frontier = oracle.model.producers, set[str](), {last: 0}
    for _ in range(_LONGEST_PATTERN):
        steps = sorted(frontier.items(), key=lambda item: -item[1])  # a node that is reached twice keeps the fewer
        frontier = {
            node: counted + (not (past_copies and _only_copies(node)))
            for later, counted in steps
            for node in (producers[name] for name in later.reads if name in producers)
            if counted < 2 and _can_compute(oracle, node, trace)
        }
        hidden.update(name for node in frontier for name in node.writes)
    return hidden


def _only_copies(node: Node) -> bool:
    return any(entry.allowance is exact for entry in OPERATORS.get((node.domain, node.op_type), {}).values())


def _patterns_ending_at(oracle: Oracle, trace: Trace, last: Node) -> Iterator[set[str]]:
    """The tensors inside each group of nodes that branches out from one tensor and ends at `last`, smallest first."""
    model = oracle.model
    constants = {*model.weights, *(name for node in constant_nodes(model) for name in node.writes)}
    hidden, frontier = set[str](), set(last.reads) - constants
    for _ in range(_LONGEST_PATTERN - 1):
        earlier = [model.producers[name] for name in frontier if name in model.producers]
        node = max(earlier, key=model.position.__getitem__, default=None)
        if node is None or not _can_compute(oracle, node, trace):
            return
        was_branched = len(frontier) > 1
        hidden.update(node.writes)
        frontier = frontier.union(node.reads) - hidden - constants
        if was_branched and len(frontier) == 1:
            yield set(hidden)


def _readers_did_without_it(oracle: Oracle, trace: Trace, node: Node) -> bool:
    """Whether its readers are wrong on the exposed tensor, and right on the one that the node should have given.

    Where they take only its shape, the model has no use for its values, which exist only because they were exposed.
    """
    model = oracle.model
    readers = {reader for name in node.writes for reader in model.consumers.get(name, ())}
    results = [name for reader in readers for name in reader.writes if name in trace]
    if not set(model.outputs).isdisjoint(node.writes) or {model.producers[name] for name in results} != readers:
        return False
    is_unread = all(reader.op_type in ("Shape", "Size") for reader in readers)
    is_contradicted = any(judgement.status == "wrong" for judgement in screen(oracle, trace, results))
    return (
        bool(readers) and (is_unread or is_contradicted) and _are_right(oracle, _without(trace, node.writes), results)
    )


def _are_right(oracle: Oracle, trace: Trace, outputs: Sequence[str]) -> bool:
    return all(judgement.status == "right" for judgement in sample(oracle, trace, outputs))


def _can_compute(oracle: Oracle, node: Node, trace: Trace) -> bool:
    return all(name in trace or name in oracle.model.weights for name in node.reads)


def _without(trace: Trace, hidden: Sequence[str] | set[str]) -> dict[str, Data]:
    return {name: data for name, data in trace.items() if name not in hidden}


def _has_overflowed(data: Data) -> bool:
    return any(is_half(x.dtype) and np.isinf(widen(x)).any() for x in leaves(data))


def _is_subnormal(x: Tensor) -> Tensor:
    return (x != 0) & (np.abs(x) < precision(x.dtype).smallest_normal)


def _has_subnormals(data: Data) -> bool:
    return any(x.dtype in (np.float32, np.float64) and _is_subnormal(x).any() for x in leaves(data))


def _flush(x: Tensor) -> Tensor:
    return np.where(_is_subnormal(x), x * 0, x)
