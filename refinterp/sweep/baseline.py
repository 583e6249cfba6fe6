"""Comparing a report with an earlier one, so that only regressions fail."""

import os
from dataclasses import dataclass, replace

from refinterp.results import FAULTS, Finding, Kind, Report, Result, Verdict

_GAPS: tuple[Kind, ...] = ("unsupported", "unchecked")


@dataclass(frozen=True)
class Comparison:
    new: Report
    """The results that regressed, each cut down to its new faults and to what is no longer judged."""
    fixed: Report
    """The baseline's results, each cut down to the findings whose nodes are right now."""
    added: Report
    """Results that the baseline lacks. It excuses nothing in them."""
    dropped: Report
    """Results that only the baseline has."""
    judged: int
    """With nothing judged, nothing was compared, and that is no pass."""

    @property
    def exit_status(self) -> int:
        if self.new.results:
            return 1
        status = self.added.exit_status if self.added.results else 0
        return status or (0 if self.judged else 3)

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.exit_status == 1 else "incomplete" if self.exit_status else "pass"


def compare(report: Report, baseline: Report) -> Comparison:
    """Results are paired by model and target, so that a new release is held against the old one."""
    earlier: dict[tuple[str, str], list[Result]] = {}
    for old in baseline.results:
        earlier.setdefault(_identity(old), []).append(old)
    new, fixed, added = [], [], []
    for result in report.results:
        if candidates := earlier.get(_identity(result)):
            old = next((old for old in candidates if old.version == result.version), candidates[-1])
            new.append(_regressions(result, old))
            fixed.append(_fixes(result, old))
        else:
            added.append(result)
            new.append(replace(result, findings=tuple(f for f in result.findings if f.is_fault), error=""))
    current = set(map(_identity, report.results))
    dropped = tuple(old for old in baseline.results if _identity(old) not in current)
    judged = sum(result.judged for result in report.results)
    return Comparison(_changed(new), _changed(fixed), Report(tuple(added)), Report(dropped), judged)


def _identity(result: Result) -> tuple[str, str]:
    return os.path.normpath(result.model), result.target


def _changed(results: list[Result]) -> Report:
    return Report(tuple(result for result in results if result.findings or result.error))


def _regressions(result: Result, old: Result) -> Result:
    known = {kind: _named(old, kind) for kind in FAULTS}
    known |= dict.fromkeys(_GAPS, _named(old, *_GAPS, "crashed"))
    findings = [
        finding
        for finding in result.findings
        if (finding.is_fault or old.judged) and not _names(finding) <= known[finding.kind]
    ]
    judged_less = result.judged < old.judged
    error = result.error if judged_less or (old.judged and not old.error) else ""
    explained = error or any(finding.kind in (*_GAPS, "crashed") for finding in findings)
    if judged_less and not explained and (not result.judged or _unjudged(result) > _unjudged(old)):
        error = f"{result.judged:,} {result.unit}s were judged, down from {old.judged:,}"
    return replace(result, findings=tuple(findings), error=error)


def _fixes(result: Result, old: Result) -> Result:
    """A node that is no longer looked at is not fixed."""
    doubted = _named(result, *FAULTS, *_GAPS)
    looked = result.judged and not result.error and "" not in doubted
    findings = [finding for finding in old.findings if looked and not _names(finding) & doubted]
    return replace(old, findings=tuple(findings), error="")


def _unjudged(result: Result) -> int:
    return result.total - result.judged


def _named(result: Result, *kinds: Kind) -> set[str]:
    return {name for finding in result.findings if finding.kind in kinds for name in _names(finding)}


def _names(finding: Finding) -> set[str]:
    """The empty name stands for the model as a whole."""
    return set(finding.nodes) or {""}
