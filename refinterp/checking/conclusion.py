"""From what all the input sets showed to the one result that is reported."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from refinterp import progress
from refinterp.checking.optimiser.remedies import Remedies, find_remedies
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.checking.summary import Summary
from refinterp.diagnosis.causes import by_harm, finding_of, group_by_cause
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.folder import with_reproducer
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import FAULTS, Caution, Finding, Kind, NodeScore, Result, bluntest, merged, severity
from refinterp.targets.interface import Target
from refinterp.text import count

Key: TypeAlias = tuple[Kind, tuple[str, ...]]


@dataclass
class Tally:
    """Collects the steps' results. A problem that several input sets show is kept once, with their names."""

    summaries: list[Summary] = field(default_factory=list)
    problems: dict[Key, Problem] = field(default_factory=dict)
    findings: dict[Key, Finding] = field(default_factory=dict)
    """Those that need no diagnosis."""
    input_sets: dict[Key, dict[str, None]] = field(default_factory=dict)
    cautions: list[Caution] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def blamed(self) -> set[str]:
        """The names of the nodes that have a fault, or that the target refuses."""
        return {name for kind, names in self.problems if kind != "unchecked" for name in names}

    def add(self, input_set: str, problems: Iterable[Problem] = (), findings: Iterable[Finding] = ()) -> None:
        keys = []
        for problem in problems:
            keys.append(key := (problem.kind, problem.names))
            self.problems.setdefault(key, problem)
        for finding in findings:
            keys.append(key := (finding.kind, finding.nodes))
            self.findings.setdefault(key, finding)
        for key in keys if input_set else ():
            self.input_sets.setdefault(key, {})[input_set] = None


def conclude(
    heading: Result, tally: Tally, target: Target, settings: Settings, subject: Subject | None = None
) -> Result:
    """Fill in `heading`, which names the model. Remedies are looked for if there is a `subject` to try them on."""
    summaries, problems = tally.summaries, list(tally.problems.values())
    if settings.explain and (faults := [problem for problem in problems if problem.kind in FAULTS]):
        first_fault = f"the first at {faults[0].names[-1]}" if faults[1:] else f"at {faults[0].names[-1]}"
        progress.preview(f"{target.name} fails: {count(len(faults), 'fault')}, {first_fault}. Looking for the cause")
    if not any(s.judged for s in summaries) and len({(problem.kind, problem.message) for problem in problems}) == 1:
        causes = [(problems, list(map(finding_of, problems)))]  # all is refused, as for an opset
    else:
        causes = group_by_cause(problems, target, explain=settings.explain)
    findings, notes = [], [*heading.notes, *(note for summary in summaries for note in summary.notes), *tally.notes]
    remedies = find_remedies(problems, target, subject) if subject and settings.explain else Remedies()
    notes += remedies.notes
    for number, impact, (members, found) in by_harm(causes, measure=settings.explain):
        first, *rest = map(remedies.added_to, found, members)
        first, remarks = with_reproducer(first, members[0], settings.repro)
        notes += remarks
        findings += [replace(finding, cause=number) for finding in (replace(first, impact=impact), *rest)]
    findings += [replace(finding, cause=number) for number, finding in enumerate(tally.findings.values(), len(causes))]
    return replace(
        heading,
        target=target.name,
        version=target.version,
        judged=min(summary.judged for summary in summaries),
        total=len(summaries[0].scores),
        unit="layer" if target.layers else "node",
        findings=tuple(replace(f, input_sets=tuple(tally.input_sets.get((f.kind, f.nodes), ()))) for f in findings),
        notes=tuple(dict.fromkeys([*notes, *target.notes])),
        inputs=tuple(dict.fromkeys([*heading.inputs, *(line for summary in summaries for line in summary.inputs)])),
        settings=dict(target.settings),
        cpu=describe_cpu(),
        scores=tuple(_worst_scores(summaries, findings)),
        sharpness=bluntest(summary.sharpness for summary in summaries),
        cautions=merged(_distinct_cautions(tally)),
        flops_judged=min((s.flops_judged for s in summaries if s.flops_judged is not None), default=None),
        tried=tuple(tally.tried),
        skipped=tuple(tally.skipped),
    )


def _worst_scores(summaries: Sequence[Summary], findings: Sequence[Finding]) -> Iterator[NodeScore]:
    """Each node's worst row. A fault that only a later step found shows in its status."""
    kinds = {name: finding.kind for finding in reversed(findings) if finding.is_fault for name in finding.nodes}
    for rows in zip(*(summary.scores for summary in summaries), strict=True):
        worst = max(rows, key=severity)
        yield worst if worst.status in FAULTS else replace(worst, status=kinds.get(worst.name, worst.status))


def _distinct_cautions(tally: Tally) -> Iterator[Caution]:
    """A later input set's caution is kept if it is about a further node, or another waiver."""
    reached, said = {name for summary in tally.summaries for name in summary.reached}, set[tuple[str, str]]()
    for cautions in (*(summary.cautions for summary in tally.summaries), tally.cautions):
        saying = set[tuple[str, str]]()
        for caution in cautions:
            topic = caution.message if caution.kind == "waived" else caution.kind
            about = {(topic, name) for name in caution.nodes or ("",)}
            if not about <= said and not (caution.kind == "unreached" and reached.issuperset(caution.nodes)):
                yield caution
            saying |= about
        said |= saying
