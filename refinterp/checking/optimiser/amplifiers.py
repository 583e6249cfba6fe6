"""Where to cut a graph so that rounding can't grow into a large difference.

Honest runs of a speech or int8 model can differ by tens of per cent, because some nodes turn a last-bit change into a
whole step. With the inputs of those nodes exposed, the segments between them can be judged tightly.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from refinterp.model.dtypes import is_float
from refinterp.model.graph import Model, Node
from refinterp.model.values import Trace, tensors_in, widen
from refinterp.oracle.allowances.rules import Edge, Rule
from refinterp.targets.runner import Runner

_LARGE_ANGLE = 50.0


def amplifier_cuts(runner: Runner, nodes: Iterable[Node], rules: Mapping[Node, Rule], values: Trace) -> set[str]:
    """The tensors to expose. Only those that carry a rounding error need it."""
    cuts, inexact = set[str](), set[str]()
    for node in nodes:
        rule, inputs = rules[node], runner.inputs_of(node)
        cuts.update(inexact.intersection(_amplified(runner.model, node, rule, values)))
        if rule.objection is not None:  # it has many right results, so it can only be judged by itself
            cuts.update(inputs, node.writes)
        inexact -= cuts
        if rule.requantises:
            cuts.update(node.writes)  # exposing the input would undo the very fusions that need judging
        elif node.op_type not in ("Shape", "Size") and (rule.kind != "exact" or inexact.intersection(inputs)):
            inexact.update(name for name in node.writes if _holds_floats(name, values))
    return cuts


def _amplified(model: Model, node: Node, rule: Rule, values: Trace) -> Iterable[str]:
    if rule.requantises or (node.op_type.startswith("Cast") and _holds_floats(node.writes[0], values)):
        return ()
    if node.op_type == "IsNaN":  # the NaN arises earlier, so a cut here would only undo fusions
        return ()
    if rule.edge in (Edge.JUMP, Edge.ORDER) or node.op_type == "DynamicQuantizeLinear":
        return node.reads
    if node.op_type in ("Sin", "Cos", "Tan") and np.any(np.abs(widen(values.get(node.reads[0], 0))) > _LARGE_ANGLE):
        return node.reads
    if node.op_type == "Atan" and (ratio := model.producers.get(node.reads[0])) and ratio.op_type == "Div":
        return ratio.reads  # a phase: it turns freely where the magnitude is small
    return ()


def _holds_floats(name: str, values: Trace) -> bool:
    return any(is_float(tensor.dtype) for tensor in tensors_in(values.get(name)))
