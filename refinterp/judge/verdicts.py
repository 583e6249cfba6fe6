"""The judge, from top to bottom.

A segment that passes both tests is right. One that doesn't gets three appeals, in this order: another reading of the
spec, a waiver, and a less precise technique. If none holds, it is wrong.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from refinterp.judge import waivers
from refinterp.judge.imprecision import as_imprecise
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import completed, decide, screen, triage
from refinterp.judge.waivers import Premise
from refinterp.model.values import Trace
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle

_MOST_OPEN_POINTS = 3


def judge(oracle: Oracle, trace: Trace, outputs: Collection[str]) -> list[Judgement]:
    """Judge the segment of each of `outputs`. The trace holds them and the feeds."""
    return settle(oracle, trace, list(triage(oracle, trace, outputs)))


def settle(oracle: Oracle, trace: Trace, screened: Sequence[Judgement]) -> list[Judgement]:
    """Run the twin of what the cheap test left undecided, and hear the appeals of what is wrong."""
    settled = completed(oracle, trace, screened)
    return [_appeal(oracle, trace, judgement) if judgement.status == "wrong" else judgement for judgement in settled]


def faults_among(oracle: Oracle, trace: Trace, screened: Sequence[Judgement]) -> list[Judgement]:
    """For searches, which need no sharpness. What passes on its last node's allowance alone needs no twin."""
    doubted = [j for j in screened if j.status == "wrong" or not j.worst.passed]
    return [judgement for judgement in settle(oracle, trace, doubted) if judgement.status == "wrong"]


def _appeal(oracle: Oracle, trace: Trace, wrong: Judgement) -> Judgement:
    premise, judgement = _nearest_premise(oracle, trace, wrong)
    if judgement.status == "wrong" and judgement.worst.mismatch and (wider := waivers.wider(oracle, premise, wrong)):
        blurred = decide(oracle, wider.trace, wrong.tensors, wider.evaluation)
        if blurred.status != "wrong":
            return wider.granted(blurred)
    if judgement.status != "wrong":
        return premise.granted(judgement)
    if waivers.only_saturates_slice_bounds(oracle, trace, wrong):
        return waivers.with_slice_bounds(wrong)
    imprecise = as_imprecise(oracle, premise, judgement) if judgement.worst.mismatch else None
    return wrong if imprecise is None else premise.granted(imprecise)


def _nearest_premise(oracle: Oracle, trace: Trace, wrong: Judgement) -> tuple[Premise, Judgement]:
    """Some premises change what the right result is. Gives the one that the target follows, with its judgement."""
    probe, plain = Evaluation(), Premise(trace, Evaluation())
    screen(oracle, trace, wrong.tensors, probe)
    points = list(probe.open_points)[:_MOST_OPEN_POINTS]
    readings = [
        replace(plain, evaluation=Evaluation(readings=frozenset(chosen)))
        for count in range(1, len(points) + 1)
        for chosen in itertools.combinations(points, count)
    ]
    nearest = plain, wrong
    for premise in (*readings, *waivers.other_values(oracle, plain, wrong)):
        [screened] = screen(oracle, premise.trace, wrong.tensors, premise.evaluation.afresh())
        # A premise that leaves most of the error is not what the target follows, and is not worth a twin.
        is_nearer = screened.worst.error < nearest[1].worst.error / 2
        if screened.worst.passed or is_nearer or screened.worst.error == wrong.worst.error == float("inf"):
            judgement = decide(oracle, premise.trace, wrong.tensors, premise.evaluation)
            if judgement.status == "right":
                return premise, judgement
            if is_nearer and judgement.status == "wrong":
                nearest = premise, judgement
    return nearest
