"""Allowances where there is no closed form: evaluate again with noise at each step, and measure the spread.

The samples advance together, node by node. So each node knows the error bound on its inputs, which decides whether a
discrete result could have gone the other way.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.errors import RefinterpError
from refinterp.model.dtypes import FLOAT32, integer_range, is_float, is_integer, is_representable, precision
from refinterp.model.values import Tensor, Typed, distance, identical, leaves, outline, widen
from refinterp.oracle import kernels
from refinterp.oracle.allowances.noise import Noise, NoisyKernels
from refinterp.oracle.allowances.rules import Bound, Edge, Rule, bounds_of
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope

SAMPLES = 8
MULTIPLE = 8.0
"""The allowance is this many times the samples' RMS deviation."""
_ORDER_TRIES = 24  # a near-tie flips on almost half of all tries, so this many miss it less than once in a million


class Unstable(RefinterpError):
    """Honest runs can differ here by more than their values, so no allowance carries past this node."""


@dataclass(frozen=True)
class Sampled:
    value: Typed
    samples: tuple[Typed, ...] = ()
    """Empty when the value is free of rounding."""
    sums: int = 0
    """The most long sums on any path that leads here."""
    reach: Tensor | None = None
    """For a discrete result, how far the error bound on its inputs can move it."""
    chaotic: bool = False
    """It has passed through a node with no closed form, which may feed its errors back."""

    def sample(self, index: int) -> Typed:
        return self.samples[index] if self.samples else self.value

    def errors(self) -> list[Tensor]:
        """The error bound on each of the value's tensors."""
        if self.reach is not None:
            return [self.reach]
        found = []
        for value, *samples in zip(*(leaves(x.data) for x in (self.value, *self.samples)), strict=True):
            squares = sum((np.square(distance(sample, value)) for sample in samples), np.zeros(value.shape))
            found.append(_widened_by_chaos(np.asarray(np.sqrt(squares / SAMPLES) * MULTIPLE), value, self.chaotic))
        return found


def _widened_by_chaos(errors: Tensor, value: Tensor, chaotic: bool) -> Tensor:
    """Once a recurrence has blown errors up to the size of its values, an element's own samples say little.

    They may all sit at one end of a Tanh that the target has left. So each row also gets its largest error to second
    order, which is nothing while errors are small.
    """
    if not chaotic or value.ndim == 0 or not value.size or not is_float(value.dtype):
        return errors
    largest = errors.max(axis=-1, keepdims=True, where=np.isfinite(errors), initial=0)
    size = np.abs(widen(value)).max(axis=-1, keepdims=True)
    return np.fmax(errors, largest * np.minimum(largest / size, 1))


class Sampler:
    def __init__(self, evaluation: Evaluation) -> None:
        self._clean = kernels.active()
        self._noise = Noise(evaluation.seed)
        self._evaluation = replace(evaluation, perform=self._run_inner_node)
        self._index = 0

    def advance(
        self, call: Call, scope: Mapping[str, Sampled], results: Sequence[Typed], rule: Rule, bounds: Sequence[Bound]
    ) -> list[Sampled]:
        """Carry the samples through a node whose noiseless `results` are known."""
        moved = any(value.samples for value in scope.values())
        if rule.bound is None or moved:
            runs = [self._run_sample(call, scope, rule, index) for index in range(SAMPLES)]
        else:
            runs = [list(results)] * SAMPLES
        tries = list(self._tries(call, scope, rule.edge)) if moved else []
        for run in (*runs, *tries):
            if any(outline(a.data) != outline(b.data) for a, b in zip(run, results, strict=True)):
                raise Unstable(f"rounding can change the shape that {call.node.name!r} gives")
        sums = max((value.sums for value in scope.values()), default=0) + any(b.share < Bound.share for b in bounds)
        chaotic = rule.bound is None or any(value.chaotic for value in scope.values())
        found = []
        for position, (result, bound) in enumerate(zip(results, bounds, strict=True)):
            samples, reach = [run[position] for run in runs], None
            if tries and isinstance(result.data, np.ndarray):
                samples, reach = _cross_edges(result, samples, [run[position].data for run in tries], rule.edge)
            # One sum may come near its worst case, but the many sums of a long segment don't all do so.
            share = max(bound.share, Bound.share / max(sums, 1))
            size = _noise_size(result, bound, share, exact_inputs=not moved)
            samples = [self._perturb(sample, result, bound, size, index) for index, sample in enumerate(samples)]
            if all(x is result or (not is_float(x.dtype) and identical(x.data, result.data)) for x in samples):
                samples = []
            found.append(Sampled(result, tuple(samples), sums, reach if rule.edge is not Edge.KINK else None, chaotic))
        return found

    def blurred(self, known: Sampled) -> Sampled:
        """A float tensor with the error of its own rounding."""
        value = known.value
        if not is_float(value.dtype) or value.dtype.itemsize < 2 or not isinstance(value.data, np.ndarray):
            return known
        bound = Bound(np.abs(widen(value.data)) * precision(value.dtype).unit)
        size = _noise_size(value, bound, bound.share, exact_inputs=False)
        return Sampled(value, tuple(self._perturb(value, value, bound, size, index) for index in range(SAMPLES)))

    def _run_sample(self, call: Call, scope: Mapping[str, Sampled], rule: Rule, index: int) -> list[Typed]:
        self._index = index
        values = {name: value.sample(index) for name, value in scope.items()}
        inputs = [values.get(name) for name in call.node.inputs]
        if rule.bound is None:
            return self._run_noisily(call, inputs, values)
        return call.run(inputs, values, self._evaluation)

    def _run_noisily(self, call: Call, inputs: Sequence[Typed | None], scope: Scope) -> list[Typed]:
        dtype = next((x.dtype for x in inputs if x is not None and is_float(x.dtype)), FLOAT32)
        with kernels.using(NoisyKernels(self._clean, precision(dtype).unit, self._noise)):
            return call.run(inputs, scope, self._evaluation)

    def _run_inner_node(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, _: Evaluation) -> list[Typed]:
        """Inside a subgraph each sample goes its own way, and error bounds are not known."""
        if call.operator.allowance.bound is None and call.operator.allowance.select is None:
            return self._run_noisily(call, inputs, scope)
        with kernels.using(self._clean):
            if call.operator.allowance.edge is Edge.JUMP:
                inputs = [_nudged(x, (-1) ** (self._index + position)) for position, x in enumerate(inputs)]
            results = call.run(inputs, scope, self._evaluation)
            step = call.step(inputs, results, self._evaluation)
            rule = call.operator.allowance.of(step)
            if rule.bound is None:
                return self._run_noisily(call, inputs, scope)
            return [
                self._perturb(x, x, bound, _noise_size(x, bound, bound.share, exact_inputs=True), self._index)
                for x, bound in zip(results, bounds_of(rule, step), strict=True)
            ]

    def _tries(self, call: Call, scope: Mapping[str, Sampled], edge: Edge) -> Iterator[list[Typed]]:
        """The node's results with its inputs moved as far as their error bounds allow."""
        if edge is Edge.SMOOTH:
            return
        errors = {
            name: x.errors()[0]
            for name, x in scope.items()
            if x.samples and is_float(x.value.dtype) and isinstance(x.value.data, np.ndarray)
        }
        for attempt in range(0 if not errors else _ORDER_TRIES if edge is Edge.ORDER else 2):
            values = {name: x.value for name, x in scope.items()}
            for position, (name, error) in enumerate(errors.items()):
                # Opposite signs for the two sides of a comparison.
                sign = self._noise.like(error) / 1.5 if edge is Edge.ORDER else (-1) ** (attempt + position)
                values[name] = Typed(np.asarray(widen(values[name].data) + sign * error), values[name].dtype)
            yield call.run([values.get(name) for name in call.node.inputs], values, self._evaluation)

    def _perturb(self, sample: Typed, result: Typed, bound: Bound, size: Tensor | None, index: int) -> Typed:
        """Add the node's own rounding to one sample."""
        data = sample.data
        if bound.neighbour is not None and index % 2 and not identical(bound.neighbour, result.data):
            data = np.where(bound.neighbour != result.data, bound.neighbour, data).astype(data.dtype)
        if index % 2 and is_float(sample.dtype) and np.isinf(np.max(bound.limit, initial=0)):
            data = np.where(np.isinf(bound.limit) & np.isnan(data), 0, data)  # noise can't move a NaN that is open
        if size is not None and is_float(sample.dtype):
            data = self._clean.affine(self._noise.like(data), size, widen(data))
        elif size is not None:
            data = _stepped(data, size * (-1) ** index)
        return sample if data is sample.data else Typed(data, sample.dtype)


