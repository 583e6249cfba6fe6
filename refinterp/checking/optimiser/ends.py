"""Passes the uncut run of a large model without the twin of the whole, which costs ten runs of the oracle.

The outputs are held against a twin that computes in float64 up to the last matrix product, and rounds only from there
on. That leaves out all earlier rounding, so it admits less than the whole twin does. What fails here is no finding: it
goes on to the whole twin.
"""

from collections.abc import Collection, Iterator

from refinterp.checking.optimiser.leads import is_suspicious
from refinterp.diagnosis.survey import Survey
from refinterp.judge.compare import plain_errors
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import completed, triage
from refinterp.model.values import Trace, same
from refinterp.oracle.expectation import Oracle

_SHARP = 1e-3
"""In a half type the whole twin is far blunter than any node, so the reported sharpness needs it."""


def judge_at_the_ends(
    oracle: Oracle, survey: Survey, shipped: Trace, unoptimised: Trace, outputs: Collection[str]
) -> Iterator[Judgement]:
    """Gives nothing unless every output is right, and none is a lead."""
    if survey.before_the_ends is None or any(_may_be_a_lead(name, survey, shipped, unoptimised) for name in outputs):
        return
    known = {**survey.before_the_ends, **shipped}
    judgements = completed(oracle, known, list(triage(oracle, known, outputs)))
    if all(judgement.status == "right" and (judgement.sharpness or 0) < _SHARP for judgement in judgements):
        yield from judgements


def _may_be_a_lead(name: str, survey: Survey, shipped: Trace, unoptimised: Trace) -> bool:
    if same([name], shipped, unoptimised):
        return False
    if name not in survey.outputs:
        return True
    own, plain = (plain_errors(name, trace[name], survey.outputs[name]) for trace in (shipped, unoptimised))
    return own is None or plain is None or is_suspicious(own, plain)
