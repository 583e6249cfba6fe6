"""Names for the tensors and nodes that are added to a model."""

import itertools

from refinterp.model.graph import Model, subgraphs
from refinterp.model.wiring import all_nodes, initializer_names


class Names:
    def __init__(self, model: Model) -> None:
        nodes = list(all_nodes(model.proto.graph.node))
        graphs = [model.proto.graph, *(graph for node in nodes for _, graph in subgraphs(node))]
        self._taken = {*model.weights, *(name for node in nodes for name in (node.name, *node.output))}
        self._taken.update(
            name for graph in graphs for name in (*initializer_names(graph), *(i.name for i in graph.input))
        )

    def fresh(self, wanted: str) -> str:
        choices = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
        name = next(name for name in choices if name not in self._taken)
        self._taken.add(name)
        return name
