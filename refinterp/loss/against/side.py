"""One of the two models, with its constants worked out once."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from refinterp.loss.against.unfusing import unfused
from refinterp.loss.mixture import NodeStep, all_off
from refinterp.model.analysis import constant_nodes, shape_arithmetic
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Model, Node
from refinterp.model.values import Typed, typed
from refinterp.oracle.call import Call
from refinterp.oracle.context import Scope
from refinterp.oracle.plan import Linker, walk


@dataclass(frozen=True, eq=False)
class Side:
    model: Model
    steps: Mapping[Node, NodeStep]
    constants: Scope
    added: Container[str] = ()
    """The results of the nodes that spell out an integer operator."""

    @classmethod
    def original(cls, model: Model) -> "Side":
        linker = Linker.of(model)
        return cls._of(model, {node: linker.bind(node) for node in model.nodes if node.writes}, declared=False)

    @classmethod
    def lowered(cls, model: Model) -> "Side":
        linker, small = Linker.of(model), {name: typed(x) for name, x in model.weights.items() if x.ndim <= 1}
        for node in (node for node in model.nodes if node.op_type == "Constant" and node.writes):
            [small[node.writes[0]]] = NodeStep(linker.bind(node)).run({}, all_off())
        spelt = unfused(model, small)
        return cls._of(spelt.model, spelt.calls(), spelt.added, declared=True)

    @classmethod
    def _of(cls, model: Model, calls: Mapping[Node, Call], added: Container[str] = (), *, declared: bool) -> "Side":
        sizes, fixed = shape_arithmetic(model.nodes, model.weights), constant_nodes(model)
        steps = {node: NodeStep(call, follows_type=node in sizes) for node, call in calls.items()}
        constants = {name: typed(array) for name, array in model.weights.items()}
        evaluate([step for node, step in steps.items() if node in fixed], constants, declared=declared)
        return cls(model, steps, constants, added)

    def segment(self, name: str, known: Container[str]) -> list[Node]:
        """The nodes that compute a tensor from the known ones and the constants."""
        return [] if name in self.constants else ancestors(self.model, [name], _Either(known, self.constants))

    def folded_into(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes that compute their constants."""
        return ancestors(self.model, [name for name in boundary(nodes) if name in self.constants], ())

    def stored_for(self, nodes: Sequence[Node]) -> dict[str, Typed]:
        """The weights and the Constants' values that the nodes rest on."""
        whole = [node for node in (*self.folded_into(nodes), *nodes) if node.op_type != "Constant"]
        return {name: self.constants[name] for name in boundary(whole) if name in self.constants}


def evaluate(steps: Iterable[NodeStep], scope: Scope, *, declared: bool = False, given: Container[str] = ()) -> None:
    """A `given` tensor stays as it is, though its node runs for the sake of another result."""
    switches = all_off(declared=declared)

    def results(step: NodeStep) -> list[Typed]:
        pairs = zip(step.outputs, step.run(scope, switches), strict=False)
        return [scope[name] if name in given else value for name, value in pairs]

    for _ in walk(dict.fromkeys(steps, ()), scope, results):
        pass


def reads_among(nodes: Iterable[Node], known: Container[str]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name in known))


@dataclass(frozen=True)
class _Either:
    first: Container[str]
    second: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.first or name in self.second
