"""The conformance matrix on one screen: the operators with faults, and the names of as many others as fit."""

from collections.abc import Mapping

from refinterp.checking.results import Report
from refinterp.report.matrix import URGENCY, Cell, Matrix, describe_cases, most_urgent
from refinterp.report.terminal import Line, Page
from refinterp.text import aligned, printable

_NAME_WIDTH = 26


class MatrixPage(Page):
    def report(self, report: Report, height: int) -> list[Line]:
        matrix = Matrix.of(report)
        lines = self.wrap(f"{report.verdict.upper()}  {matrix.headline}", report.verdict)
        for index, target in enumerate(matrix.targets):
            label = f"{target}, " * (len(matrix.targets) > 1)
            lines += self.wrap(label + describe_cases(matrix.column(index)), indent=2, most=1)
        for error in list(dict.fromkeys(result.error for result in report.results if result.error))[:2]:
            lines += self.wrap(" ".join(error.split()), "incomplete", indent=2, most=3)
        ordered = sorted(matrix.rows.items(), key=lambda row: _urgency(most_urgent(row[1])))
        room = height - len(lines) - 2
        if len(ordered) <= room:
            lines += self.rows(matrix.targets, dict(ordered))
            return lines + self.details([r for r in report.results if not r.error], height - len(lines), many=True)
        faulty = sum(bool(most_urgent(cells).faults) for _, cells in ordered)
        for shown in range(min(faulty, max(room, 0)), -1, -1):
            rest = self.others(dict(ordered[shown:]))
            if shown + len(rest) <= room:
                break
        return lines + self.rows(matrix.targets, dict(ordered[:shown])) + rest

    def rows(self, targets: list[str], rows: Mapping[str, list[Cell]]) -> list[Line]:
        if not rows:
            return []
        table = [["operator", *targets, ""]]
        for name, cells in rows.items():
            gist = cells[0].gist if len(cells) == 1 else ""
            table.append([printable(name, _NAME_WIDTH), *(cell.text for cell in cells), gist])
        header, *texts = (printable(f"  {text}") for text in aligned(table))
        clipped = [text if len(text) <= self.width else f"{text[: self.width - 3]}..." for text in (header, *texts)]
        return [Line(), Line(clipped[0], "dim"), *map(Line, clipped[1:])]

    def others(self, rows: Mapping[str, list[Cell]]) -> list[Line]:
        """The names of the remaining operators, by their state."""
        lines = [Line()]
        for state in URGENCY:
            if names := sorted(name for name, cells in rows.items() if most_urgent(cells).state == state):
                faulty = state in ("wrong", "crashed")
                text = f"{len(names)} {'more ' * faulty}{state}: {', '.join(names)}"
                lines += self.wrap(text, indent=2, most=3 if faulty else 1)
        return lines + self.wrap("--ops NAME shows an operator's causes, and --html FILE all of them", "dim", indent=2)


def _urgency(cell: Cell) -> tuple[int, float]:
    """Among the wrong, those that are wrong most often come first."""
    return URGENCY.index(cell.state), -cell.tally["wrong"] / max(cell.result.judged, 1)
