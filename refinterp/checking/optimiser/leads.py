"""Picks out, among the segments of optimised runs, one that is worth following up."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from refinterp.judge.compare import plain_errors
from refinterp.judge.judgement import Comparison, Judgement
from refinterp.judge.segments import glance
from refinterp.judge.verdicts import faults_among, settle
from refinterp.model.values import Data, Trace, elements_at, sampled_positions, typed, widen
from refinterp.oracle.expectation import Oracle
from refinterp.targets.agenda import Agenda

_SUSPICIOUS = 8
"""With no bug, the optimised run's error is 0.8 to 1.4 times the unoptimised run's. This many times is a lead."""
_LARGER = 1.5
"""In a short window, this many times is worth running the twin."""
_OUTSTANDING = 4
"""In a short window, this many times the RMS error is a lead even if the twin admits it."""
_PLAIN_ERROR = 32
"""In units of u. Float32 sums err by this much at their worst element."""
_PLAIN_RMS = 1e-6
_FAR, _FEW_FAR = 1e-3, 0.005
"""A plain error is this part of an element only where a sum has cancelled. That is far less than this share of them."""


@dataclass(frozen=True)
class Screening:
    """An optimised run. Its segments get the cheap test when that is first asked for."""

    oracle: Oracle
    trace: Trace
    names: Collection[str]
    """The tensors that are yet to be judged."""
    agenda: Agenda
    unoptimised: Trace
    """Tensors that are known to be right, if the short cut of `notable` may be taken."""

    @cached_property
    def everything(self) -> list[Judgement]:
        return self.agenda.alongside(glance(self.oracle, self.trace, self.names))

    @cached_property
    def notable(self) -> list[Judgement]:
        """Those that err more than a plain sum does.

        A fault parts a result from the unoptimised one by its own size, and the rounding of earlier segments only adds
        to that. So a segment is not evaluated if the two lie nearer than a notable error, in the small elements too.
        """
        apart = [name for name in self.names if not _are_near(name, self.trace[name], self.unoptimised.get(name))]
        return self.agenda.alongside(glance(self.oracle, self.trace, apart, _errs_notably))


@dataclass(frozen=True)
class Lead:
    """A segment of an optimised run."""

    judgement: Judgement
    trace: Trace
    plain: Comparison | None = None
    """If it only stands out from the unoptimised run, that run's comparison."""


Screened: TypeAlias = list[Screening]
Finder: TypeAlias = Callable[[Screened], Iterator[Lead]]


@dataclass(frozen=True)
class Leads:
    oracle: Oracle
    unoptimised: Trace
    """The exposed run's tensors, whose segments were all judged."""
    _plain: dict[frozenset[str], dict[str, Comparison]] = field(default_factory=dict)
    """The comparisons of the unoptimised run so far, by the tensors at which it was cut."""

    def wrong(self, screened: Screened) -> Iterator[Lead]:
        return (Lead(j, run.trace) for run in screened for j in faults_among(self.oracle, run.trace, run.everything))

    def wrong_in_a_window(self, screened: Screened) -> Iterator[Lead]:
        """Like `wrong`, but only segments that err more than they do unoptimised are worth a twin."""

        def errs_more(own: Comparison, plain: Comparison) -> bool:
            pairs = (own.excess, plain.excess), (own.error, plain.error), (own.relative_error, plain.relative_error)
            return any(new > _LARGER * old or math.isinf(new) for new, old in pairs)

        for run in screened:
            found = self._beside_unoptimised(run, _is_notable)
            doubted = list({j.node: j for j, own, plain in found if errs_more(own, plain)}.values())
            yield from (Lead(judgement, run.trace) for judgement in faults_among(self.oracle, run.trace, doubted))

    def outstanding_in_a_window(self, screened: Screened) -> Iterator[Lead]:
        """A Tanh or a skip connection can dilute a half-float fault until it fits its window's twin."""
        for run in screened:
            for judgement, own, plain in self._beside_unoptimised(run, _is_notable):
                if is_outstanding(own, plain):
                    yield Lead(judgement, run.trace, plain)

    def suspicious(self, screened: Screened) -> Iterator[Lead]:
        """A segment whose error is far beyond its unoptimised one, though its allowance may be too wide to tell."""
        for run in screened:
            for judgement, own, plain in self._beside_unoptimised(run, lambda own: own.error > _PLAIN_ERROR):
                if is_suspicious(own, plain) and not self._is_near_tie(judgement, run.trace):
                    yield Lead(judgement, run.trace, plain)

    def _beside_unoptimised(
        self, run: Screening, is_wanted: Callable[[Comparison], bool]
    ) -> Iterator[tuple[Judgement, Comparison, Comparison]]:
        """Each wanted comparison, with that of the same segment in the unoptimised run."""
        wanted = {c.tensor: (j, c) for j in run.notable for c in j.comparisons if is_wanted(c)}
        plain = {name: self.unoptimised[name] for name in run.trace if name in self.unoptimised}
        known = self._plain.setdefault(frozenset(plain), {})
        for judgement in run.agenda.alongside(glance(self.oracle, plain, wanted.keys() - known.keys())):
            known |= {comparison.tensor: comparison for comparison in judgement.comparisons}
        return ((*pair, known[name]) for name, pair in wanted.items() if name in known)

    def _is_near_tie(self, judgement: Judgement, trace: Trace) -> bool:
        """An integer that differs has an infinite error, even where rounding could have moved it."""
        return math.isinf(judgement.worst.error) and settle(self.oracle, trace, [judgement])[0].passed


def is_outstanding(own: Comparison, plain: Comparison) -> bool:
    return max(_OUTSTANDING * plain.relative_error, _PLAIN_RMS) < own.relative_error < math.inf


def is_suspicious(own: Comparison, plain: Comparison) -> bool:
    return own.error > max(_SUSPICIOUS * plain.error, _PLAIN_ERROR)


def _are_near(name: str, got: Data, other: Data) -> bool:
    """Whether two float tensors differ by no more than float32 sums do.

    Plain errors are measured against the large elements, and would miss a fault in the tail of a softmax.
    """
    if (errors := plain_errors(name, got, typed(other))) is None or _errs_notably(errors):
        return False
    at = sampled_positions(other)
    own, theirs = (widen(elements_at(x, at)) for x in (got, other))
    return bool(np.count_nonzero(np.abs(own - theirs) > _FAR * np.abs(theirs)) <= _FEW_FAR * len(at))


def _errs_notably(own: Comparison) -> bool:
    return own.error > _PLAIN_ERROR or own.relative_error > _PLAIN_RMS


def _is_notable(own: Comparison) -> bool:
    return not own.passed and _errs_notably(own)
