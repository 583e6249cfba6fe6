"""What a check of a native model on its own framework says of the conversion, for the targets that run the export."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from refinterp.checking.conclusion import Tally
from refinterp.checking.witness import Witness
from refinterp.diagnosis.problem import Problem
from refinterp.results import Caution, Finding


@dataclass(frozen=True)
class Conversion:
    witness: Witness
    own: Tally
    """From the check on the witness."""
    error: str = ""
    """Why there was no such check."""

    @property
    def faults(self) -> list[Problem]:
        return [problem for problem in self.own.problems.values() if problem.kind == "conversion"]

    def accounts_for(self, problem: Problem) -> bool:
        """Whether the problem is a conversion that is known in more detail."""
        known = {node for fault in self.faults for node in fault.nodes}
        return problem.kind == "conversion" and not known.isdisjoint(problem.nodes)

    def add_to(self, tally: Tally) -> None:
        """The tally is of a target that knows nodes, not layers. So the layer is named only as the source."""
        if self.error:
            tally.add("", findings=[Finding("unchecked", (), self._unjudged(self.error))])
            return
        for fault in self.faults:
            for input_set in self.own.input_sets.get((fault.kind, fault.names), [""]):
                tally.add(input_set, [replace(fault, labels=(), operators=())])
        tally.add("", self._gaps())
        tally.cautions += self._cautions()
        tally.tried.append(f"the conversion against {self.witness.name}")

    def _gaps(self) -> Iterator[Problem]:
        """The layers of which the framework showed no result that could be judged."""
        for problem in self.own.problems.values():
            if problem in self.witness.undecided:
                reason = "it gives another result than the export, and either may be at fault"
            elif problem.kind in ("conversion", "wrong") or problem.as_shipped or problem.trigger:
                continue
            else:
                reason = problem.message.replace("the target", "it", 1)
            yield Problem("unchecked", problem.oracle, problem.nodes, problem.trace, message=self._unjudged(reason))

    def _cautions(self) -> Iterator[Caution]:
        """A user who compares the two sees a difference here, so it is not passed over in silence."""
        name = self.witness.name
        message = f"{name} gives another result than the export, and is itself at fault; see --target {name}"
        for problem in self.own.problems.values():
            if problem.kind == "wrong" and problem not in self.witness.undecided:
                yield Caution("waived", tuple(node.name for node in problem.nodes[-1:]), message)

    def _unjudged(self, reason: str) -> str:
        return f"the conversion could not be judged against {self.witness.name}: {reason}"
