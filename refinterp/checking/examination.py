"""The steps of a check, in order, for one model on one running target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from refinterp.checking.descend import entries
from refinterp.checking.nodes import judge_exposed
from refinterp.checking.optimiser.faults import Shipped
from refinterp.diagnosis.problem import Problem, changed_on_the_way
from refinterp.judge.judgement import Judgement
from refinterp.model.graph import Node, subgraphs
from refinterp.model.lowering import Lowering
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle
from refinterp.results import bluntest
from refinterp.targets.interface import Target
from refinterp.targets.runner import Runner


@dataclass(frozen=True)
class Examination:
    """What is known once a target's tensors have been judged."""

    trace: Trace
    judgements: Mapping[Node, Judgement]
    """For every node of a segment that was traced, the judgement of that segment."""
    problems: list[Problem]
    notes: list[str]
    outputs: Trace = field(default_factory=dict)
    """Holds the model's outputs as its users get them, as far as they could be had."""
    lowerings: Sequence[Lowering] = ()
    """The lower precisions that were admitted."""
    as_shipped: Sequence[Judgement] = ()
    """Those of the optimised model's segments that passed."""

    @property
    def segments(self) -> list[Judgement]:
        """Each segment's judgement once, those as shipped included."""
        return [*{judgement.node: judgement for judgement in self.judgements.values()}.values(), *self.as_shipped]

    @property
    def sharpness(self) -> float | None:
        return bluntest(judgement.sharpness for judgement in self.segments)


def examine(oracle: Oracle, target: Target, feeds: Trace, sizes: Mapping[Node, int], repeat: int | None) -> Examination:
    oracle = oracle.admitting(target.lowerings(optimize=False))
    runner = Runner(oracle, target)
    exposed = judge_exposed(runner, feeds, sizes)
    shipped = Shipped(runner, exposed, repeat)
    as_shipped = shipped.check()
    problems = sorted([*exposed.problems.values(), *as_shipped], key=lambda p: oracle.model.position[p.nodes[0]])
    problems = [inner for problem in problems for inner in _inside(problem, target, repeat) or [problem]]
    problems.extend(changed_on_the_way(oracle, feeds, exposed.values))
    notes, outputs = exposed.notes + shipped.notes, shipped.outputs or exposed.values
    lowerings = (shipped.oracle if shipped.judgements else oracle).lowerings
    return Examination(exposed.values, exposed.judgements, problems, notes, outputs, lowerings, shipped.judgements)


def _inside(problem: Problem, target: Target, repeat: int | None) -> list[Problem]:
    """The nodes within a control-flow node or a function that account for its problem."""
    node = problem.nodes[0]
    is_call = any((f.domain, f.name) == (node.domain, node.op_type) for f in problem.oracle.model.proto.functions)
    if len(problem.nodes) > 1 or problem.kind == "unchecked" or not (is_call or any(subgraphs(node.proto))):
        return []
    found: dict[tuple[str, ...], Problem] = {}
    for entry in entries(problem.oracle, node, problem.trace):
        for inner in examine(problem.oracle.of(entry.model), target, entry.feeds, {}, repeat).problems:
            inner = replace(inner, path=f"{node.name}/{entry.label}/{inner.path}")
            if inner.kind != "unchecked" and (inner.kind == "unsupported") == (problem.kind == "unsupported"):
                found.setdefault(inner.names, inner)
        if found and problem.kind in ("crashed", "unsupported"):
            break
    return list(found.values())
