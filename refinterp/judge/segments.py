"""Holds each traced tensor against the oracle, run on the traced tensors that come before it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from refinterp import progress
from refinterp.judge.compare import BLUNT, compare, malformation, plain_errors
from refinterp.judge.judgement import Comparison, Judgement
from refinterp.judge.twin import MARGIN
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node
from refinterp.model.values import Data, Trace, Typed, widen
from refinterp.oracle import kernels
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import NeedsBound, Oracle, Outcome


def segment_of(oracle: Oracle, node: Node, trace: Collection[str]) -> list[Node]:
    """The nodes that compute `node`'s outputs from traced tensors."""
    return ancestors(oracle.model, node.writes, trace)


def screen(
    oracle: Oracle, trace: Trace, outputs: Collection[str], evaluation: Evaluation | None = None
) -> list[Judgement]:
    """The cheap test: one evaluation, and the allowance of each segment's last node. Nothing is forgiven."""
    found = outcomes(oracle, trace, outputs, evaluation or Evaluation(), sample=False)
    return [verdict_on(oracle, outcome, trace, outputs) for outcome in found]


def triage(oracle: Oracle, trace: Trace, outputs: Collection[str]) -> Iterator[Judgement]:
    """`screen`, step by step. A segment of several nodes needs its twin in any case, so it is not evaluated."""
    model, wanted, alone = oracle.model, set(outputs), set[str]()
    for node in {model.producers[name]: None for name in outputs if name in model.producers}:
        names = [name for name in node.writes if name in wanted]
        if any(name in model.producers and name not in trace for name in node.reads):
            yield Judgement(node, "undecided", tuple(map(Comparison, names)))
        else:
            alone.update(names)
    for outcome in outcomes(oracle, trace, alone, Evaluation(), sample=False):
        yield verdict_on(oracle, outcome, trace, alone)


def glance(
    oracle: Oracle, trace: Trace, outputs: Collection[str], is_notable: Callable[[Comparison], bool] | None = None
) -> Iterator[Judgement]:
    """`screen` for a search, step by step. It doesn't locate the errors of what is undecided.

    A segment gets no comparisons if `is_notable` rejects its plain errors, which spares working out its allowance.
    """
    wanted, notable = set(outputs), set[str]()

    def needs_bound(name: str, value: Typed) -> bool:
        if name not in wanted:
            return False
        if is_notable is None or (errors := plain_errors(name, trace[name], value)) is None or is_notable(errors):
            notable.add(name)
        return name in notable

    for outcome in outcomes(oracle, trace, wanted, Evaluation(), sample=False, needs_bound=needs_bound):
        if outcome.error or not notable.isdisjoint(outcome.node.writes):
            yield verdict_on(oracle, outcome, trace, wanted, locate=outcome.complete)
        else:
            yield Judgement(outcome.node, "undecided")


def completed(oracle: Oracle, trace: Trace, screened: Sequence[Judgement]) -> list[Judgement]:
    """With what is undecided held against its twin, in the order of the graph. Nothing is forgiven."""
    undecided = {name for judgement in screened if judgement.status == "undecided" for name in judgement.tensors}
    sampled = {judgement.node: judgement for judgement in sample(oracle, trace, undecided)}
    found = (sampled.get(judgement.node, judgement) for judgement in screened)
    return sorted(found, key=lambda judgement: oracle.model.position[judgement.node])


def sample(
    oracle: Oracle, trace: Trace, outputs: Collection[str], evaluation: Evaluation | None = None
) -> list[Judgement]:
    """Both tests against each segment's twin. Nothing is forgiven."""
    found = outcomes(oracle, trace, outputs, evaluation or Evaluation(), sample=True)
    return [verdict_on(oracle, outcome, trace, outputs) for outcome in found]


def decide(oracle: Oracle, trace: Trace, outputs: Collection[str], evaluation: Evaluation) -> Judgement:
    """For the outputs of one node. Its segment is sampled only if it has to be."""
    return verdict_on(oracle, outcome_of(oracle, trace, outputs, evaluation), trace, outputs)


def outcome_of(oracle: Oracle, trace: Trace, outputs: Collection[str], evaluation: Evaluation) -> Outcome:
    """The complete expectations for the outputs of one node."""
    if len(ancestors(oracle.model, outputs, trace)) == 1:
        [outcome] = outcomes(oracle, trace, outputs, evaluation.afresh(), sample=False)
        if outcome.complete:
            return outcome
    [outcome] = outcomes(oracle, trace, outputs, evaluation.afresh(), sample=True)
    return outcome


def outcomes(
    oracle: Oracle,
    trace: Trace,
    outputs: Collection[str],
    evaluation: Evaluation,
    *,
    sample: bool,
    needs_bound: NeedsBound | None = None,
) -> Iterator[Outcome]:
    wanted = set(outputs)
    nodes = ancestors(oracle.model, wanted, trace)
    position = {node: index for index, node in enumerate(nodes)}
    for outcome in oracle.expect(nodes, trace, wanted, sample=sample, evaluation=evaluation, needs_bound=needs_bound):
        if len(nodes) > 1:
            progress.working("running the twin" if sample else "judging", position[outcome.node], len(nodes))
        yield outcome


def verdict_on(
    oracle: Oracle,
    outcome: Outcome,
    trace: Trace,
    outputs: Collection[str],
    margin: float = MARGIN,
    *,
    locate: bool = True,
) -> Judgement:
    node, rule = outcome.node, outcome.rule
    got = {name: trace[name] for name in node.writes if name in outputs}
    if outcome.error is not None:
        return Judgement(node, "unchecked", tuple(map(Comparison, got)), str(outcome.error), error=outcome.error)
    if rule.random or rule.objection is not None:
        with kernels.using(oracle.device):
            return _verdict_without_values(outcome, got)
    comparisons = tuple(
        compare(name, data, outcome.expected[name], margin, locate=locate) for name, data in got.items()
    )
    if not outcome.complete:
        return Judgement(node, "undecided", comparisons, rule=rule)
    if not all(comparison.passed for comparison in comparisons):
        return Judgement(node, "wrong", comparisons, rule=rule)
    if all(comparison.vacuous for comparison in comparisons):
        return Judgement(node, "unchecked", comparisons, _why_vacuous(comparisons[0]), rule)
    return Judgement(node, "right", comparisons, rule=rule)


def _why_vacuous(comparison: Comparison) -> str:
    if comparison.open:
        return "nothing constrains its elements, since the spec leaves them open"
    return f"an honest result can be so far off that an error of {BLUNT:.0%} would pass"


def _verdict_without_values(outcome: Outcome, got: Mapping[str, Data]) -> Judgement:
    """Many results are right, so the rule itself says whether this is one of them."""
    node, rule = outcome.node, outcome.rule
    comparisons = tuple(map(Comparison, got))
    if rule.objection is None or outcome.step is None:
        return Judgement(node, "unchecked", comparisons, "it has a random operator inside", rule)
    reason = next(filter(None, (malformation(data, outcome.expected[name]) for name, data in got.items())), None)
    reason = reason or rule.objection(outcome.step, [widen(got.get(name)) for name in node.outputs])
    if reason and not outcome.from_known:
        return Judgement(node, "unchecked", comparisons, "it has many right results, and its inputs are unknown", rule)
    return Judgement(node, "wrong" if reason else "right", comparisons, reason or "", rule)
