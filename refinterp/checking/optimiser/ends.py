"""Passes the uncut run of a large model without the twin of the whole, which costs ten runs of the oracle.

The outputs are held against a twin that computes in float64 up to the last matrix product, and rounds only from there
on. That leaves out all earlier rounding, so it admits less than the whole twin does. What fails here is no finding: it
goes on to the whole twin.
"""

from collections.abc import Collection, Iterator

from refinterp.checking.as_shipped import Shipped
from refinterp.checking.optimiser.leads import is_suspicious
from refinterp.diagnosis.survey import Survey
from refinterp.judge.compare import plain_errors
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import completed, triage
from refinterp.model.values import Trace, same
from refinterp.targets.runner import Runner

_SHARP = 1e-3
"""In a half type the whole twin is far blunter than any node, so the reported sharpness needs it."""


def judge_at_the_ends(runner: Runner, survey: Survey, shipped: Shipped) -> Iterator[Judgement]:
    """Gives nothing unless every output is right."""
    if survey.before_the_ends is None or len(shipped.traces) != 1:
        return
    oracle = runner.oracle.admitting(runner.target.lowerings(optimize=True))
    known, outputs = {**survey.before_the_ends, **shipped.traces[0]}, survey.outputs
    judgements = completed(oracle, known, list(triage(oracle, known, outputs)))
    if all(judgement.status == "right" and (judgement.sharpness or 0) < _SHARP for judgement in judgements):
        yield from judgements


def has_a_lead(survey: Survey, shipped: Trace, unoptimised: Trace, outputs: Collection[str]) -> bool:
    """Whether an output may lie much further from float64 than it does unoptimised."""
    for name in (name for name in outputs if not same([name], shipped, unoptimised)):
        if name not in survey.outputs:
            return True
        own, plain = (plain_errors(name, trace[name], survey.outputs[name]) for trace in (shipped, unoptimised))
        if own is None or plain is None or is_suspicious(own, plain):
            return True
    return False
