"""The sentences that every kind of report shares. They still hold raw names: a renderer makes them printable."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from refinterp.results import ORIGINAL, RECORDING, Caution, Finding, Harm, Kind, Mismatch, Place, Report, Result, Worst
from refinterp.sweep.baseline import Comparison
from refinterp.text import NAME_LIMIT, count, percent, printable

_STATES: dict[Kind, str] = {
    "wrong": "wrong",
    "conversion": "wrong in the conversion",
    "optimizer": "wrong as shipped",
    "nondeterministic": "nondeterministic",
    "crashed": "crashed",
    "unsupported": "unsupported",
    "unchecked": "unchecked",
}
HARMS: dict[Harm, str] = {
    "defaults": "silently wrong on defaults",
    "attributes": "silently wrong with attributes",
    "types": "silently wrong in a rarer type",
    "shape": "wrong shape or type",
    "crash": "crashes or fails",
    "slight": "slightly off",
    "disputed": "disputable",
}


@dataclass(frozen=True)
class Cause:
    """Findings that share a cause. The first stands for them all."""

    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def nodes(self) -> list[str]:
        return _nodes(self.findings)

    @property
    def state(self) -> str:
        return _STATES[self.first.kind]

    @property
    def subject(self) -> str:
        """Such as "AveragePool n65 (and 6 more)". A small group that is only wrong together is named in full."""
        shown = (self.first.shows_at,) if self.first.shows_at else self.first.nodes[:5]
        names = ", ".join(printable(name, NAME_LIMIT) for name in shown)
        others = len(self.findings) - 1 if self.first.shows_at else len(self.nodes) - len(shown)
        words = [printable(self.first.operator, NAME_LIMIT), names, f"(and {others:,} more)" * (others > 0)]
        return " ".join(filter(None, words)) or "the model"

    @property
    def title(self) -> str:
        prefixes = {"wrong": "", "conversion": "conversion: "}
        return prefixes.get(self.first.kind, f"{self.state}: ") + self.subject

    @property
    def gist(self) -> str:
        return self.first.explanation or self.first.message

    @property
    def details(self) -> list[str]:
        first = self.first
        reproducer = next((finding.reproducer for finding in self.findings if finding.reproducer), "")
        start = printable("".join(first.nodes[:1]), NAME_LIMIT)
        is_of_target = first.kind != "conversion"
        adds_to_names = first.kind == "conversion" or any(place.module or place.line for place in first.source)
        lines = [
            *(describe_source(first.source) if adds_to_names else ()),
            first.shows_at and f"it shows here, and lies somewhere among {len(first.nodes):,}, from {start} on",
            "" if first.mismatch and first.kind in ("wrong", "conversion") else first.message,
            *(describe_mismatch(first.mismatch) if first.mismatch else ()),
            f"the target {first.explanation}" if first.behaves_as_if and is_of_target else first.explanation,
            ": ".join(filter(None, [_input_sets(self.findings), first.trigger])),
            first.harm and f"harm: {HARMS[first.harm]}",
            first.caveat and f"caveat: {first.caveat}",
            next((finding.impact for finding in self.findings if finding.impact), ""),
            *_remedies(self.findings),
            reproducer and f"reproducer: {reproducer}",
        ]
        return list(filter(None, lines))


def describe_source(places: Sequence[Place]) -> list[str]:
    """Such as "source: aten.avg_pool2d in module pool", and the line of the last place."""
    if not places:
        return []
    modules = list(dict.fromkeys(place.module for place in places if place.module))
    is_code = bool(modules) or any(place.line for place in places)
    names = list(dict.fromkeys(p.operator if is_code else f"{p.operator} {p.name}".strip() for p in places))
    listed = ", ".join(printable(name, NAME_LIMIT) for name in names[-4:])
    text = f"source: {listed}" + f" and {len(names) - 4:,} more" * (len(names) > 4)
    return [text + f" in module {', '.join(modules[-2:])}" * bool(modules), places[-1].line]


def _remedies(findings: Sequence[Finding]) -> Iterator[str]:
    """Findings that look alike can still be the work of different passes."""
    for passes, remedy, advice in dict.fromkeys((f.passes, f.remedy, f.advice) for f in findings):
        if passes:
            yield f"the {'pass' if len(passes) == 1 else 'passes'} at fault: {', '.join(passes)}"
        yield from (f"remedy: {remedy}" if remedy else "", advice)


def _input_sets(findings: Sequence[Finding]) -> str:
    names = list(dict.fromkeys(name for finding in findings for name in finding.input_sets))
    others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"shown by {', '.join(names[:3])}{others}" if names else ""


def causes(result: Result) -> list[Cause]:
    """Faults first, and the most harmful of them first."""
    groups: dict[tuple[int, Kind], list[Finding]] = {}
    for finding in sorted(result.findings, key=lambda finding: (not finding.is_fault, finding.cause)):
        groups.setdefault((finding.cause, finding.kind), []).append(finding)
    return [Cause(tuple(group)) for group in groups.values()]


def describe_mismatch(mismatch: Mismatch) -> list[str]:
    if mismatch.test != "elements":
        error = {"rms": "the RMS error", "mean": "the mean error", "slope": "an error in scale"}[mismatch.test]
        times = f"is {mismatch.excess or 0:.2g} times what rounding permits"
        return [
            " ".join(filter(None, [error, mismatch.where or "over the whole tensor", times])),
            _worst(mismatch.worst),
        ]
    size = math.prod(mismatch.shape)
    if mismatch.wrong == size:
        amount = "every element"
    elif size > 100 and 0.01 <= mismatch.wrong / size <= 0.99:
        amount = f"{mismatch.wrong / size:.0%} of elements"
    else:
        amount = f"{mismatch.wrong:,} of {count(size, 'element')}"
    return [", ".join(filter(None, [f"{amount} outside the allowance", mismatch.where])), _worst(mismatch.worst)]


def _worst(worst: Worst) -> str:
    """With enough digits to show the difference."""
    pair = worst.got, worst.expected
    digits = next((n for n in range(3, 17) if len({_scalar(x, n) for x in pair}) == 2), 16) + 1
    got, expected = (_scalar(x, digits) for x in pair)
    place = f"worst at [{','.join(map(str, worst.index))}]: " if worst.index else ""
    margin = f" ± {worst.allowance:.1g}".replace("e-0", "e-") if worst.allowance else ""
    return f"{place}got {got}, expected {expected}{margin}"


def _scalar(value: object, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return printable(repr(value) if isinstance(value, str) else str(value), NAME_LIMIT)


def target_label(result: Result) -> str:
    kind, _, name = result.target.partition(":")
    if kind == ORIGINAL:
        return f"{result.model} against {name or 'its original'}" + f" ({result.version})" * bool(result.version)
    return f"{result.target} {result.version}".strip()


def outcome(result: Result, *, name_operators: bool = False) -> str:
    """The answer for one model on one target, such as "7 of 509 nodes wrong, all with one cause"."""
    if result.verdict == "pass":
        answer = (
            f"the only {result.unit} is right"
            if result.judged == 1
            else f"all {count(result.judged, result.unit)} right"
        )
        if result.judged < result.total:
            answer = f"{result.judged:,} of {count(result.total, result.unit)} judged, and right{_flops(result)}"
        return "; ".join(
            filter(None, [answer, sharpness(result), count(len(result.cautions), "caution") * bool(result.cautions)])
        )
    if not result.findings:
        return "bad input" if result.bad_input else "not finished" if result.judged else "nothing was judged"
    faults = [finding for finding in result.findings if finding.is_fault]
    gaps = _tally([finding for finding in result.findings if not finding.is_fault])
    if not faults:
        judged = f"no fault in {result.judged:,} of {count(result.total, result.unit)}{_flops(result)}"
        return f"{judged if result.judged else 'nothing was judged'}; {gaps}"
    named, spread = [f for f in faults if not f.shows_at], [f for f in faults if f.shows_at]
    somewhere = f"{count(len(spread), 'fault')} somewhere among {_out_of(result, _nodes(spread))}" * bool(spread)
    answer = ", ".join(filter(None, [_tally(named, result), somewhere]))
    number = sum(cause.first.is_fault for cause in causes(result))
    operators = ", ".join(dict.fromkeys(finding.operator for finding in faults if finding.operator))
    if name_operators and operators:
        answer += f": {operators}"
    elif len(faults) > 1:
        answer += ", all with one cause" if number == 1 else f", with {number:,} causes"
    return f"{answer}; {gaps}{_flops(result)}" if gaps else answer


def sharpness(result: Result) -> str:
    """What a pass would have seen. The figure is rounded up, so that it claims no more than is so."""
    if not result.sharpness:
        return ""
    if result.sharpness > 1:  # one of a node's several results
        return "some result is too sensitive to judge"
    step = 10.0 ** (math.floor(math.log10(result.sharpness)) - 1)
    return f"an error of {percent(math.ceil(result.sharpness / step) * step)} would have failed"


def _flops(result: Result) -> str:
    if result.flops_judged is None:
        return ""
    amount = percent(result.flops_judged) if result.flops_judged < 0.995 else "over 99%"
    return f" ({amount} of the FLOPs were judged)"


def coverage(result: Result) -> list[str]:
    """What was tried beyond one input set, and what was skipped."""
    tried = [f"tried: {'; '.join(result.tried)}"] if result.tried else []
    return tried + [f"skipped: {step}" for step in result.skipped]


def describe_caution(caution: Caution) -> str:
    """Such as "overflow at down (and 3 more): ..."."""
    place = f" at {printable(caution.nodes[0], NAME_LIMIT)}" if caution.nodes else ""
    others = f" (and {len(caution.nodes) - 1:,} more)" * (len(caution.nodes) > 1)
    return f"{caution.kind}{place}{others}: {caution.message}"


def _tally(findings: Sequence[Finding], result: Result | None = None) -> str:
    """The first number comes with the total of `result`."""
    parts = []
    for kind, state in _STATES.items():
        if of_kind := [finding for finding in findings if finding.kind == kind]:
            nodes = _nodes(of_kind)
            parts.append(f"{_out_of(result, nodes)} {state}" if nodes else state)
            result = None if nodes else result
    return ", ".join(parts)


def _out_of(result: Result | None, nodes: Sequence[str]) -> str:
    """The total leaves out the nodes inside bodies, so it is not given beside them."""
    if result is None or not result.total:
        return f"{len(nodes):,}"
    counted = {score.name for score in result.scores}
    bodies = tuple(f"{name}/" for name in counted)
    if any(node not in counted and node.startswith(bodies) for node in nodes):
        return count(len(nodes), result.unit)
    return f"{len(nodes):,} of {count(result.total, result.unit)}"


def _nodes(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(node for finding in findings for node in finding.nodes))


def models_of(report: Report) -> list[str]:
    return list(dict.fromkeys(result.model for result in report.results))


def targets_of(report: Report) -> list[str]:
    """A result with an error may not know its target's version. All recordings count as one target."""
    started = {result.target for result in report.results if not result.error}
    labels = (target_label(result) for result in report.results if not result.error or result.target not in started)
    return list(dict.fromkeys("recordings" if label.partition(":")[0] == RECORDING else label for label in labels))


