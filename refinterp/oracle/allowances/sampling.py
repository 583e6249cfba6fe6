"""The twin of a segment: the oracle's own run with honest rounding after each step, several times over.

The samples advance together, node by node. So each node knows the error bound on its inputs, which decides whether a
discrete result could have gone the other way.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refinterp.errors import RefinterpError
from refinterp.model.dtypes import (
    integer_range,
    is_float,
    is_half,
    is_integer,
    is_representable,
    precision,
    round_to,
)
from refinterp.model.graph import Node
from refinterp.model.values import Tensor, Typed, distance, identical, leaves, outline, widen
from refinterp.oracle import kernels
from refinterp.oracle.allowances.edges import cross_edges, cross_jumps, nudged, reachable_among
from refinterp.oracle.allowances.noise import MULTIPLE, SAMPLES, Noise, NoisyKernels, slots_of
from refinterp.oracle.allowances.rules import Arithmetic, Bound, Edge, Rule, Step, bounds_of
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope

_REALLY_ROUNDED = 2
"""This sample rounds plain arithmetic as the declared type does. Adding one value again and again errs the same way
each time, so that the error grows with n, where that of random noise grows with its root."""
_ORDER_TRIES = 24  # a near-tie flips on almost half of all tries, so this many miss it less than once in a million


class Unstable(RefinterpError):
    """Honest runs can differ here by more than their values, so no allowance carries past this node."""


@dataclass(frozen=True)
class Sampled:
    value: Typed
    samples: tuple[Typed, ...] = ()
    """Empty when the value is free of rounding."""
    lean: float = 0.0
    """The largest lean of any node that leads here."""
    reach: Tensor | None = None
    """For a discrete result, how far the error bound on its inputs can move it."""
    chaotic: bool = False
    """It has passed through a node with no closed form, which may feed its errors back."""
    reachable: Callable[[Tensor], Tensor] | None = None
    """Tells which values within `reach` those moves lead to."""

    def sample(self, index: int) -> Typed:
        return self.samples[index] if self.samples else self.value

    def errors(self, multiple: float = MULTIPLE) -> list[Bound]:
        """A bound for each of the value's tensors. Its noise follows the worst sample, which may be the only one that
        has crossed an edge or drifted."""
        if self.reach is not None:
            return [Bound(self.reach, self.reach, 0.0)]
        found = []
        for value, *samples in zip(*(leaves(x.data) for x in (self.value, *self.samples)), strict=True):
            squares, largest = np.zeros(value.shape), np.zeros(value.shape)
            for sample in samples:
                gap = distance(sample, value)
                squares += np.square(gap)
                np.maximum(largest, gap, out=largest)
            limit = np.asarray(np.sqrt(squares / SAMPLES) * multiple)
            widened = _widened_by_chaos(limit, value, self.chaotic)
            noise = 0.75 * largest if widened is limit else np.where(widened > limit, widened, 0.75 * largest)
            found.append(Bound(widened, noise, 0.0))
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


@dataclass(frozen=True)
class _Rounding:
    """What one node adds to each sample of one result."""

    bound: Bound
    noise: Tensor | None
    """None where the node adds no error."""
    drift: Tensor | None = None
    """With the sign of the result, so that it acts as a factor."""
    slots: Tensor | None = None
    grid: np.dtype | None = None
    """The type of a correctly rounded result."""

    @classmethod
    def of(cls, result: Typed, bound: Bound, dtype: np.dtype, *, exact_inputs: bool) -> Self:
        if not isinstance(result.data, np.ndarray) or not np.any(bound.limit):
            return cls(bound, None)
        if not is_float(result.dtype):
            return cls(bound, np.asarray(bound.limit, np.float64))
        value, noise = widen(result.data), np.broadcast_to(bound.own_error, result.data.shape)
        if is_half(dtype):  # the spacing of subnormals, which must not carry a value across zero
            noise = np.where(noise > 0, np.maximum(noise, np.minimum(precision(dtype).smallest, abs(value)) / 2), 0)
        drift = np.copysign(bound.shared_error, value) if np.any(bound.shared_error) else None
        is_exact = is_representable(value, dtype) if bound.correctly_rounded and exact_inputs else np.False_
        if is_exact.all():
            return cls(bound, None)
        if is_exact.any() or not np.isfinite(np.sum(bound.limit) + np.sum(value)):
            is_exact = is_exact | ~np.isfinite(value) | np.isnan(bound.limit)
            noise = np.where(is_exact, 0.0, np.where(np.isinf(bound.limit), np.inf, noise))
            drift = None if drift is None else np.where(is_exact | ~np.isfinite(drift), 0.0, drift)
        return cls(bound, noise, drift, slots_of(value), dtype if bound.correctly_rounded else None)


class Sampler:
    def __init__(self, evaluation: Evaluation) -> None:
        self._clean = kernels.active()
        self._noise = Noise(evaluation.seed)
        self._evaluation = replace(evaluation, perform=self._run_inner_node)
        self._index = 0

    def advance(
        self, call: Call, scope: Mapping[str, Sampled], step: Step, rule: Rule, bounds: Sequence[Bound]
    ) -> list[Sampled]:
        """Carry the samples through a node whose noiseless results are those of `step`."""
        results = list(map(Typed, step.outputs, step.output_types))
        moved = any(value.samples for value in scope.values())
        if rule.bound is None or moved:
            runs = [self._run_sample(call, scope, step, rule, index) for index in range(SAMPLES)]
        else:
            runs = [results] * SAMPLES
        tries = list(self._tries(call, scope, rule.edge)) if moved else []
        for run in (*runs, *tries):
            if any(outline(a.data) != outline(b.data) for a, b in zip(run, results, strict=True)):
                raise Unstable(f"rounding can change the shape that {call.node.name!r} gives")
        lean = max((value.lean for value in scope.values()), default=0.0)
        chaotic = rule.bound is None or any(value.chaotic for value in scope.values())
        found = []
        for position, (result, bound) in enumerate(zip(results, bounds, strict=True)):
            samples, reach, reachable = [run[position] for run in runs], None, None
            if tries and isinstance(result.data, np.ndarray):
                attempts = [run[position].data for run in tries]
                if rule.bound is None:  # only the samples hold its own rounding, so no reach may replace them
                    samples = cross_jumps(result, samples, attempts)
                else:
                    samples, reach = cross_edges(result, samples, attempts, rule.edge)
                    reachable = reachable_among([result.data, *attempts], rule.edge) if reach.any() else None
            rounding = _Rounding.of(result, bound, step.lowered or result.dtype, exact_inputs=not moved)
            samples = [self._perturb(x, result, rounding, call.node, index) for index, x in enumerate(samples)]
            if all(x is result or (not is_float(x.dtype) and identical(x.data, result.data)) for x in samples):
                samples = []
            reach = None if rule.edge is Edge.KINK else reach
            found.append(Sampled(result, tuple(samples), max(lean, bound.lean), reach, chaotic, reachable))
        return found

    def with_error(self, sampled: Sampled, bound: Bound) -> Sampled:
        """With a further error that is not shared between elements."""
        value = sampled.value
        rounding = _Rounding.of(value, bound, value.dtype, exact_inputs=False)
        if rounding.noise is None:
            return sampled
        samples = (self._perturb(sampled.sample(index), value, rounding, None, index) for index in range(SAMPLES))
        return replace(sampled, samples=tuple(samples), reach=None, reachable=None)

    def _run_sample(self, call: Call, scope: Mapping[str, Sampled], step: Step, rule: Rule, index: int) -> list[Typed]:
        self._index = index
        values = {name: value.sample(index) for name, value in scope.items()}
        inputs = [values.get(name) for name in call.node.inputs]
        if rule.bound is None:
            return self._run_noisily(call, inputs, values, step)
        return call.run(inputs, values, self._evaluation)

    def _run_noisily(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, step: Step) -> list[Typed]:
        arithmetic = Arithmetic(step.dtype) if call.graphs else step.summing()
        with kernels.using(NoisyKernels(self._clean, arithmetic, self._noise, self._index)):
            return call.run(inputs, scope, self._evaluation)

    def _run_inner_node(self, call: Call, inputs: Sequence[Typed | None], scope: Scope, _: Evaluation) -> list[Typed]:
        """Inside a subgraph each sample goes its own way, and error bounds are not known."""
        if call.operator.allowance.bound is None and call.operator.allowance.select is None:
            return self._run_noisily(call, inputs, scope, call.step(inputs, [], self._evaluation))
        with kernels.using(self._clean):
            if call.operator.allowance.edge is Edge.JUMP:
                inputs = [nudged(x, (-1) ** (self._index + position)) for position, x in enumerate(inputs)]
            results = call.run(inputs, scope, self._evaluation)
            step = call.step(inputs, results, self._evaluation)
            rule = call.operator.allowance.of(step)
            if rule.bound is None:
                return self._run_noisily(call, inputs, scope, step)
            roundings = [
                _Rounding.of(x, bound, step.lowered or x.dtype, exact_inputs=True)
                for x, bound in zip(results, bounds_of(rule, step), strict=True)
            ]
            return [self._perturb(x, x, r, call.node, self._index) for x, r in zip(results, roundings, strict=True)]

    def _tries(self, call: Call, scope: Mapping[str, Sampled], edge: Edge) -> Iterator[list[Typed]]:
        """The node's results with its inputs moved as far as their error bounds allow."""
        if edge is Edge.SMOOTH:
            return
        errors = {
            name: np.asarray(x.errors()[0].limit)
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

    def _perturb(self, sample: Typed, result: Typed, rounding: _Rounding, node: Node | None, index: int) -> Typed:
        """Add a node's own rounding to one sample."""
        data, bound, noise = sample.data, rounding.bound, rounding.noise
        if bound.neighbour is not None and index % 2 and not identical(bound.neighbour, result.data):
            data = np.where(bound.neighbour != result.data, bound.neighbour, data).astype(data.dtype)
        if noise is None:
            return sample if data is sample.data else Typed(data, sample.dtype)
        if not is_float(sample.dtype):
            return Typed(_stepped(data, noise * (-1) ** index), sample.dtype)
        data = widen(data)
        if index % 2 and np.isinf(np.max(bound.limit, initial=0)):
            data = np.where(np.isinf(bound.limit) & np.isnan(data), 0, data)  # noise can't move a NaN that is open
        if index == _REALLY_ROUNDED and rounding.grid is not None:
            nearest = widen(round_to(data, rounding.grid))
            data = np.where((noise > 0) & np.isfinite(nearest), nearest, data)
        else:
            data = self._clean.affine(self._noise.like(data, rounding.slots), noise, data)
        if rounding.drift is not None:
            data = self._clean.affine(rounding.drift, np.asarray(self._noise.shared((index, node)) / 4), data)
        return Typed(data, sample.dtype)


def _stepped(data: Tensor, step: Tensor) -> Tensor:
    """Integers or booleans moved by `step`, within their range."""
    if data.dtype == bool:
        return np.where(step != 0, step > 0, data)
    if not is_integer(data.dtype):
        raise Unstable("the spec leaves a result open")
    low, high = integer_range(data.dtype)
    moved = np.clip(data.astype(np.float64) + step, low, np.nextafter(high + 1, 0))
    return np.where(step != 0, moved.astype(data.dtype), data)
