"""The trials of one operator, or of some random graphs, as a result."""

from collections.abc import Sequence

from refinterp.conform.trial import Trial
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding, NodeScore, Result, bluntest, merged
from refinterp.targets.interface import Target


def result_of(
    operator: str, target: Target, trials: Sequence[Trial], findings: Sequence[Finding], notes: Sequence[str]
) -> Result:
    scores = tuple(_score(trial, operator, findings) for trial in trials)
    return Result(
        operator,
        target.name,
        target.version,
        judged=sum(score.status not in ("crashed", "unsupported", "unchecked") for score in scores),
        total=len(trials),
        unit="case",
        findings=tuple(findings),
        notes=(*notes, *target.notes),
        settings=dict(target.settings),
        cpu=describe_cpu(),
        scores=scores,
        sharpness=bluntest(trial.sharpness for trial in trials),
        cautions=merged(caution for trial in trials for caution in trial.cautions),
    )


def _score(trial: Trial, operator: str, findings: Sequence[Finding]) -> NodeScore:
    name = trial.case.model.name
    own = sorted((finding for finding in findings if finding.nodes == (name,)), key=lambda f: not f.is_fault)
    return NodeScore(name, operator, own[0].kind if own else "right", sharpness=trial.sharpness)