def status(result: Result) -> str:
    """The verdict, with bad input told apart from the other ways of being incomplete."""
    return "bad input" if result.bad_input else result.verdict


def headline(report: Report) -> str:
    """The answer for the whole report."""
    results, models = report.results, models_of(report)
    if len(results) == 1:
        return f"{target_label(results[0])}: {outcome(results[0])}"
    tally = Counter(map(status, results))
    states = ", ".join(f"{tally[key]:,} {key}" for key in ("fail", "bad input", "incomplete", "pass") if tally[key])
    if len(models) == 1:
        return f"{printable(models[0], NAME_LIMIT)} on {count(len(results), 'target')}: {states}"
    targets = targets_of(report)
    where = f" on {targets[0] if len(targets) == 1 else count(len(targets), 'target')}" if targets else ""
    return f"{count(len(models), 'model')}{where}: {states or 'nothing was judged'}"


def comparison_headline(comparison: Comparison) -> str:
    changed = Counter(change for change, _ in changes(comparison))
    answer = count(changed["new"], "regression") if changed["new"] else "no regression"
    asides = [
        (changed["fixed"], "fixed"),
        (len(comparison.added.results), "checked for the first time"),
        (len(comparison.dropped.results), "of its results not run again"),
    ]
    return "; ".join([f"{answer} since the baseline", *(f"{number:,} {what}" for number, what in asides if number)])


def changes(comparison: Comparison) -> list[tuple[str, str]]:
    """Each cause that is "new" or "fixed", in a line."""
    lines = []
    for change, report in ("new", comparison.new), ("fixed", comparison.fixed):
        for result in report.results:
            place = f"({result.target}, {result.model})"
            lines += [(change, f"{cause.title} {place}") for cause in causes(result)]
            lines += [(change, f"no longer judged {place}: {result.error}")] * bool(result.error)
    return lines
