"""The terminal report of `precision`: the answer, the nodes that lose most, and the list to keep."""

from refinterp.report import loss_wording
from refinterp.report.loss_wording import amount
from refinterp.report.terminal import Line, Page
from refinterp.results import Report, Result
from refinterp.text import aligned, printable

_MOST_ROWS, _FEWEST_ROWS = 10, 3
_COLUMNS = ("node", "operator", "loss", "weights", "activations", "clipping")


class LossPage(Page):
    def report(self, report: Report, height: int) -> list[Line]:
        [result] = report.results
        head = self.wrap(f"{report.verdict.upper()}  {loss_wording.headline(result)}", report.verdict, most=3)
        head += self.details(report.results, height // 3, many=False)
        head += self.cut(self.cautions(report, many=False), height // 4, "more cautions")
        facts = [Line()] + [
            line for label, text in loss_wording.facts(result) for line in self.wrap(f"{label:<5}  {text}", hang=7)
        ]
        footer = self.footer(report.results, many=False)
        room = height - len(head) - len(facts) - min(len(footer), 3)
        listed = self.cut(self.listed(result), room - _FEWEST_ROWS - 2, "more nodes to keep")
        body = head + self.ranking(result, room - len(listed)) + facts[: len(facts) * (len(facts) > 1)] + listed
        return body + self.cut(footer, height - len(body), "more of inputs and notes")

    def ranking(self, result: Result, room: int) -> list[Line]:
        """An estimate is marked by a tilde."""
        nodes = sorted(loss_wording.details_of(result).nodes, key=lambda node: node.rank)
        nodes = [node for node in nodes[: max(min(room - 2, _MOST_ROWS), 0)] if node.loss]
        figures = [
            (printable(node.operator, 14), "~" * node.is_estimate + amount(node.loss), *map(amount, node.causes))
            for node in nodes
        ]
        spare = self.width - 4 - max(map(len, aligned([_COLUMNS[1:], *figures])))
        rows = [(self.ending(node.name, max(spare, 8)), *cells) for node, cells in zip(nodes, figures, strict=True)]
        title, *others = (
            f"  {row}" if self.is_whole else f"  {row}"[: self.width] for row in aligned([_COLUMNS, *rows])
        )
        return [Line(), Line(title, "dim"), *map(Line, others)] if rows else []

    def ending(self, name: str, room: int) -> str:
        """The names in a graph share their beginnings. A file or a pipe gets the whole name."""
        name = printable(name, 200)
        return name if self.is_whole or len(name) <= room else f"...{name[3 - room :]}"

    def listed(self, result: Result) -> list[Line]:
        """A name is never cut or split."""
        lines: list[str] = []
        for item in loss_wording.literals(result.keep):
            if lines and len(lines[-1]) + 1 + len(item) <= self.width:
                lines[-1] += f" {item}"
            else:
                lines.append(" " * bool(lines) + item)
        return [Line(line) for line in lines]