def _noise_size(result: Typed, bound: Bound, share: float, *, exact_inputs: bool) -> Tensor | None:
    """None where the node adds no error."""
    if not isinstance(result.data, np.ndarray) or not np.any(bound.limit):
        return None
    if not is_float(result.dtype):
        return np.asarray(bound.limit, np.float64)
    value = widen(result.data)
    without_error = ~np.isfinite(value)
    if bound.correctly_rounded and exact_inputs:
        without_error |= is_representable(value, result.dtype)
    return None if without_error.all() else np.where(without_error, 0.0, bound.limit * share)


def _cross_edges(
    result: Typed, samples: list[Typed], tries: Sequence[Tensor], edge: Edge
) -> tuple[list[Typed], Tensor]:
    """Where an edge lies within the error bound and the samples missed it, send the first sample across."""
    value = widen(result.data)
    gaps = [distance(widen(attempt), value) for attempt in tries]
    reach, furthest = np.zeros(value.shape), value
    for attempt, gap in zip(tries, gaps, strict=True):
        furthest, reach = np.where(gap > reach, widen(attempt), furthest), np.maximum(reach, gap)
    if edge is Edge.KINK and is_float(result.dtype):
        missed = np.abs(gaps[0] - gaps[1]) > reach / 4
        furthest = value + (furthest - value) * (math.sqrt(SAMPLES) / MULTIPLE)  # gives an allowance of `reach`
    else:
        missed = (reach > 0) & np.logical_and.reduce([widen(sample.data) == value for sample in samples])
    if missed.any():
        samples = [Typed(np.where(missed, furthest, widen(samples[0].data)), result.dtype), *samples[1:]]
    return samples, np.asarray(reach)


def _stepped(data: Tensor, step: Tensor) -> Tensor:
    """Integers or booleans moved by `step`, within their range."""
    if data.dtype == bool:
        return np.where(step != 0, step > 0, data)
    if not is_integer(data.dtype):
        raise Unstable("the spec leaves a result open")
    low, high = integer_range(data.dtype)
    moved = np.clip(data.astype(np.float64) + step, low, np.nextafter(high + 1, 0))
    return np.where(step != 0, moved.astype(data.dtype), data)


def _nudged(x: Typed | None, sign: int) -> Typed | None:
    """A computed float, moved by a plausible error. One that its type can hold may be exact, and stays."""
    if x is None or not isinstance(x.data, np.ndarray) or x.data.dtype != np.float64:
        return x
    error = np.abs(x.data) * (sign * 2 * MULTIPLE * precision(x.dtype).unit)
    return Typed(np.where(is_representable(x.data, x.dtype), x.data, x.data + error), x.dtype)
