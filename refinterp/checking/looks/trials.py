"""Tries a further input set quickly, examines it in full if anything looks amiss, and finds what triggers a fault."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from refinterp.checking.as_shipped import Shipped, run_as_shipped
from refinterp.checking.examination import Examination, examine_further
from refinterp.checking.nodes import Exposed, judge_nodes
from refinterp.checking.subject import Subject
from refinterp.diagnosis.problem import Problem
from refinterp.errors import BadInput, LimitExceeded
from refinterp.judge.compare import plain_errors
from refinterp.model.dtypes import is_float, precision
from refinterp.model.limits import ELEMENTS, ITERATIONS
from refinterp.model.values import (
    Data,
    Trace,
    Typed,
    leaves,
    narrow,
    outline,
    relative_error,
    same,
    tensors_in,
    typed,
    widen,
)
from refinterp.results import FAULTS
from refinterp.tensors.generation.variations import Change, Resize, Variations, simpler_than

_GROWTH = 64
"""A tensor of a further set may have this many elements for each byte of the first set's largest."""
_DRAWS = 4
_MODEST, _MODEST_RESIZED = 2, 6
"""Times the first set's bytes. A batch of 3 with longer sequences takes about 4."""
_MOST_BYTES, _MOST_TIMES = 1 << 32, 8
"""Shrinking holds all of a set's tensors at once, so a set beyond these bytes and times the first's is left out."""
_MOST_ITERATIONS = 10_000
_LARGER = 4
"""The outputs of one honest target lie about equally far from float64 on like inputs. This many times is a lead."""
_ROUNDING = 1e-6
_GROSS = 0.25
"""Outputs that are this far off are always a lead, since a chaotic model would hide anything."""


@dataclass(frozen=True)
class Trial:
    """A further input set, with the changes that made it."""

    changes: tuple[Change, ...]
    seed: int
    subject: Subject
    rejection: BadInput | None
    """Why the model itself can't run on it, or the limit that it is beyond."""

    @property
    def is_too_large(self) -> bool:
        return isinstance(self.rejection, LimitExceeded)


@dataclass(frozen=True)
class Look:
    shipped: Shipped
    exposed: Exposed | None
    problems: Sequence[Problem]
    """Those at nodes that had no fault so far."""

    @property
    def excess(self) -> float:
        """The largest error over its allowance among the nodes that passed."""
        judgements = self.exposed.judgements.values() if self.exposed else ()
        return max((judgement.worst.excess for judgement in judgements if judgement.status == "right"), default=0.0)


