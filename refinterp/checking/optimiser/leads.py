"""Picks out, among the segments of optimised runs, one that is worth following up."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from refinterp.judge.judgement import Comparison, Judgement
from refinterp.judge.segments import screen
from refinterp.judge.verdicts import faults_among, settle
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle

Screened: TypeAlias = list[tuple[Trace, list[Judgement]]]
"""Runs, each with the cheap test of its segments."""

_SUSPICIOUS = 8
"""With no bug, the optimised run's error is 0.8 to 1.4 times the unoptimised run's. This many times is a lead."""
_LARGER = 1.5
"""In a short window, this many times is worth running the twin."""
_OUTSTANDING = 4
"""In a short window, this many times the RMS error is a lead even if the twin admits it."""
_PLAIN_ERROR = 32
"""In units of u. Float32 sums err by this much at their worst element."""
_PLAIN_RMS = 1e-6


@dataclass(frozen=True)
class Lead:
    """A segment of an optimised run."""

    judgement: Judgement
    trace: Trace


Finder: TypeAlias = Callable[[Screened], Lead | None]


@dataclass(frozen=True)
class Leads:
    oracle: Oracle
    unoptimised: Trace
    """The exposed run's tensors, whose segments were all judged."""
    _plain: dict[frozenset[str], dict[str, Comparison]] = field(default_factory=dict)
    """The comparisons of the unoptimised run so far, by the tensors at which it was cut."""

    def wrong(self, screened: Screened) -> Lead | None:
        return next(self.all_wrong(screened), None)

    def all_wrong(self, screened: Screened) -> Iterator[Lead]:
        return (Lead(j, trace) for trace, judged in screened for j in faults_among(self.oracle, trace, judged))

    def wrong_in_a_window(self, screened: Screened) -> Lead | None:
        """Like `wrong`, but only segments that err more than they do unoptimised are worth a twin."""

        def errs_more(own: Comparison, plain: Comparison) -> bool:
            pairs = (own.excess, plain.excess), (own.error, plain.error), (own.relative_error, plain.relative_error)
            return any(new > _LARGER * old or math.isinf(new) for new, old in pairs)

        doubted = []
        for trace, judgements in screened:
            found = self._beside_unoptimised(trace, judgements, _is_notable)
            doubted.append((trace, list({j.node: j for j, own, plain in found if errs_more(own, plain)}.values())))
        return self.wrong(doubted)

    def outstanding_in_a_window(self, screened: Screened) -> Lead | None:
        """A Tanh or a skip connection can dilute a half-float fault until it fits its window's twin."""
        for trace, judgements in screened:
            for judgement, own, plain in self._beside_unoptimised(trace, judgements, _is_notable):
                if max(_OUTSTANDING * plain.relative_error, _PLAIN_RMS) < own.relative_error < math.inf:
                    return Lead(judgement, trace)
        return None

    def suspicious(self, screened: Screened) -> Lead | None:
        """A segment whose error is far beyond its unoptimised one, though its allowance may be too wide to tell."""
        for trace, judgements in screened:
            for judgement, own, plain in self._beside_unoptimised(trace, judgements, lambda c: c.error > _PLAIN_ERROR):
                if own.error > _SUSPICIOUS * plain.error and not self._is_near_tie(judgement, trace):
                    return Lead(judgement, trace)
        return None

    def _beside_unoptimised(
        self, trace: Trace, judgements: list[Judgement], is_wanted: Callable[[Comparison], bool]
    ) -> Iterator[tuple[Judgement, Comparison, Comparison]]:
        """Each wanted comparison, with that of the same segment in the unoptimised run."""
        wanted = {c.tensor: (j, c) for j in judgements for c in j.comparisons if is_wanted(c)}
        plain = {name: self.unoptimised[name] for name in trace if name in self.unoptimised}
        known = self._plain.setdefault(frozenset(plain), {})
        for judgement in screen(self.oracle, plain, wanted.keys() - known.keys()):
            known |= {comparison.tensor: comparison for comparison in judgement.comparisons}
        return ((*pair, known[name]) for name, pair in wanted.items() if name in known)

    def _is_near_tie(self, judgement: Judgement, trace: Trace) -> bool:
        """An integer that differs has an infinite error, even where rounding could have moved it."""
        return math.isinf(judgement.worst.error) and settle(self.oracle, trace, [judgement])[0].passed


def _is_notable(own: Comparison) -> bool:
    return not own.passed and (own.error > _PLAIN_ERROR or own.relative_error > _PLAIN_RMS)
