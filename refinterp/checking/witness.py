"""Tells a fault of the exporter from a fault of the target, for a native model.

The oracle computes what the exporter wrote, but the model means what its own framework computes. So that framework is
asked about each segment on which a target and the oracle disagree: in the declared types, in float64, and on its other
backends. Any answer that agrees with the oracle clears the exporter, since a kernel can be faulty in one type or on one
backend, and a layer can mean something else in float64.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from refinterp import progress
from refinterp.checking.choices import against_choice, rough_limit
from refinterp.checking.settings import Settings
from refinterp.diagnosis.problem import Problem, conversion_of
from refinterp.errors import BadInput, InvalidNode
from refinterp.judge.case import cut_out
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import outcome_of
from refinterp.judge.verdicts import judge
from refinterp.model.dtypes import is_float
from refinterp.model.extract import ancestors, boundary
from refinterp.model.values import Data, Trace, Typed, leaves, outline, typed, widen
from refinterp.oracle.allowances.expected import Expectation
from refinterp.oracle.context import Evaluation
from refinterp.targets import validate_target
from refinterp.targets.catalog import frameworks
from refinterp.targets.interface import CannotCut, Closable, Target, TargetFailure, TargetUnavailable
from refinterp.targets.interpreters import interpreter_for
from refinterp.targets.native import NativeModel, NativeTarget
from refinterp.targets.runner import Runner

_NO_ANSWER = (TargetFailure, TargetUnavailable, BadInput)


@dataclass(frozen=True)
class _Testimony:
    """What the own framework made of a segment, and how that compares with the oracle."""

    witness: str
    trace: Trace
    judgement: Judgement
    is_open: bool
    """It differs only in elements that the spec leaves open."""

    @property
    def clears_exporter(self) -> bool:
        return self.judgement.status != "wrong" and self.judgement.error is None


class Witness(Closable):
    """A native model's own framework, in the exporter's environment. Its workers start when they are first needed."""

    def __init__(self, model: NativeModel, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self.name, self.exporter = model.family.default_target, model.exporter
        self._python = None if model.family.recipe else interpreter_for(self.name, settings.python)
        """As for the exporter."""
        self._targets: dict[tuple[str, bool], Target] = {}
        self.undecided: set[Problem] = set()
        """The problems that it gave back without having been able to answer."""

    def is_named_by(self, spec: str) -> bool:
        """Whether the target that `spec` opens would be the witness over again."""
        python = interpreter_for(spec, self._settings.python)
        return spec == self.name and python == self._python and not self._settings.options

    def is_own(self, target: Target) -> bool:
        return target is self._targets.get((self.name, False))

    def target(self, backend: str = "", *, in_float64: bool = False) -> Target:
        """It stays open until the witness is closed. Raises `TargetUnavailable`."""
        key, settings = (backend or self.name, in_float64), self._settings
        if key not in self._targets:
            self._targets[key] = NativeTarget(
                self._model,
                validate_target(key[0]),
                self._python,
                settings.timeout,
                settings.allow_code,
                in_float64="only" if in_float64 else False,
            )
        return self._targets[key]

    def close(self) -> None:
        while self._targets:
            self._targets.popitem()[1].close()

    def attributed(self, problems: Iterable[Problem]) -> list[Problem]:
        """The problems, with each disagreement put down to the target, to the conversion, or to both."""
        return [each for problem in problems for each in self._attributed(problem)]

    def with_choices(self, problems: Sequence[Problem], choices: Iterable[Problem]) -> list[Problem]:
        """Adds those of `choices` in which the original is not the oracle's choice either. The others are no fault."""
        heard = [self.attributed([choice]) for choice in choices]
        faults = [problem for each in heard if each[0].kind == "conversion" for problem in each]
        ends = {fault.nodes[-1] for fault in faults}
        return [p for p in problems if p.kind != "unchecked" or p.nodes[-1] not in ends] + faults

    def _attributed(self, problem: Problem) -> Iterator[Problem]:
        judgement = problem.judgement
        if judgement is None or not (problem.kind == "wrong" or isinstance(judgement.error, InvalidNode)):
            yield problem
            return
        progress.working(f"asking {self.name} whose fault it is")
        testimony, caveat = self._hear(problem, judgement)
        problem = replace(problem, caveat=caveat)
        if testimony is None:
            self.undecided.add(problem)
        if testimony is None or testimony.clears_exporter:
            yield problem
            return
        found = conversion_of(problem.oracle, testimony.trace, testimony.judgement)
        yield replace(
            problem,
            kind="conversion",
            trace=found.trace,
            judgement=found.judgement,
            message=found.message,
            # A script that runs the original would admit anything in an open element, so then it runs the export.
            runner=None if testimony.is_open else Runner(problem.oracle, self.target()),
            caveat="; ".join(filter(None, [found.message * testimony.is_open, caveat])),
        )
        if not (against := _held_against(testimony, problem, judgement)).passed:
            caveat = f"the conversion is wrong here too, so the expected values are those of {testimony.witness}"
            # It gets no reproducer, which would expect the oracle's results.
            yield replace(problem, kind="wrong", judgement=against, message=against.reason, runner=None, caveat=caveat)

    def _hear(self, problem: Problem, judgement: Judgement) -> tuple[_Testimony | None, str]:
        """The testimony that counts, if there is any, and what it leaves in doubt."""
        try:
            testimony, caveat = _testimony(self.target(), self.name, problem, judgement), ""
        except _NO_ANSWER as failure:
            doubt = f"the exporter ({self.exporter}) may be at fault instead"
            return None, f"there is no witness, so {doubt}. {self.name} can't run this: {failure}"
        if not testimony.clears_exporter and _has_floats(problem):
            try:
                testimony = _testimony(self.target(in_float64=True), f"{self.name} in float64", problem, judgement)
            except _NO_ANSWER:
                caveat = f"{self.name} can't run this in float64, so a fault in its own kernel would look the same"
        for backend in () if testimony.clears_exporter else self._other_backends():
            with suppress(*_NO_ANSWER):
                if (other := _testimony(self.target(backend), backend, problem, judgement)).clears_exporter:
                    return other, f"the framework's backends disagree here, and {backend} agrees with the export"
        return testimony, caveat

    def _other_backends(self) -> list[str]:
        """Those that came with the exporter's environment, and so are of the same release of the framework."""
        model = self._model
        return [
            name
            for name, framework in frameworks().items()
            if name != self.name and model.format in framework.formats and model.family.recipe in framework.environments
        ]