class Trials:
    """Makes the further input sets for one subject."""

    def __init__(self, subject: Subject) -> None:
        self.subject, feeds = subject, subject.feeds
        self.variations = Variations(subject.model, feeds.values, feeds.generated)

    def make_modest(self, changes: Sequence[Change], seed: int, name: str) -> Trial:
        """Values can decide sizes, as in speech synthesis. Of a few draws, take one that doesn't blow them up."""
        most = max(1 << 16, (_MODEST_RESIZED if changes else _MODEST) * _bytes_of(self.subject))
        drawn = list[Trial]()
        for draw in range(_DRAWS):
            drawn.append(trial := self.make(changes, seed + draw, name))
            if not trial.is_too_large and (trial.rejection or _bytes_of(trial.subject) <= most):
                break
        return min(drawn, key=lambda trial: (trial.rejection is not None, _bytes_of(trial.subject)))

    def make(self, changes: Sequence[Change], seed: int, name: str) -> Trial:
        first = self.subject
        given = [*tensors_in(list(first.feeds.values.values())), *first.model.stored.values()]
        largest = max([1 << 16, *first.survey.sizes.values(), *(x.size // _GROWTH + 1 for x in given)])
        with ELEMENTS.at_most(_GROWTH * largest), ITERATIONS.at_most(_MOST_ITERATIONS):
            try:
                subject = first.fed(self.variations.apply(changes, seed), name)
            except BadInput as error:
                return Trial(tuple(changes), seed, first, error)
            rejection = subject.survey.invalid
        if not rejection and _bytes_of(subject) > max(_MOST_BYTES, _MOST_TIMES * _bytes_of(first)):
            rejection = LimitExceeded(f"its tensors take {_bytes_of(subject):,} bytes")
        return Trial(tuple(changes), seed, subject, rejection)

    def with_triggers(
        self, trial: Trial, problems: Sequence[Problem], find: Callable[[Trial], Sequence[Problem]]
    ) -> list[Problem]:
        """Each problem as it shows with the fewest of the trial's changes, which then are its trigger."""
        found = []

        @cache
        def shown_with(*changes: Change) -> dict[tuple[str, tuple[str, ...]], Problem]:
            return {(p.kind, p.names): p for p in find(self.make(changes, trial.seed, trial.subject.name))}

        for problem in problems:
            key = problem.kind, problem.names
            simpler = simpler_than(trial.changes) if trial.changes else iter(())
            changes = next((part for part in simpler if key in shown_with(*part)), trial.changes)
            others = self.variations.alternatives(changes[-1]) if changes else []
            also = next((other for other in others if key in shown_with(*changes[:-1], other)), None)
            found.append(_triggered(problem if changes == trial.changes else shown_with(*changes)[key], changes, also))
        return found


def _bytes_of(subject: Subject) -> int:
    return sum(subject.survey.sizes.values())


def _triggered(problem: Problem, changes: Sequence[Change], also: Change | None) -> Problem:
    """`also` can take the place of the last change.

    Values can empty a tensor on the way, as by a selection that keeps nothing. That then says more than they do.
    """
    causes = " and ".join(change.text for change in changes) or "for some values"
    empty = [name for node in problem.nodes[:1] for name in node.reads[:1] if _is_empty(problem.trace.get(name))]
    text = f"{causes}, and also {also.text}" if also else f"only {causes}"
    if empty and not any(isinstance(change, Resize) and change.size == 0 for change in changes):
        text = f"only for an empty input ({empty[0]} is empty {causes})"
    return replace(problem, trigger=", ".join(filter(None, [text, problem.trigger])))


def _is_empty(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.size == 0


def look_at(trial: Trial, first: Examination, blamed: Collection[str], *, each_node: bool = True) -> Look:
    """Run the trial on a newly loaded model. `blamed` names the nodes whose fault is known."""
    subject, runner = trial.subject, first.runner
    shipped = run_as_shipped(runner, subject, 0)
    exposed = judge_nodes(runner, subject, shipped) if each_node else None
    known = {node for problem in first.problems for node in problem.nodes}
    has_news = exposed is not None and any(
        problem.kind != "unchecked" and node not in known and node.name not in blamed
        for node, problem in exposed.problems.items()
    )
    if not has_news and not _is_lead(subject, shipped, exposed, first):
        return Look(shipped, exposed, [])
    exposed = exposed or judge_nodes(runner, subject, shipped)
    return Look(shipped, exposed, news_in(examine_further(subject, shipped, exposed), blamed))


def problems_by(look: Callable[[Trial], Look], trial: Trial) -> Sequence[Problem]:
    """Inputs that the model rejects show nothing about a target."""
    return () if trial.rejection else look(trial).problems


def news_in(found: Examination, blamed: Collection[str]) -> list[Problem]:
    """That a node can't be judged on some further inputs takes nothing from its judgement on the first."""
    problems = (problem for problem in found.problems if problem.kind != "unchecked")
    return [problem for problem in problems if not any(name in blamed for name in problem.names)]


def names_at_fault(problems: Sequence[Problem]) -> set[str]:
    return {name for problem in problems if problem.kind in FAULTS for name in problem.names}


def _is_lead(subject: Subject, shipped: Shipped, exposed: Exposed | None, first: Examination) -> bool:
    """Whether the outputs as shipped lie so much further from float64 than the first set's that they need judging."""
    outputs = subject.model.outputs
    if not shipped.traces:
        return True
    if exposed is not None and exposed.is_whole and same(outputs, shipped.traces[0], exposed.values):
        return False
    gaps, usual = _gaps_to_oracle(subject, shipped.traces[0]), _gaps_to_oracle(first.subject, first.outputs)
    gross = math.inf if first.has_fault else _GROSS
    return any(gap > min(_LARGER * before + _ROUNDING, gross) for gap, before in zip(gaps, usual, strict=True))


def _gaps_to_oracle(subject: Subject, trace: Trace) -> list[float]:
    computed = [name for name in subject.model.outputs if name in subject.model.producers]
    return [gap for name in computed for gap in _gaps(trace.get(name), subject.survey.outputs.get(name))]


def _gaps(got: Data, value: Typed | None) -> tuple[float, float]:
    """The RMS and the largest error, each relative to the values. For other than floats, the share that differs."""
    right = None if value is None else narrow(value)
    if (errors := plain_errors("", got, typed(right))) and errors.relative_error:
        return errors.relative_error, errors.error * precision(got.dtype).unit
    if right is None or outline(got) != outline(right):
        return math.inf, math.inf
    rms = largest = 0.0
    for a, b in zip(leaves(got), leaves(right), strict=True):
        if a.dtype != b.dtype or (is_float(b.dtype) and not np.array_equal(np.isfinite(a), np.isfinite(b))):
            return math.inf, math.inf
        if not is_float(b.dtype):
            rms = largest = max(rms, np.count_nonzero(a != b) / max(b.size, 1))
            continue
        a, b = (np.nan_to_num(widen(x), posinf=0, neginf=0) for x in (a, b))
        rms = max(rms, relative_error(a, b))
        largest = max(largest, float(np.abs(a - b).max(initial=0) / (np.abs(b).max(initial=0) or 1)))
    return rms, largest
