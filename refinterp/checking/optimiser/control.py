"""A control run, which tells whether a lead is the optimiser's doing before it is shrunk.

A segment stands out from the same one in the unoptimised run, whose inputs differ in their last bits. A quantiser's tie
can fall one way on these inputs and the other way on those, and then the optimiser has no part in the difference.
"""

from refinterp.checking.optimiser.leads import Lead, is_outstanding, is_suspicious
from refinterp.checking.optimiser.runs import OptimisedRuns
from refinterp.judge.compare import plain_errors
from refinterp.judge.segments import segment_of
from refinterp.judge.verdicts import judge
from refinterp.model.extract import boundary
from refinterp.model.values import same, typed
from refinterp.targets.interface import TargetFailure


def is_due_to_its_inputs(lead: Lead, runs: OptimisedRuns) -> bool:
    """The segment runs unoptimised on the lead's own inputs. Each node must be right, and the optimised result so near
    to that run's that the difference would be no lead by itself."""
    runner, plain = runs.runner, lead.plain
    segment = segment_of(runner.oracle, lead.judgement.node, lead.trace)
    if plain is None or same((name for name in boundary(segment) if name in lead.trace), lead.trace, runs.values):
        return False
    nodes = runs.live(segment)
    try:
        control = runner.run_exposed(nodes, {**runs.values, **lead.trace})
    except TargetFailure:
        return False
    left = plain_errors(plain.tensor, lead.trace[plain.tensor], typed(control.get(plain.tensor)))
    if left is None or is_outstanding(left, plain) or is_suspicious(left, plain):
        return False
    return all(judgement.status == "right" for judgement in judge(runner.oracle, control, runner.results_of(nodes)))
