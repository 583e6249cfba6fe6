"""Where to cut a graph so that a fusion's error is seen near the place where it arises.

A cut undoes the fusions across it. So there are two sets of cuts with no tensor in common, and any two neighbours stay
together in one of them. Longer fusions nearly always have one of two forms, and each set leaves one form whole.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from refinterp.model.dtypes import is_float
from refinterp.model.graph import Node
from refinterp.model.values import Trace
from refinterp.oracle.allowances.rules import Edge, Rule
from refinterp.targets.runner import Runner

_MOST_ROUNDINGS = 16
"""Nodes that round, one after another, in a window. A layer normalisation that is spelt out has nine."""
_MOST_PRODUCTS = 4
"""Matrix products, one after another, in a window. Attention with its projections has four."""


def window_cuts(runner: Runner, nodes: Sequence[Node], rules: Mapping[Node, Rule], values: Trace) -> list[set[str]]:
    """The sets of tensors to expose, each in a run of its own."""
    inputs = {node: [name for name in runner.inputs_of(node) if _can_cut(runner, name, values)] for node in nodes}
    products = {node for node in nodes if any(map(runner.oracle.multiplies_matrices, runner.segment(node)))}
    rounding = {node for node in nodes if rules[node].kind != "exact"}

    # A product with all that follows it, up to the next one: a bias, an activation, a normalisation, a softmax.
    before_products = {name for node in products for name in inputs[node]}
    before_products |= _to_limit_depth(inputs, rounding, _MOST_ROUNDINGS, before_products, set())

    # Whole blocks, with what leads into their products. They also end before a Relu or a Clip, which discards errors.
    blocks = {name for node in nodes if rules[node].edge is Edge.KINK for name in inputs[node]}
    blocks |= {node.writes[0] for node in nodes if node not in products and _joins(node, inputs[node], values)}
    blocks -= before_products
    blocks |= _to_limit_depth(inputs, products, _MOST_PRODUCTS, blocks, before_products)
    blocks |= _to_limit_depth(inputs, rounding, 2 * _MOST_ROUNDINGS - 1, blocks, before_products)
    inner = {name for names in inputs.values() for name in names}
    return [cuts & inner for cuts in (before_products, blocks) if cuts & inner]


def _can_cut(runner: Runner, name: str, values: Trace) -> bool:
    """A quantised graph is cut at its integers already. A cut between those would give kernels that it never uses."""
    model, data = runner.model, values.get(name)
    producer = model.producers.get(name)
    if producer is None or producer in runner.constants or producer in runner.withheld or name in model.outputs:
        return False
    is_quantised = producer.op_type == "DequantizeLinear" or _leads_to_quantiser(runner, name)
    return isinstance(data, np.ndarray) and is_float(data.dtype) and not is_quantised


def _leads_to_quantiser(runner: Runner, name: str) -> bool:
    readers = runner.model.consumers.get(name, ())
    return any(
        reader.op_type == "QuantizeLinear"
        or (reader.op_type in ("Relu", "Clip") and _leads_to_quantiser(runner, reader.writes[0]))
        for reader in readers
    )


def _joins(node: Node, inputs: Sequence[str], values: Trace) -> bool:
    """Whether two paths with tensors of its own shape meet at the node, as in a skip connection."""
    shape = getattr(values.get(node.writes[0]), "shape", None)
    return sum(values[name].shape == shape for name in inputs) > 1


def _to_limit_depth(
    inputs: Mapping[Node, Sequence[str]], counted: set[Node], most: int, cuts: set[str], barred: set[str]
) -> set[str]:
    """Further cuts, other than the `barred` ones, so that no path between two has more than `most` counted nodes."""
    depths, further = dict[str, int](), set[str]()
    for node, names in inputs.items():
        depth = max((depths.get(name, 0) for name in names), default=0) + (node in counted)
        for name in node.writes:
            if depth >= most and name not in barred:
                further.add(name)
            depths[name] = 0 if name in cuts or name in further else depth
    return further
