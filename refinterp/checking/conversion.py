"""What a check of a native model on its own framework says of the conversion, for the targets that run the export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from refinterp.checking.conclusion import Key, Tally
from refinterp.diagnosis.problem import Problem
from refinterp.results import Finding

_UNJUDGED = ("crashed", "unsupported", "unchecked")


@dataclass(frozen=True)
class Conversion:
    problems: Sequence[Problem] = ()
    gaps: Sequence[Finding] = ()
    """Where it could not be judged."""
    input_sets: Mapping[Key, dict[str, None]] = field(default_factory=dict)
    tried: Sequence[str] = ()

    def accounts_for(self, problem: Problem) -> bool:
        """Whether the problem is a conversion that is known in more detail."""
        known = {node for each in self.problems for node in each.nodes}
        return problem.kind == "conversion" and not known.isdisjoint(problem.nodes)

    def add_to(self, tally: Tally) -> None:
        tally.add("", self.problems, self.gaps)
        tally.input_sets |= self.input_sets
        tally.tried += self.tried


def conversion_in(own: Tally, framework: str) -> Conversion:
    """`own` is from the model's own framework. Its other faults say nothing of the export."""
    problems = {key: problem for key, problem in own.problems.items() if problem.kind == "conversion"}
    gaps = [
        _gap(framework, problem.message, problem.names)
        for problem in own.problems.values()
        if problem.kind in _UNJUDGED and not problem.trigger
    ]
    input_sets = {key: names for key, names in own.input_sets.items() if key in problems}
    return Conversion(list(problems.values()), gaps, input_sets, [f"the conversion against {framework}"])


def unjudged_conversion(framework: str, reason: str) -> Conversion:
    return Conversion(gaps=[_gap(framework, reason)])


def _gap(framework: str, reason: str, layers: tuple[str, ...] = ()) -> Finding:
    return Finding("unchecked", layers, f"the conversion could not be judged against {framework}: {reason}")
