"""The terminal report. It leads with the answer, and leaves out the least important lines to fit one screen."""

import itertools
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from refinterp.report import wording
from refinterp.report.wording import Cause
from refinterp.results import Report, Result
from refinterp.sweep.baseline import Comparison
from refinterp.text import aligned, count, printable, printable_lines

_ANSI = {"fail": "1;31", "pass": "1;32", "incomplete": "1;33", "bad input": "1;33", "bold": "1", "dim": "2"}
_URGENCY = {"fail": 0, "bad input": 1, "incomplete": 2, "pass": 3}
_GRAVITY = ("overflow", "sensitive", "unreached", "imprecise", "waived")
_FOOTER = 5
"""Lines that inputs and notes keep however many findings there are."""


class Line(NamedTuple):
    text: str = ""
    style: str = ""


class _Entry(NamedTuple):
    """A cause or an error, in its two lengths."""

    result: int
    brief: list[Line]
    full: list[Line]


def render(
    report: Report,
    comparison: Comparison | None = None,
    *,
    width: int = 80,
    height: int | None = 24,
    colour: bool = False,
    layout: "type[Page] | None" = None,
    unfinished: str = "",
) -> str:
    """With no `height` nothing is left out. Without `colour` this is plain text, fit for a log or a test's failure.

    `unfinished` says how far an interrupted run got.
    """
    page = (layout or Page)(width, is_whole=height is None)
    height = height or sys.maxsize
    lines = page.changes(comparison, height // 3) if comparison else []
    if unfinished:
        lines += page.wrap(f"INTERRUPTED  {unfinished}; the same command resumes", "incomplete")
        page.lead = "So far,"
    elif comparison and comparison.verdict != "fail" and report.verdict != comparison.verdict:
        page.lead = "With what the baseline excuses,"
    lines += page.report(report, height - 1 - len(lines))  # one line is left for the prompt
    return "\n".join(f"\x1b[{_ANSI[style]}m{text}\x1b[0m" if colour and style else text for text, style in lines)


class Page:
    """Lays out lines of one width. All text passes through `wrap`, which makes it printable."""

    def __init__(self, width: int, *, is_whole: bool = False) -> None:
        self.width, self.is_whole = width, is_whole
        self.lead = ""
        """Stands in place of the report's verdict, where that is not the command's."""

    def headline(self, report: Report, text: str) -> list[Line]:
        if self.lead:
            return self.wrap(f"{self.lead} {text}")
        return self.wrap(f"{report.verdict.upper()}  {text}", report.verdict)

    def wrap(self, text: str, style: str = "", *, indent: int = 0, hang: int = 2, most: int = 2) -> list[Line]:
        lines = textwrap.wrap(
            printable(text),
            self.width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_on_hyphens=False,
        )
        if len(lines) > most and not self.is_whole:
            last = f"{lines[most - 1]} {lines[most].lstrip()}"
            lines[most - 1 :] = [f"{last[: self.width - 3]}..."]
        return [Line(line, style) for line in lines]

    def report(self, report: Report, height: int) -> list[Line]:
        results, many = report.results, len(wording.models_of(report)) > 1
        head = self.headline(report, wording.headline(report))
        footer = self.footer(results, many)
        cautions = self.cut(
            self.cautions(report, many), height // (2 if report.verdict == "pass" else 4), "more cautions"
        )
        room = height - len(head) - len(cautions) - min(len(footer), _FOOTER)
        if len(results) > 1:
            table = [Line(), *self.table(results, room - 1 if report.verdict == "pass" else room // 2 - 1, many)]
            head, room = head + table, room - len(table)
        body = self.details(results, room, many) + cautions
        return head + body + self.cut(footer, height - len(head) - len(body), "more of inputs and notes")

    def table(self, results: Sequence[Result], room: int, many: bool) -> list[Line]:
        """A row for each result, the worst first."""
        ordered = sorted(results, key=lambda result: _URGENCY[wording.status(result)])
        shown = ordered if len(ordered) <= room else ordered[: max(room - 1, 1)]
        columns = [[wording.status(result) for result in shown]]
        if many:
            columns.append([printable(result.model, self.width // 3) for result in shown])
        if not many or len(wording.targets_of(Report(tuple(results)))) > 1:
            columns.append([printable(wording.target_label(result), self.width // 3) for result in shown])
        columns.append([_gist(result) if many else wording.outcome(result) for result in shown])
        lines = []
        for result, row in zip(shown, aligned(list(zip(*columns, strict=True))), strict=True):
            lines += self.wrap(row, wording.status(result), indent=2, most=1)
        if hidden := Counter(map(wording.status, ordered[len(shown) :])):
            lines += self.left_out(", ".join(f"{number:,} more {status}" for status, number in hidden.items()))
        return lines

    def details(self, results: Sequence[Result], room: int, many: bool) -> list[Line]:
        """As many causes in full as leave a line for each of the others. Targets take turns, so that each is heard."""
        queues = [
            [(index, subject) for subject in (*wording.causes(result), result.error) if subject]
            for index, result in enumerate(results)
        ]
        subjects = [pair for turn in itertools.zip_longest(*queues) for pair in turn if pair]
        entries = [self.entry(*pair) for pair in subjects[:room]]
        labels = [
            f"{result.model} on " * many + wording.target_label(result) if len(results) > 1 else ""
            for result in results
        ]
        for full, shown in _layouts(len(entries)):
            lines = self.arrange(entries[:full], entries[full:shown], labels)
            if shown < len(subjects):
                lines += self.left_out(count(len(subjects) - shown, "more cause"))
            if len(lines) <= room:
                return lines
        return []

    def arrange(self, full: list[_Entry], brief: list[_Entry], labels: list[str]) -> list[Line]:
        blocks: dict[int, list[list[Line]]] = {}
        for entry in full:
            blocks.setdefault(entry.result, []).append(entry.full)
        for index in dict.fromkeys(entry.result for entry in brief):
            blocks.setdefault(index, []).append([line for e in brief if e.result == index for line in e.brief])
        lines = []
        for index, (first, *others) in sorted(blocks.items()):
            label = self.wrap(labels[index], "bold", most=1)
            lines += [line for block in [label + first, *others] for line in [Line(), *block]]
        return lines

    def entry(self, index: int, subject: Cause | str) -> _Entry:
        if isinstance(subject, str):
            error = [
                line
                for text in printable_lines(subject, 200 if self.is_whole else 12)
                for line in self.wrap(text, indent=2, most=5)
            ]
            return _Entry(index, self.wrap(subject, indent=2, most=1), error)
        full = self.wrap(f"{subject.title}   {subject.first.attributes}", "bold", indent=2, hang=4)
        full += [line for detail in subject.details for line in self.wrap(detail, indent=4, most=5)]
        return _Entry(index, self.wrap(f"{subject.title}: {subject.gist}", indent=2, most=1), full)

    def cautions(self, report: Report, many: bool) -> list[Line]:
        """An overflow comes before all else, and waivers last."""
        listed = [(caution, result) for result in report.results for caution in result.cautions]
        lines = self.wrap("--strict fails on these:", "fail", indent=2) if report.fails_on_cautions else []
        for caution, result in sorted(listed, key=lambda pair: _GRAVITY.index(pair[0].kind)):
            scope = f" ({result.model if many else result.target})" * (len(report.results) > 1)
            lines += self.wrap(f"caution{scope}: {wording.describe_caution(caution)}", "incomplete", indent=2, most=4)
        return [Line(), *lines] if lines else []

    def footer(self, results: Sequence[Result], many: bool) -> list[Line]:
        """The inputs and the notes. A note that doesn't hold for every result names its targets."""
        notes: dict[str, list[str]] = {}
        for result in results:
            for note in dict.fromkeys(result.notes):
                notes.setdefault(note, []).append(result.target)
        inputs = list(dict.fromkeys(line for result in results for line in result.inputs))
        if inputs and many:
            inputs = [f"generated or converted for {count(len({r.model for r in results if r.inputs}), 'model')}"]
        lines = self.wrap(f"inputs: {inputs[0]}", "dim", hang=10) if inputs else []
        lines += [line for text in inputs[1:] for line in self.wrap(text, "dim", indent=8)]
        lines = lines if self.is_whole else self.cut(lines, 3, "more inputs")
        for note, targets in notes.items():
            scope = count(len(targets), "result") if many else ", ".join(targets)
            lines += self.wrap(f"note{f' ({scope})' * (len(targets) < len(results))}: {note}", "dim", most=3)
        for text in dict.fromkeys(line for result in results for line in wording.coverage(result) if not many):
            lines += self.wrap(text, "dim")
        return [Line(), *lines] if lines else []

    def changes(self, comparison: Comparison, room: int) -> list[Line]:
        """What is new and what was fixed since the baseline."""
        verdict = comparison.verdict
        head = self.wrap(f"{verdict.upper()}  {wording.comparison_headline(comparison)}", verdict)
        rows = [
            line
            for change, text in wording.changes(comparison)
            for line in self.wrap(f"{change:<5}  {text}", "pass" if change == "fixed" else "fail", indent=2, most=1)
        ]
        return [*head, *self.cut(rows, room - len(head) - 1, "more changes"), Line()]

    def cut(self, lines: list[Line], room: int, what: str) -> list[Line]:
        return lines if len(lines) <= room else lines[: max(room - 1, 0)] + self.left_out(what)

    def left_out(self, what: str) -> list[Line]:
        return self.wrap(f"... and {what} (--html FILE shows all)", "dim", indent=2, most=1)


def _gist(result: Result) -> str:
    """What the row of one model among many says. It has the model's path already."""
    error = result.error.partition("\n")[0].removeprefix(result.model).lstrip(": ")
    return error or wording.outcome(result, name_operators=True)


def _layouts(entries: int) -> list[tuple[int, int]]:
    """How many entries to show in full and how many at all, from the best choice to the barest."""
    everything = [(full, entries) for full in range(entries, 1, -1)]
    return everything + [(full, shown) for full in (1, 0) for shown in range(entries, 0, -1)]
