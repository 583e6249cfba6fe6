"""A conformance report as an operator-by-target matrix, and its sentences."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from refinterp.report import wording
from refinterp.report.wording import Cause
from refinterp.results import Report, Result
from refinterp.text import count

STATES = ("right", "wrong", "unsupported", "crashed", "unchecked")
"""What became of a case. Wrong as shipped and nondeterministic count as wrong."""
URGENCY = ("wrong", "crashed", "not run", "unchecked", "unsupported", "right")
_WIDESPREAD = 20


@dataclass(frozen=True)
class Cell:
    """One operator on one target."""

    result: Result

    @property
    def tally(self) -> Counter[str]:
        return Counter(score.status if score.status in STATES else "wrong" for score in self.result.scores)

    @property
    def state(self) -> str:
        """An operator is unsupported only if the target ran none of its cases."""
        tally = self.tally
        return next((state for state in ("wrong", "crashed", "right", *STATES) if tally[state]), "not run")

    @property
    def text(self) -> str:
        """Such as "20 of 44 wrong"."""
        return f"{self.tally[self.state]} of {self.result.total} {self.state}" if self.tally else self.state

    @property
    def brief(self) -> str:
        return self.state if self.state == "unsupported" else f"{self.tally[self.state] or ''} {self.state}".lstrip()

    @property
    def faults(self) -> list[Cause]:
        return [cause for cause in wording.causes(self.result) if cause.first.is_fault]

    @property
    def misreadings(self) -> set[str]:
        """The explanations that are faulty readings."""
        return {cause.first.explanation for cause in self.faults if cause.first.behaves_as_if}

    def gist(self, said: Collection[str] = ()) -> str:
        """The cause of the most faults, other than the explanations that have been `said` already."""
        if not (faults := self.faults):
            return self.result.error.partition("\n")[0]
        first = max(faults, key=lambda cause: (cause.first.explanation not in said, len(cause.findings))).first
        gist = (f"as if {first.behaves_as_if}" if first.behaves_as_if else first.explanation) or (
            f"wrong values {first.attributes}" if first.mismatch else first.message
        )
        return "as shipped, " * (first.kind == "optimizer" and "as shipped" not in gist) + gist


@dataclass(frozen=True)
class Matrix:
    targets: list[str]
    """With their versions."""
    rows: dict[str, list[Cell]]
    """By operator, a cell for each target."""

    @staticmethod
    def of(report: Report) -> "Matrix":
        """Results come target by target. One that failed may not know its target's version, so it goes by position."""
        rows: dict[str, list[Cell]] = {}
        for result in report.results:
            rows.setdefault(result.model, []).append(Cell(result))
        columns = zip(*rows.values(), strict=True)
        return Matrix(
            [max((wording.target_label(cell.result) for cell in column), key=len) for column in columns], rows
        )

    def widespread(self, index: int) -> dict[str, int]:
        """The explanations that hold for many of a target's operators, such as a lower precision, and for how many."""
        held = Counter(text for cell in self.column(index) for text in cell.misreadings)
        return {text: number for text, number in held.most_common() if number >= _WIDESPREAD}

    def column(self, index: int) -> list[Cell]:
        return [cells[index] for cells in self.rows.values()]

    @property
    def headline(self) -> str:
        if len(self.targets) == 1:
            return f"{self.targets[0]}: {outcome(self.column(0))}"
        return f"{count(len(self.targets), 'target')}: {outcome(map(most_urgent, self.rows.values()))}"


def most_urgent(cells: Iterable[Cell]) -> Cell:
    return min(cells, key=lambda cell: URGENCY.index(cell.state))


def outcome(cells: Iterable[Cell]) -> str:
    """Such as "faults in 41 of 200 operators and 3 of 29 chains"."""
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault("chain" if "+" in cell.result.model else "operator", []).append(cell)
    for prefix, states in ("faults", ("wrong", "crashed")), ("no fault", ("right",)):
        numbers = {noun: sum(cell.state in states for cell in group) for noun, group in groups.items()}
        if parts := [f"{number} of {count(len(groups[noun]), noun)}" for noun, number in numbers.items() if number]:
            return f"{prefix} in {' and '.join(parts)}"
    return "nothing was judged"


def describe_cases(cells: Iterable[Cell]) -> str:
    tally = sum((cell.tally for cell in cells), Counter[str]())
    parts = ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally[state])
    return f"{count(tally.total(), 'case')}: {parts}" if parts else "no case was run"
