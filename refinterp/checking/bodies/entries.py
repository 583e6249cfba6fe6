"""The subgraphs of a node as models of their own, with the values that they start from."""

from collections import ChainMap
from dataclasses import dataclass

import numpy as np
import onnx

from refinterp.model.extract import boundary, extract
from refinterp.model.graph import Model, Node
from refinterp.model.values import Data, Trace, narrow
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.plan import Body


@dataclass(frozen=True)
class Entry:
    """One execution of a subgraph."""

    label: str
    model: Model
    feeds: dict[str, Data]


def entries(oracle: Oracle, node: Node, values: Trace) -> list[Entry] | None:
    """Iterations 1, 2, 4, 8 and so on, and the last, on the oracle's values. None if the oracle can't run the node."""
    kept: list[tuple[Body, Scope]] = []
    count = 0

    def watch(body: Body, scope: Scope) -> None:
        nonlocal count
        if body.owner is node:
            if count & (count - 1):  # the previous one was only kept in case it was the last
                kept.pop()
            kept.append((body, dict(scope)))
            count += 1

    evaluation = Evaluation(on_subgraph=watch)
    outcomes = list(oracle.expect([node], values, node.writes, allowances=False, evaluation=evaluation))
    if any(outcome.error for outcome in outcomes):
        return None
    return [entry_of(oracle.model, body, scope) for body, scope in kept]


def forced_entries(oracle: Oracle, node: Node, values: Trace) -> list[Entry]:
    """For an If, the branch that it does not take, and for a Loop its first iteration, if the oracle can run that."""
    steering = {name: np.asarray(values.get(name, oracle.model.weights.get(name))) for name in node.inputs[:2] if name}
    if node.op_type == "If":
        forced = {name: ~x for name, x in steering.items()}
    else:
        forced = {name: np.ones_like(x) for name, x in steering.items() if node.op_type == "Loop"}
    return entries(oracle, node, ChainMap(forced, dict(values))) or []


def entry_of(outer: Model, body: Body, scope: Scope) -> Entry:
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in body.linker.opsets.items()]
    proto = onnx.ModelProto(ir_version=max(outer.proto.ir_version, 4), opset_import=opsets)
    proto.functions.extend(outer.proto.functions)
    proto.graph.node.extend(body.graph.node)
    weights = {name: outer.weights[name] for name in body.owner.reads if name in outer.weights} | body.weights
    loose = Model(proto, weights)
    values = {name: narrow(scope[name]) for name in boundary(loose.nodes) if name not in weights}
    model = extract(loose, loose.nodes, values, dict.fromkeys(name for name in body.outputs if name in loose.producers))
    return Entry(body.label, model, values)
