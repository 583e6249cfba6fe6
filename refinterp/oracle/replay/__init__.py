"""Runs a graph faster from the third time that it gets inputs of the same shapes, with the same bits.

The second run is recorded. Operators get symbols in place of arrays, and whatever they ask of the kernels goes on a
tape. An operator that needs more of a tensor than its shape goes on the tape whole. Later runs play the tape, after
`fusion` has joined its steps. What depends only on shapes and small constants is then not computed at all.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from refinterp.model.analysis import last_uses
from refinterp.model.graph import Node
from refinterp.model.limits import ELEMENTS
from refinterp.model.values import Data, Typed
from refinterp.model.work import WORK
from refinterp.oracle import kernels
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.kernels.cpu import CpuKernels
from refinterp.oracle.kernels.cpu.memory import reusing_blocks
from refinterp.oracle.plan import Linker, Plan, walk
from refinterp.oracle.replay.fusion import fused
from refinterp.oracle.replay.recorder import Recorder
from refinterp.oracle.replay.tape import Step, Symbol, Tape, Unrecordable, value_of

_MOST_TAPES = 8
_LARGE = 1 << 16
"""A constant with more elements is given as a symbol, so that the tape makes a widened copy and does not keep it."""


class _Diverged(Exception):
    """A node's result has another shape or type than when it was recorded."""


def _layout(value: Typed) -> tuple[object, ...]:
    data, declared = value
    return (data.shape, data.dtype, declared) if isinstance(data, np.ndarray) else (declared,)


class Playback:
    def __init__(self, tape: Tape, inputs: Sequence[Symbol], outputs: Sequence[Typed]) -> None:
        self._inputs = [x.name for x in inputs]
        self._outputs = [(tape.name_of(data), dtype) for data, dtype in outputs]
        kept = [name for name, _ in self._outputs]
        self.steps = list(fused(tape.steps, tape.shapes, kept))
        self._last_uses = last_uses(self.steps, kept)
        needed = {*kept, *(name for step in self.steps for name in step.reads)}
        self._constants = {name: x for name, x in tape.constants.items() if name in needed}

    def run(self, inputs: Sequence[Any]) -> list[Typed]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))

        def evaluate(step: Step) -> tuple[Data, ...]:
            results = step.function(*[values[name] for name in step.reads])
            return results if type(results) is tuple else (results,)

        with reusing_blocks():
            for _ in walk(self._last_uses, values, evaluate):
                pass
        return [Typed(values[name], dtype) for name, dtype in self._outputs]


@dataclass
class _History:
    """Of the runs on inputs of one layout."""

    has_run: bool = False
    is_recorded: bool = False
    playback: Playback | None = None


class Replaying(Plan):
    """For the processor and float64 throughout. Every evaluation must have the same settings, and no hooks."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[str], linker: Linker, weights: Scope) -> None:
        super().__init__(nodes, outputs, linker, weights)
        self._weights = weights
        self._history = lru_cache(maxsize=_MOST_TAPES)(lambda *_: _History())

    def run(self, scope: Scope, evaluation: Evaluation) -> list[Typed]:
        given = {name: value for name, value in scope.items() if value is not self._weights.get(name)}
        layouts = [(name, _layout(value)) for name, value in given.items()]
        history = self._history(ELEMENTS.value(), WORK.value(), *layouts)  # a tape has passed these limits, no others
        if history.has_run and not history.is_recorded:
            history.playback, results = _Recording(self, evaluation).run(scope, list(given))
            history.is_recorded = True
            return results
        if playback := history.playback:
            try:
                return playback.run([evaluation, *(value.data for value in given.values())])
            except (_Diverged, MemoryError):  # node by node, a lack of memory is put down to a node
                history.playback, evaluation = None, evaluation.afresh()
        history.has_run = True
        return super().run(scope, evaluation)


class _Recording:
    def __init__(self, plan: Plan, evaluation: Evaluation) -> None:
        self._plan, self._evaluation, self._tape = plan, evaluation, Tape()
        self._recorder, self._settings = Recorder(self._tape, CpuKernels()), self._tape.symbol(evaluation)

    def run(self, scope: Scope, given: Sequence[str]) -> tuple[Playback, list[Typed]]:
        symbols = [self._tape.symbol(scope[name].data) for name in given]
        scope.update({name: Typed(x, scope[name].dtype) for name, x in zip(given, symbols, strict=True)})
        outputs = self._plan.run_by(scope, partial(self._evaluate, scope))
        playback = Playback(self._tape, [self._settings, *symbols], outputs)
        return playback, [Typed(value_of(data), dtype) for data, dtype in outputs]

    def _evaluate(self, scope: Scope, node: Node) -> list[Typed]:
        tape, evaluation, inputs = self._tape, self._evaluation, {name: scope[name] for name in node.reads}
        call, steps, before = self._plan.linker.bind(node), len(tape.steps), (tape.refusals, evaluation.draws)
        is_pure = call.schema is not None and not call.graphs
        if is_pure and all(isinstance(value_of(x.data), np.ndarray) for x in inputs.values()):
            with suppress(Exception), kernels.using(self._recorder):  # a real error comes again below
                results = self._plan.evaluate({n: self._hidden(x) for n, x in inputs.items()}, evaluation, node)
                if before == (tape.refusals, evaluation.draws):
                    return [Typed(tape.kept(data), dtype) for data, dtype in results]
            del tape.steps[steps:]
            evaluation.draws = before[1]
        results = self._plan.evaluate({n: Typed(value_of(x), t) for n, (x, t) in inputs.items()}, evaluation, node)
        if is_pure and evaluation.draws == before[1] and not any(type(x.data) is Symbol for x in inputs.values()):
            with suppress(Unrecordable):  # such as a few rows of a large table
                return [Typed(tape.kept(data), dtype) for data, dtype in results]
        whole = partial(_run_whole, self._plan, node, [x.dtype for x in inputs.values()], list(map(_layout, results)))
        symbols = tape.add(
            whole, [self._settings, *(x.data for x in inputs.values())], [x.data for x in results], "node"
        )
        return [Typed(symbol, x.dtype) for symbol, x in zip(symbols, results, strict=True)]

    def _hidden(self, x: Typed) -> Typed:
        if type(x.data) is Symbol or x.data.size <= _LARGE:
            return x
        return Typed(Symbol(self._tape, self._tape.name_of(x.data), x.data), x.dtype)


def _run_whole(
    plan: Plan, node: Node, types: Sequence[np.dtype], layouts: list[object], evaluation: Evaluation, *inputs: Data
) -> tuple[Data, ...]:
    results = plan.evaluate(dict(zip(node.reads, map(Typed, inputs, types), strict=True)), evaluation, node)
    if list(map(_layout, results)) != layouts:
        raise _Diverged
    return tuple(x.data for x in results)
