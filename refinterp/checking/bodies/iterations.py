"""Judges a loop's body in every iteration of the real loop, with its tensors added as scan outputs.

A body that runs by itself can't show a fault that depends on the iteration, such as a buffer that is reused too soon.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from refinterp import progress
from refinterp.checking.bodies.entries import entry_of
from refinterp.checking.nodes import TRACE_BYTES, judge_trace
from refinterp.diagnosis.problem import Problem, problem_of
from refinterp.judge.judgement import Judgement
from refinterp.model.dtypes import is_half
from refinterp.model.extract import extract
from refinterp.model.graph import Node, subgraphs, tensor_type
from refinterp.model.values import Tensor, Trace, Typed, identical, narrow, widen
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.plan import Body
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner

_MOST_ITERATIONS = 256
"""Of a longer loop, half of these are the first ones, and the others are spread evenly up to the last."""


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Iterations:
    problems: Sequence[Problem] = ()
    judgements: Sequence[Judgement] = ()
    """Those that passed with a waiver or a caution."""
    gap: str = ""
    """What was left out, and why."""


def is_loop(oracle: Oracle, node: Node) -> bool:
    """Before opset 9, Scan had a batch axis and another meaning."""
    return not node.domain and (node.op_type == "Loop" or (node.op_type == "Scan" and oracle.model.opsets[""] >= 9))


def judge_iterations(runner: Runner, node: Node, values: Trace) -> Iterations:
    watch = _Watch(runner.oracle, node, values)
    forms = watch.stackable()
    if not forms:
        return Iterations()
    if watch.bytes > TRACE_BYTES.value():
        return Iterations(gap=f"their tensors are beyond {TRACE_BYTES.variable}")
    try:
        stacks = _run_stacking(runner, node, values, forms)
    except TargetFailure:
        return Iterations(gap="the target won't give its tensors as scan outputs")
    problems, notable, inner = dict[Node, Problem](), dict[object, Judgement](), None
    for number, body, scope in watch.following(stacks):
        progress.working(f"judging the iterations of {node.name}", number, watch.count)
        inner = inner or _runner_for(runner, body, scope)
        shown = {name: stack[number, ...] for name, stack in stacks.items() if number < len(stack)}
        trace = _exact(scope, inner.model.inputs) | shown
        names = [name for name in shown if inner.model.producers[name] not in problems]
        for judgement in judge_trace(inner, trace, names):
            if judgement.status == "wrong":
                problem = problem_of(inner.oracle, trace, judgement)
                problems[judgement.node] = problem.seen(
                    inner, trigger=f"first in iteration {number + 1}" if number else ""
                )
            elif judgement.waivers or judgement.status == "imprecise":
                notable.setdefault((judgement.node, judgement.status, judgement.waivers), judgement)
    gap = f"only {_MOST_ITERATIONS} of {watch.count:,} were looked at" if watch.count > _MOST_ITERATIONS else ""
    return Iterations(list(problems.values()), list(notable.values()), gap)


def _runner_for(runner: Runner, body: Body, scope: Scope) -> Runner:
    """A target may keep float32 between iterations, as it may between half-float nodes."""
    model, oracle = entry_of(runner.model, body, scope).model, runner.oracle
    carried = [info.name for info in body.graph.input if info.name in scope and is_half(scope[info.name].dtype)]
    return Runner(Oracle(model, oracle.device, oracle.lowerings, carried), runner.target)


def _exact(scope: Scope, names: Mapping[str, object]) -> dict[str, Tensor]:
    """The values that their types can hold. Any other came from tensors that the target did not show."""
    rounded = {name: narrow(scope[name]) for name in names}
    return {name: data for name, data in rounded.items() if identical(widen(data), widen(scope[name].data))}


class _Watch:
    """Runs the loop on the oracle, which knows how each iteration's inputs follow from the one before."""

    def __init__(self, oracle: Oracle, node: Node, values: Trace) -> None:
        self._oracle, self._node, self._values = oracle, node, values
        self.count = self.bytes = 0

    def stackable(self) -> dict[str, _Form]:
        """The body's tensors that have one shape in every iteration."""
        forms = Counter[tuple[str, _Form]]()

        def note(_: int, node: Node, results: list[Typed]) -> list[Typed]:
            for name, (data, dtype) in zip(node.outputs, results, strict=False):
                if name and isinstance(data, np.ndarray):
                    forms[name, _Form(data.shape, dtype)] += 1
                    self.bytes += data.size * dtype.itemsize
            return results

        self.count = self._run(note, lambda *_: None)
        return {name: form for (name, form), times in forms.items() if times == self.count}

    def following(self, stacks: Mapping[str, Tensor]) -> Iterator[tuple[int, Body, Scope]]:
        """What some iterations start from, if each result is replaced by the target's."""
        half, found = _MOST_ITERATIONS // 2, list[tuple[int, Body, Scope]]()
        chosen = {*range(half), *np.linspace(half, self.count - 1, half).round().astype(int).tolist()}

        def follow(number: int, node: Node, results: list[Typed]) -> list[Typed]:
            return [
                Typed(stacks[name][number, ...], own.dtype) if number < len(stacks.get(name, ())) else own
                for name, own in zip(node.outputs, results, strict=False)
            ]

        def enter(number: int, body: Body, scope: Scope) -> None:
            if number in chosen:
                found.append((number, body, dict(scope)))

        self._run(follow, enter)
        return iter(found)

    def _run(
        self, on_results: Callable[[int, Node, list[Typed]], list[Typed]], on_entry: Callable[[int, Body, Scope], None]
    ) -> int:
        """Gives the number of iterations. Both functions get the number of the present one first."""
        count, own = 0, set[Node]()

        def enter(body: Body, scope: Scope) -> None:
            nonlocal count
            if body.owner is self._node:
                own.update(() if count else body.nodes)
                on_entry(count, body, scope)
                count += 1

        def perform(call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
            results = call.run(inputs, scope, evaluation)
            return on_results(count - 1, call.node, results) if call.node in own else results

        evaluation = Evaluation(perform=perform, on_subgraph=enter)
        list(self._oracle.expect([self._node], self._values, (), allowances=False, evaluation=evaluation))
        return count


def _run_stacking(runner: Runner, node: Node, values: Trace, forms: Mapping[str, _Form]) -> dict[str, Tensor]:
    """Each of the body's tensors in `forms`, as the target computes it, stacked over the iterations."""
    proto = onnx.NodeProto.FromString(node.proto.SerializeToString())
    [(_, body)] = subgraphs(proto)
    results = len(body.output) - (node.op_type == "Loop")  # a Loop keeps its condition to itself
    proto.output[:] = [
        name or f"{node.name}:unused{at}" for at, name in enumerate([*node.outputs, *[""] * results][:results])
    ]
    for name, (_, dtype) in forms.items():
        body.node.append(helper.make_node("Identity", [name], [f"{name}:each"]))
        body.output.append(helper.make_value_info(f"{name}:each", tensor_type(dtype, None)))
        proto.output.append(f"{name}:all")
    for attribute in proto.attribute:
        if attribute.name in ("scan_output_axes", "scan_output_directions") and attribute.ints:
            attribute.ints.extend([0] * len(forms))
    model = extract(
        runner.model,
        [*runner.completed([node])[:-1], Node(proto)],
        values,
        [*node.writes, *(f"{name}:all" for name in forms)],
    )
    trace = runner.target.run_once(model, values, optimize=runner.needs_optimiser)
    stacks = {name: stack for name in forms if np.ndim(stack := trace[f"{name}:all"])}
    return {name: _with_unit_axes_of(forms[name].shape, stack) for name, stack in stacks.items()}


def _with_unit_axes_of(shape: tuple[int, ...], stack: Tensor) -> Tensor:
    """Axes of length 1 move no value, and may come from the stacking, which the model itself doesn't ask for.

    The true shapes are judged in the loop's own outputs, and when the body runs by itself.
    """
    is_alike = [size for size in stack.shape[1:] if size != 1] == [size for size in shape if size != 1]
    return stack.reshape(len(stack), *shape) if is_alike else stack
