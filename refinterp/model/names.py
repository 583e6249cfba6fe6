"""Names for the tensors and nodes that are added to a model."""

import itertools
from collections.abc import Iterable

from refinterp.model.graph import Model, subgraphs
from refinterp.model.wiring import all_nodes, initializer_names


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    @classmethod
    def of(cls, model: Model) -> "Names":
        """Apart from those of the model's tensors and nodes, at any depth."""
        nodes = list(all_nodes(model.proto.graph.node))
        graphs = [model.proto.graph, *(graph for node in nodes for _, graph in subgraphs(node))]
        given = (name for graph in graphs for name in (*initializer_names(graph), *(i.name for i in graph.input)))
        return cls([*model.weights, *given, *(name for node in nodes for name in (node.name, *node.output))])

    def fresh(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return name
