"""Operators that run subgraphs."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import onnx

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT32
from refinterp.model.graph import Node, element_type
from refinterp.model.limits import ITERATIONS, require_size
from refinterp.model.values import Tensor, Typed, typed
from refinterp.oracle.allowances.rules import by_sensitivity
from refinterp.oracle.context import Context, Convention, Subgraph
from refinterp.oracle.ops.slicing import in_one_type
from refinterp.oracle.registry import OPERATORS, operator

NO_ITERATION = Convention(
    "Loop, Scan",
    "which shape a scan output has after no iteration",
    "The shape that the body declares, with 0 for unknown dimensions.",
    decides_shape=True,
)
ZERO_PADDING = Convention(
    "Scan-8", "what fills a scan output beyond the end of a short sequence", "Zeros. The spec calls them undefined."
)

_iterations: ContextVar[Iterator[int]] = ContextVar("iterations")


@operator("If", versions=(1, 11, 13, 16, 19, 21, 23, 24, 25), allowance=by_sensitivity)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Typed, ...]:
    return tuple((then_branch if condition.item() else else_branch).run([]))


class _Collector:
    """The values that one output of a body takes over the iterations."""

    def __init__(self, declaration: onnx.ValueInfoProto) -> None:
        self._type = declaration.type
        self._dtype = element_type(declaration.type) or FLOAT32
        self._items: list[Tensor] = []

    def add(self, value: Typed) -> None:
        require_size((len(self._items) + 1, value.data.size))
        self._items.append(value.data)
        self._dtype = value.dtype

    @property
    def is_empty(self) -> bool:
        return not self._items

    def sequence(self) -> Typed:
        return Typed(self._items, self._dtype)

    def stacked(self, axis: int = 0, backward: int = 0) -> Typed:
        """After no iteration, only the body's declaration can tell the shape."""
        if self._items:
            stack = np.stack(in_one_type(self._items[::-1] if backward else self._items))
        else:
            stack = np.empty((0, *(dim.dim_value for dim in self._type.tensor_type.shape.dim)), self._dtype)
        return Typed(np.moveaxis(stack, 0, axis) if self._items or stack.ndim > 1 else stack, self._dtype)


def _collectors(body: Subgraph, carried: int) -> list[_Collector]:
    if len(body.proto.output) < carried:
        raise InvalidNode(f"its body has {len(body.proto.output)} outputs, but needs at least {carried}")
    return [_Collector(declaration) for declaration in body.proto.output[carried:]]


def _note_empty_outputs(collectors: Sequence[_Collector], carried: int, ctx: Context) -> None:
    if any(collector.is_empty for collector in collectors):
        ctx.relies_on(NO_ITERATION, range(carried, carried + len(collectors)))


@contextmanager
def _counting_iterations() -> Iterator[None]:
    """Nested loops share the count of the outermost, or they could multiply the limit."""
    token = _iterations.set(_iterations.get(itertools.count(1)))
    try:
        with work.metered():
            yield
    finally:
        _iterations.reset(token)


def _iterate(body: Subgraph, inputs: Sequence[Typed], collectors: Sequence[_Collector], left: int = 0) -> list[Typed]:
    """Run the body once. Its last outputs go to the collectors, and the rest are returned.

    `left` iterations are sure to follow. If they would pass the limit on work at this rate, they are not waited for.
    """
    ITERATIONS.require(next(_iterations.get()), "the number of iterations")
    with work.metered() as meter:
        before = meter.spent
        outputs = body.run(inputs)
    work.require_work(meter.spent + left * (meter.spent - before))
    carried = len(outputs) - len(collectors)
    for collector, value in zip(collectors, outputs[carried:], strict=True):
        collector.add(value)
    return outputs[:carried]


def _single(value: Tensor, declaration: onnx.ValueInfoProto) -> Typed:
    """Exporters declare the iteration number and the condition as scalars, or with shape [1]."""
    return typed(value.reshape([1] * len(declaration.type.tensor_type.shape.dim)))


def _repeats_itself(node: Node) -> bool:
    """Whether the same inputs are sure to give the same outputs. Subgraphs and functions may hide a random node."""
    versions = OPERATORS.get((node.domain, node.op_type), {}).values()
    may_draw = node.op_type == "Dropout" or any(attribute.HasField("g") for attribute in node.proto.attribute)
    return bool(versions) and not may_draw and not any(entry.allowance.random for entry in versions)


def _condition_can_change(body: onnx.GraphProto) -> bool:
    """Whether a condition that came out true once might come out false later."""
    varying = {info.name for index, info in enumerate(body.input) if index != 1}
    for node in map(Node, body.node):
        if varying.intersection(node.reads) or not _repeats_itself(node):
            varying.update(node.writes)
    return body.output[0].name in varying


