"""For a target that is slow to load: runs many cases side by side in one model, and judges each on its own results."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import onnx

from refinterp.checking.settings import Settings
from refinterp.conform.limits import fed_operands, main_type
from refinterp.conform.trial import Trial, try_case
from refinterp.diagnosis.shrink import halves
from refinterp.judge.case import Case
from refinterp.model.extract import expose
from refinterp.model.graph import Model, subgraphs
from refinterp.model.lowering import Lowering
from refinterp.model.values import Data, Tensor, Trace, identical
from refinterp.results import FAULTS
from refinterp.targets.interface import Session, Target, TargetFailure

Answers: TypeAlias = dict[bool, list[Trace]]
"""What a case gave in each run of its batch, with the optimiser on and off."""

BATCH = 32
"""Cases in one model, unless the user says otherwise."""
_RUNS = 4
"""The first, and the repeats that a small model gets."""


def try_cases(cases: Sequence[Case], target: Target, settings: Settings) -> list[Trial]:
    """A case that fails in a batch is run again alone."""
    groups: dict[object, list[Case]] = {}
    for case in sorted(cases, key=_likeness):  # what is refused for one reason then falls into one half
        if _can_share(case):
            groups.setdefault(tuple(sorted(case.model.opsets.items())), []).append(case)
    batches = [batch for group in groups.values() for batch in _run_in_batches(group, target)]
    found = {case.model.name: _judged(case, batch, target, settings) for batch in batches for case in batch.cases}
    return [found.get(case.model.name) or try_case(case, target, settings) for case in cases]


class _Batch:
    """Raises `TargetFailure` if the target can't run the cases together as shipped."""

    def __init__(self, cases: Sequence[Case], target: Target) -> None:
        self.cases = cases
        self._runs = {True: self._run(target, [case.model.outputs for case in cases], optimize=True)}
        with suppress(TargetFailure):
            self._runs[False] = self._run(target, [_exposed(case.model) for case in cases], optimize=False)

    def answers_of(self, case: Case) -> Answers:
        prefix = _prefix(next(number for number, each in enumerate(self.cases) if each is case))
        return {
            optimize: [{n.removeprefix(prefix): x for n, x in run.items() if n.startswith(prefix)} for run in runs]
            for optimize, runs in self._runs.items()
        }

    def _run(self, target: Target, outputs: Sequence[Sequence[str]], *, optimize: bool) -> list[Trace]:
        joint = _side_by_side(self.cases, outputs)
        with target.load(joint.model, optimize=optimize) as session:
            runs = [session.run(joint.feeds) for _ in range(_RUNS if optimize else 1)]
            return [] if session.precomputed else runs


def _run_in_batches(cases: list[Case], target: Target) -> Iterator[_Batch]:
    if len(cases) > 1:
        try:
            batch = _Batch(cases, target)
        except TargetFailure:
            for half in halves(cases):
                yield from _run_in_batches(half, target)
        else:
            yield batch


def _judged(case: Case, batch: _Batch, target: Target, settings: Settings) -> Trial:
    together = try_case(case, _Replay(target, case, batch.answers_of(case)), settings)
    if not together.failures:
        return together
    alone = try_case(case, target, settings)
    faults = [failure for failure in together.failures if failure.problem.kind in FAULTS]
    if not faults or any(failure.problem.kind in FAULTS for failure in alone.failures):
        return alone
    others = ", ".join(other.model.name for other in batch.cases if other is not case)
    trigger = f"only in one model with other cases, and not alone: {others}"
    unrepeatable = [replace(each, problem=replace(each.problem, trigger=trigger, runner=None)) for each in faults]
    return replace(alone, failures=unrepeatable)


def _can_share(case: Case) -> bool:
    model = case.model
    has_bodies = any(any(subgraphs(node.proto)) for node in model.nodes)
    is_plain = not (has_bodies or model.proto.functions or model.proto.graph.sparse_initializer)
    return is_plain and model.producers.keys() >= set(model.outputs)


def _likeness(case: Case) -> tuple[str, list[str]]:
    return str(main_type(case)), sorted(fed_operands(case).values())


def _exposed(model: Model) -> list[str]:
    return list(dict.fromkeys([*model.outputs, *(name for name in model.producers if name in model.consumers)]))


def _prefix(number: int) -> str:
    return f"c{number}_"


def _side_by_side(cases: Sequence[Case], outputs: Sequence[Sequence[str]]) -> Case:
    """The cases have the same opsets."""
    proto = onnx.ModelProto(opset_import=cases[0].model.proto.opset_import)
    proto.graph.name, proto.ir_version = "batch", max(case.model.proto.ir_version for case in cases)
    weights, feeds = dict[str, Tensor](), dict[str, Data]()
    for number, (case, names) in enumerate(zip(cases, outputs, strict=True)):
        prefix, graph = _prefix(number), expose(case.model, names).proto.graph
        for info in (*graph.input, *graph.output):
            info.name = prefix + info.name
        for node in graph.node:
            node.name = node.name and prefix + node.name
            for ends in node.input, node.output:
                ends[:] = [name and prefix + name for name in ends]
        proto.graph.MergeFrom(onnx.GraphProto(node=graph.node, input=graph.input, output=graph.output))
        weights |= {prefix + name: weight for name, weight in case.model.weights.items()}
        feeds |= {prefix + name: data for name, data in case.feeds.items()}
    return Case(Model(proto, weights, "batch"), feeds)


class _Replay(Target):
    """Answers for one case with what it gave in its batch. Whatever the batch did not run goes to the target."""

    def __init__(self, target: Target, case: Case, answers: Answers) -> None:
        self._target, self._case, self._answers = target, case, answers
        self.name, self.version, self.settings, self.notes = target.name, target.version, target.settings, target.notes
        self.can = target.can

    def load(self, model: Model, *, optimize: bool) -> Session:
        runs, own = self._answers.get(optimize), self._case.model
        is_whole = model.proto.graph.node == own.proto.graph.node and model.inputs.keys() == own.inputs.keys()
        if not runs or not is_whole or set(model.outputs) != runs[0].keys():
            return self._target.load(model, optimize=optimize)
        return _Replayed(self._case.feeds, runs, lambda feeds: self._target.run_once(model, feeds, optimize=optimize))

    def can_expose(self, name: str) -> bool:
        return self._target.can_expose(name)

    def lowerings(self, *, optimize: bool) -> list[Lowering]:
        return self._target.lowerings(optimize=optimize)

    def close(self) -> None:
        """The target is its owner's to close."""


class _Replayed(Session):
    def __init__(self, feeds: Trace, runs: Sequence[Trace], otherwise: Callable[[Trace], Trace]) -> None:
        self._feeds, self._runs, self._otherwise = feeds, itertools.cycle(runs), otherwise

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        is_same = all(identical(data, self._feeds[name]) for name, data in feeds.items())
        return next(self._runs) if is_same else self._otherwise(feeds)

    def close(self) -> None:
        """It holds nothing of the target's."""
