"""The conformance matrix on one screen: the operators with faults, and the names of as many others as fit."""

from collections.abc import Collection, Mapping, Sequence

import onnx

from refinterp.report.matrix import URGENCY, Cell, Matrix, describe_cases, most_urgent
from refinterp.report.terminal import Line, Page
from refinterp.results import Report, Result
from refinterp.text import aligned, printable

_NAME_WIDTH = 24


class MatrixPage(Page):
    def report(self, report: Report, height: int) -> list[Line]:
        matrix = Matrix.of(report)
        said = {text for index in range(len(matrix.targets)) for text in matrix.widespread(index)}
        lines = self.head(report, matrix)
        ordered = sorted(matrix.rows.items(), key=lambda row: min(_urgency(cell, said) for cell in row[1]))
        room = height - len(lines) - 2
        if len(ordered) <= room:
            lines += self.rows(matrix.targets, dict(ordered), said)
            results = [cell.result for _, cells in ordered for cell in cells if cell.result.total]
            notes = self.cut(self.notes(results), max((height - len(lines)) // 3, 1), "more notes")
            notes += self.how_to_rerun(results)
            return lines + self.details(results, height - len(lines) - len(notes), many=True) + notes
        shown = sum(bool(most_urgent(cells).faults) for _, cells in ordered[: max(room, 0)])
        while shown and shown + len(self.others(dict(ordered[shown:]))) > room:
            shown -= 1
        return lines + self.rows(matrix.targets, dict(ordered[:shown]), said) + self.others(dict(ordered[shown:]))

    def head(self, report: Report, matrix: Matrix) -> list[Line]:
        lines = self.headline(report, matrix.headline)
        for index, target in enumerate(matrix.targets):
            label = f"{target}: " * (len(matrix.targets) > 1)
            lines += self.wrap(label + describe_cases(matrix.column(index)), indent=2, most=1)
            for text, number in matrix.widespread(index).items():
                lines += self.wrap(f"in {number} operators and chains it {text}", indent=4, most=1)
            results = [cell.result for cell in matrix.column(index)]
            if cautious := [result.model for result in results if result.cautions]:
                text = f"cautions{', on which --strict fails,' * report.strict} in {', '.join(cautious)}"
                lines += self.wrap(text, indent=4, most=1)
        errors = list(dict.fromkeys(result.error for result in report.results if result.error))
        for error in errors if self.is_whole else errors[:2]:
            lines += self.wrap(" ".join(error.split()), "incomplete", indent=2, most=3)
        return lines

    def rows(self, targets: list[str], rows: Mapping[str, list[Cell]], said: Collection[str]) -> list[Line]:
        crowded = len(targets) > 2  # the lines above give the versions
        names = [printable(target.partition(" ")[0] if crowded else target, 30) for target in targets]
        table = [["operator", *names, *["harm", ""] * (len(targets) == 1)]]
        for name, cells in rows.items():
            gist = [_harm(cells, said), cells[0].gist(said)] if len(cells) == 1 else []
            texts = [cell.brief if crowded else cell.text for cell in cells]
            table.append([printable(_as_in_ops(name), _NAME_WIDTH), *texts, *gist])
        if len(targets) == 1 and not any(row[-2] for row in table[1:]):
            table = [[*row[:-2], row[-1]] for row in table]
        header, *body = (line for text in aligned(table) for line in self.wrap(text, indent=2, most=1))
        return [Line(), Line(header.text, "dim"), *body] if body else []

    def how_to_rerun(self, results: Sequence[Result]) -> list[Line]:
        """A chain's finding is headed by the operator at fault, which is not the name of the row."""
        names = (f"{_as_in_ops(r.model)}/{f.nodes[0]}" for r in results for f in r.findings if f.is_fault and f.nodes)
        name = next(names, "")
        return [Line(), *self.wrap(f"to run one case again: --case {name}", "dim")] if name else []

    def notes(self, results: Sequence[Result]) -> list[Line]:
        """A note that doesn't hold for every result names its operators."""
        holders: dict[str, list[Result]] = {}
        for result in results:
            for note in result.notes:
                holders.setdefault(note, []).append(result)
        lines, is_of_several = [], len({result.target for result in results}) > 1
        for note, some in holders.items():
            names = ", ".join(_as_in_ops(each.model) + f" on {each.target}" * is_of_several for each in some)
            lines += self.wrap(f"note{f' ({names})' * (len(some) < len(results))}: {note}", "dim", most=3)
        return [Line(), *lines] if lines else []

    def others(self, rows: Mapping[str, list[Cell]]) -> list[Line]:
        """The names of the remaining operators, by their state."""
        lines = [Line()]
        for state in URGENCY:
            if names := [_as_in_ops(name) for name, cells in rows.items() if most_urgent(cells).state == state]:
                faulty = state in ("wrong", "crashed")
                text = f"{len(names)} {'more ' * faulty}{state}: {', '.join(names)}"
                lines += self.wrap(text, indent=2, most=4 if faulty else 1)
        return lines + self.wrap("--ops NAME shows an operator's causes, and --html FILE all of them", "dim", indent=2)


def _harm(cells: Sequence[Cell], said: Collection[str]) -> str:
    worst = cells[0].worst(said)
    return (worst and worst.first.harm) or ""


def _as_in_ops(operator: str) -> str:
    """As `--ops` takes it: with a vendor's domain only if ONNX has an operator of the same name."""
    name = operator.rpartition(".")[2]
    return operator if "+" in operator or onnx.defs.has(name) else name


def _urgency(cell: Cell, said: Collection[str]) -> tuple[object, ...]:
    worst = cell.worst(said)
    return (0, *cell.rank(worst, said)) if worst else (URGENCY.index(cell.state),)
