"""A conformance report as an operator-by-target matrix, and its sentences."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from refinterp.report import wording
from refinterp.report.wording import Cause
from refinterp.results import GRAPHS, Report, Result, harm_rank
from refinterp.text import count

STATES = ("right", "wrong", "unsupported", "crashed", "unchecked")
"""What became of a case. Wrong as shipped and nondeterministic count as wrong."""
URGENCY = ("wrong", "crashed", "not run", "unchecked", "partly run", "unsupported", "right")
"""What became of an operator."""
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
        """An operator is right only if at least half of its cases are, and unsupported only if none ran."""
        tally = self.tally
        state = next((state for state in ("wrong", "crashed", "right", *STATES) if tally[state]), "not run")
        return "partly run" if state == "right" and 2 * tally["right"] < tally.total() else state

    @property
    def text(self) -> str:
        """Such as "20 of 44 wrong, 3 crashed"."""
        tally, state, total = self.tally, self.state, self.result.total
        if state == "partly run":
            return f"only {tally['right']} of {total} judged"
        crashes = f", {tally['crashed']} crashed" * (state == "wrong" and tally["crashed"] > 0)
        return f"{tally[state]} of {total} {state}{crashes}" if tally else state

    @property
    def brief(self) -> str:
        counted = [f"{self.tally[state]} {state}" for state in ("wrong", "crashed") if self.tally[state]]
        return ", ".join(counted) or (f"{self.tally['right']} right" if self.state == "right" else self.state)

    @property
    def faults(self) -> list[Cause]:
        return [cause for cause in wording.causes(self.result) if cause.first.is_fault]

    @property
    def misreadings(self) -> set[str]:
        """The explanations that are faulty readings."""
        return {cause.first.explanation for cause in self.faults if cause.first.behaves_as_if}

    def worst(self, said: Collection[str] = ()) -> Cause | None:
        """The most harmful cause, if possible other than the explanations that have been `said` already."""
        return min(self.faults, key=lambda cause: self.rank(cause, said), default=None)

    def rank(self, cause: Cause, said: Collection[str] = ()) -> tuple[bool, int, bool, float]:
        """A key by which what to fix first sorts first. A chain's wrong node mostly repeats its operator's fault."""
        repeats = cause.first.explanation in said or ("+" in self.result.model and cause.first.kind != "optimizer")
        order = -len(cause.findings) / self.result.total if cause.first.harm else cause.first.cause
        return repeats, harm_rank(cause.first), cause.first.kind == "crashed", order

    def gist(self, said: Collection[str] = ()) -> str:
        """What the worst cause is."""
        if (worst := self.worst(said)) is None:
            return self.result.error.partition("\n")[0]
        first = worst.first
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
        """Results come target by target. One that failed may not know its target's version, so that can't tell."""
        columns: list[dict[str, Result]] = []
        for result in report.results:
            if not columns or result.model in columns[-1] or not _is_of(result, columns[-1].values()):
                columns.append({})
            columns[-1][result.model] = result
        rows = {
            name: [Cell(column.get(name) or Result(name, "", unit="case")) for column in columns]
            for name in dict.fromkeys(result.model for result in report.results)
        }
        return Matrix([max(map(wording.target_label, column.values()), key=len) for column in columns], rows)

    def to_fix(self, index: int) -> list[tuple[str, Cause]]:
        """A target's causes with their operators, the most harmful first."""
        said, cells = self.widespread(index), self.column(index)
        ranked = sorted(((cell, cause) for cell in cells for cause in cell.faults), key=lambda p: p[0].rank(p[1], said))
        return [(cell.result.model, cause) for cell, cause in ranked]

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


def _is_of(result: Result, column: Iterable[Result]) -> bool:
    return all(other.target == result.target for other in column)


def most_urgent(cells: Iterable[Cell]) -> Cell:
    return min(cells, key=lambda cell: URGENCY.index(cell.state))


def outcome(cells: Iterable[Cell]) -> str:
    """Such as "faults in 41 of 200 operators and 3 of 29 chains"."""
    groups: dict[str, list[str]] = {}
    is_any_judged = False
    for cell in cells:
        is_any_judged |= cell.result.judged > 0
        if cell.result.model == GRAPHS:
            groups["graph"] = list(cell.tally.elements())
        else:
            groups.setdefault("chain" if "+" in cell.result.model else "operator", []).append(cell.state)
    for prefix, states in ("faults", ("wrong", "crashed")), ("no fault", ("right",)):
        numbers = {noun: sum(state in states for state in group) for noun, group in groups.items()}
        if parts := [f"{number:,} of {count(len(groups[noun]), noun)}" for noun, number in numbers.items() if number]:
            return f"{prefix} in {' and '.join(parts)}"
    return "no fault in the few cases that ran" if is_any_judged else "nothing was judged"


def describe_cases(cells: Iterable[Cell]) -> str:
    tally = sum((cell.tally for cell in cells), Counter[str]())
    parts = ", ".join(f"{tally[state]:,} {state}" for state in STATES if tally[state])
    return f"{count(tally.total(), 'case')}: {parts}" if parts else "no case was run"