def _has_floats(problem: Problem) -> bool:
    """Whether the segment reads or gives a float that is narrower than float64."""
    names = [*boundary(problem.nodes), *problem.nodes[-1].writes]
    types = (typed(problem.trace.get(name, problem.oracle.model.weights.get(name))).dtype for name in names)
    return any(is_float(dtype) and dtype.itemsize < 8 for dtype in types)


def _testimony(witness: Target, label: str, problem: Problem, judgement: Judgement) -> _Testimony:
    """Run the problem's segment on the inputs that the target had."""
    runner, names = Runner(problem.oracle, witness), judgement.tensors
    if not runner.can_feed(problem.nodes, problem.trace):
        raise CannotCut("it starts inside a layer")
    case = cut_out(runner.model, runner.completed(problem.nodes), problem.trace, names)
    trace: Trace | None
    try:
        trace = {**case.feeds, **witness.run_once(case.model, case.feeds, optimize=False)}
    except CannotCut:
        if (trace := _from_the_start(runner, problem, names)) is None:
            raise
    [heard] = judge(problem.oracle, trace, names)
    closed = against_choice(problem.oracle, trace, heard)
    return _Testimony(label, trace, closed, is_open=closed is not heard)


def _from_the_start(runner: Runner, problem: Problem, names: list[str]) -> Trace | None:
    """For a segment that can't run alone, as when Keras passes it a mask. None unless it then gets the same inputs."""
    if problem.feeds is None:
        return None
    inputs = [name for name in boundary(problem.nodes) if name in runner.model.producers]
    case = cut_out(runner.model, ancestors(runner.model, names, ()), problem.feeds, [*inputs, *names])
    trace = {**case.feeds, **runner.target.run_once(case.model, case.feeds, optimize=False)}
    is_same = all(compare(name, problem.trace[name], _around(trace[name])).passed for name in inputs)
    return trace if is_same else None


def _held_against(testimony: _Testimony, problem: Problem, judgement: Judgement) -> Judgement:
    """The target against the own framework, where the oracle can't say what is right."""
    if judgement.rule.random:
        return Judgement(judgement.node, "right")
    known = outcome_of(problem.oracle, problem.trace, judgement.tensors, Evaluation()).expected
    comparisons = [
        compare(name, problem.trace[name], _around(testimony.trace[name], known.get(name)))
        for name in judgement.tensors
    ]
    if all(comparison.passed for comparison in comparisons):
        return Judgement(judgement.node, "right", tuple(comparisons))
    reason = next((c.malformed for c in comparisons if c.malformed), f"it differs from {testimony.witness} too")
    return Judgement(judgement.node, "wrong", tuple(comparisons), reason)


def _around(data: Data, exported: Expectation | None = None) -> Expectation:
    """Allows the error of a result that is still good, or else that of the exported nodes if it is larger.

    The oracle's allowance is for another function, so it can only be a hint at how sensitive this one is. A smaller
    fault of the target is missed only in a segment that fails already, and shows once its conversion is mended.
    """
    value = Typed(widen(data), typed(data).dtype)
    if not isinstance(value.data, np.ndarray) or not is_float(value.dtype):
        return Expectation(value, [0.0] * len(leaves(data)))
    limit = rough_limit(value)
    if exported is not None and outline(exported.value.data) == outline(data):
        limit = np.fmax(limit, np.nan_to_num(exported.limits[0], posinf=0))
    return Expectation(value, [limit])
