"""The subgraphs of a node as models of their own, so that a fault in If, Loop or Scan can be named inside it."""

from collections.abc import Iterator
from dataclasses import dataclass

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


def entries(oracle: Oracle, node: Node, trace: Trace) -> Iterator[Entry]:
    """Iterations 1, 2, 4, 8 and so on, and the last, each on the oracle's values."""
    kept: list[tuple[Body, Scope]] = []
    count = 0

    def watch(body: Body, scope: Scope) -> None:
        nonlocal count
        if body.owner is node:
            if count & (count - 1):  # the previous one was only kept in case it was the last
                kept.pop()
            kept.append((body, dict(scope)))
            count += 1

    for _ in oracle.expect([node], trace, (), allowances=False, evaluation=Evaluation(on_subgraph=watch)):
        pass
    for body, scope in kept:
        if body.graph.node:
            yield _entry(oracle.model, body, {name: narrow(value) for name, value in scope.items()})


def _entry(outer: Model, body: Body, values: dict[str, Data]) -> Entry:
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in body.linker.opsets.items()]
    proto = onnx.ModelProto(ir_version=max(outer.proto.ir_version, 4), opset_import=opsets)
    proto.functions.extend(outer.proto.functions)
    proto.graph.node.extend(body.graph.node)
    loose = Model(
        proto, {name: outer.weights[name] for name in body.owner.reads if name in outer.weights} | body.weights
    )
    model = extract(loose, loose.nodes, values, dict.fromkeys(name for name in body.outputs if name in loose.producers))
    return Entry(body.label, model, {name: values[name] for name in boundary(loose.nodes) if name in model.inputs})
