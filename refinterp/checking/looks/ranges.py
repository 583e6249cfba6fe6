"""Values that a search makes up can go beyond what a node is defined for. Honest targets then differ."""

from collections.abc import Sequence

import numpy as np

from refinterp.diagnosis.caveats import overflows_by_definition
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.diagnosis.survey import overflow_in
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, precision
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node
from refinterp.model.values import Typed
from refinterp.oracle.allowances.rules import Step
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope
from refinterp.tensors.generation.attention import MICROSOFT, slots_of

_SQUARED = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}
"""How many of an operator's first inputs are added up and squared."""


def is_out_of_range(problem: Problem) -> bool:
    """Whether no target is to blame for this result. Nodes in bodies count too. A crash is never excused."""
    if problem.judgement is None:
        return False
    oracle, in_bodies = problem.oracle, list[bool]()

    def watch(call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        results = call.run(inputs, scope, evaluation)
        step = call.step(inputs, results, evaluation)
        in_bodies.append(overflow_in(step)[0] is not None or _overwhelms(call.node, step))
        return results

    nodes, watched = ancestors(oracle.model, shown_by(problem), problem.trace), Evaluation(perform=watch)
    with np.errstate(all="ignore"):
        outcomes = oracle.expect(nodes, problem.trace, oracle.model.producers, allowances=False, evaluation=watched)
        outer = [_overwhelms(outcome.node, outcome.step) for outcome in outcomes if outcome.step]
    return any(outer) or any(in_bodies) or overflows_by_definition(problem)


def _overwhelms(node: Node, step: Step) -> bool:
    return _overwhelms_attention(node, step) or _overwhelms_normalisation(node, step)


def _overwhelms_normalisation(node: Node, step: Step) -> bool:
    """onnxruntime's simplified normalisations have no function body either. They became RMSNormalization.

    Its body squares each element in float32, or in float64 for that type, and that overflows beyond the root of the
    largest number.
    """
    operands = _SQUARED.get(node.op_type, 0)
    root = precision(FLOAT64 if step.dtype == FLOAT64 else FLOAT32).largest ** 0.5
    return any((np.abs(step.input(slot)) >= root).any() for slot in range(operands))


def _overwhelms_attention(node: Node, step: Step) -> bool:
    """onnxruntime's attention operators have no function body that would show what happens inside them.

    Their scores are products of tokens, which overflow once a token is beyond the root of the largest number. And a
    NaN or an infinity in a hidden key spoils a row where the mask is added to the scores, but not where the key is
    skipped. Their documents permit both.
    """
    if node.domain != MICROSOFT or not node.op_type.endswith("Attention"):
        return False
    slots, root = slots_of(node), precision(step.dtype).largest ** 0.5
    tokens = [x for slot in (*slots.tokens, *slots.pasts) if (x := step.input(slot)) is not None and is_float(x.dtype)]
    return any((np.abs(x) >= root).any() or (np.isnan(x).any() and np.isnan(step.result).any()) for x in tokens)