@operator("Loop", versions=(1, 11, 13, 16, 19, 21, 23, 24, 25), allowance=by_sensitivity)
@_counting_iterations()
def loop(
    trip_count: Tensor | None = None, condition: Tensor | None = None, *initial: Typed, body: Subgraph, ctx: Context
) -> tuple[Typed, ...]:
    """Without the input `condition`, the spec ignores the one that the body gives."""
    limit = ITERATIONS.value()
    trips = limit + 1 if trip_count is None else trip_count.item()
    what = "an endless loop" if trip_count is None else f"a trip count of {trips:,}"
    collectors, state = _collectors(body, 1 + len(initial)), list(initial)
    keep_going = np.array(True) if condition is None else condition
    for iteration in range(trips):
        if condition is not None and not keep_going.item():
            break
        is_fixed = iteration == 1 and (condition is None or not _condition_can_change(body.proto))
        if is_fixed:
            ITERATIONS.require(trips, what)
        counters = map(_single, (np.array(iteration, np.int64), keep_going), body.proto.input)
        (keep_going, _), *state = _iterate(body, [*counters, *state], collectors, (trips - 2) * is_fixed)
    _note_empty_outputs(collectors, len(initial), ctx)
    return *state, *(collector.stacked() for collector in collectors)


def _flags(given: Sequence[int] | None, count: int) -> Sequence[int]:
    if given and len(given) != count:
        raise InvalidNode(f"it has {len(given)} axes or directions for {count} tensors")
    return given or [0] * count


def _state_count(inputs: Sequence[Typed], num_scan_inputs: int) -> int:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise InvalidNode(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    return len(inputs) - num_scan_inputs


def _common_length(values: Sequence[Typed]) -> int:
    lengths = {len(value.data) for value in values}
    if len(lengths) != 1:
        raise InvalidNode(f"the inputs that it iterates over differ in length: {sorted(lengths)}")
    [length] = lengths
    ITERATIONS.require(length, f"a sequence of length {length:,}")
    return length


@operator("Scan", versions=(9, 11, 16, 19, 21, 23, 24, 25), allowance=by_sensitivity)
@_counting_iterations()
def scan(
    *inputs: Typed,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
    ctx: Context,
) -> tuple[Typed, ...]:
    carried = _state_count(inputs, num_scan_inputs)
    axes, directions = _flags(scan_input_axes, num_scan_inputs), _flags(scan_input_directions, num_scan_inputs)
    scanned = [
        Typed(np.moveaxis(value.data, axis, 0)[:: -1 if backward else 1], value.dtype)
        for value, axis, backward in zip(inputs[carried:], axes, directions, strict=True)
    ]
    collectors, state = _collectors(body, carried), list(inputs[:carried])
    for step in range(steps := _common_length(scanned)):
        rows = [Typed(x[step, ...], dtype) for x, dtype in scanned]
        state = _iterate(body, [*state, *rows], collectors, steps - step - 1)
    _note_empty_outputs(collectors, carried, ctx)
    axes, directions = _flags(scan_output_axes, len(collectors)), _flags(scan_output_directions, len(collectors))
    return *state, *map(_Collector.stacked, collectors, axes, directions)


@operator("Scan", versions=(8,), allowance=by_sensitivity)
@_counting_iterations()
def scan_over_batch(
    lengths: Tensor | None,
    *inputs: Typed,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
    ctx: Context,
) -> tuple[Typed, ...]:
    """Opset 8 scans axis 1 for each item of a batch. Short sequences are padded, here with zeros."""
    carried = _state_count(inputs, num_scan_inputs)
    longest, collectors = inputs[-1].data.shape[1], _collectors(body, 0)
    for item in range(_common_length(inputs)):
        length = longest if lengths is None else int(lengths[item])
        if not 0 <= length <= longest:
            raise InvalidNode(f"sequence length {length} is not within 0 to {longest}")
        state = [Typed(x[item, ...], dtype) for x, dtype in inputs[:carried]]
        scanned = [Typed(x[item, :length], dtype) for x, dtype in inputs[carried:]]
        results = scan(
            *state, *scanned, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, ctx=ctx
        )
        for index, (collector, (x, dtype)) in enumerate(zip(collectors, results, strict=True)):
            padded = x if index < carried else np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1))
            collector.add(Typed(padded, dtype))
    if lengths is not None and (is_padding := np.arange(longest) >= lengths[:, None]).any():
        scan_outputs = range(carried, len(collectors))
        ctx.relies_on(ZERO_PADDING, scan_outputs, lambda got: np.expand_dims(is_padding, tuple(range(2, got.ndim))))
    return tuple(collector.stacked() for collector in collectors)


@operator("SequenceMap", versions=(17,), allowance=by_sensitivity)
@_counting_iterations()
def sequence_map(*inputs: Typed, body: Subgraph) -> tuple[Typed, ...]:
    collectors = _collectors(body, 0)
    for index in range(_common_length([inputs[0], *(value for value in inputs if isinstance(value.data, list))])):
        _iterate(body, [Typed(x[index] if isinstance(x, list) else x, dtype) for x, dtype in inputs], collectors)
    return tuple(collector.sequence() for collector in collectors)
