"""A graph prepared once for many runs: its nodes bound, and each tensor's last use known."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeVar

import onnx

import refinterp.oracle.ops  # noqa: F401  (registers the operators)
from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model import work
from refinterp.model.analysis import AnyNode, last_uses, shape_arithmetic
from refinterp.model.functions import function_body
from refinterp.model.graph import Model, Node, canonical_domain, opsets_of, subgraphs
from refinterp.model.tensors import read_only, sparse_to_array, to_array
from refinterp.model.values import Tensor, Typed, narrow, typed
from refinterp.oracle.allowances.rules import by_sensitivity
from refinterp.oracle.call import Call, blaming
from refinterp.oracle.context import Evaluation, Scope, Subgraph
from refinterp.oracle.registry import Operator, resolve
from refinterp.oracle.sizes import KnownSizes

_MAX_NESTING = 48

Value = TypeVar("Value")


def walk(
    last_uses: Mapping[AnyNode, Iterable[str]], scope: dict[str, Value], evaluate: Callable[[AnyNode], Sequence[Value]]
) -> Iterator[AnyNode]:
    """The one evaluation loop. It yields each node once its results are in `scope`, and drops what is used up."""
    for node, used_up in last_uses.items():
        for name, value in zip(node.outputs, evaluate(node), strict=False):
            if name:
                scope[name] = value
        yield node
        for name in used_up:
            scope.pop(name, None)


class Linker:
    """Binds the nodes of one model, each only once."""

    def __init__(self, opsets: Mapping[str, int], functions: Iterable[onnx.FunctionProto], depth: int = 0) -> None:
        self.opsets = opsets
        self._functions = {(canonical_domain(f.domain), f.name, f.overload): f for f in functions}
        self._depth = depth
        self._calls: dict[Node, Call] = {}

    @classmethod
    def of(cls, model: Model) -> "Linker":
        return cls(model.opsets, model.proto.functions)

    def bind(self, node: Node) -> Call:
        if node not in self._calls:
            with blaming(node):
                self._calls[node] = self._bind(node)
        return self._calls[node]

    def _bind(self, node: Node) -> Call:
        function = self._functions.get((node.domain, node.op_type, node.proto.overload))
        if function is not None:
            return self._bind_function(node, function)
        if node.domain not in self.opsets:
            raise UnsupportedOperator(f"the model imports no opset for the domain {node.domain!r}")
        operator, version = resolve(node.domain, node.op_type, self.opsets[node.domain])
        graphs = {name: Body(name, graph, node, self).close for name, graph in subgraphs(node.proto)}
        return Call(node, operator, version, graphs)

    def _bind_function(self, node: Node, function: onnx.FunctionProto) -> Call:
        if self._depth > _MAX_NESTING:
            raise InvalidNode("its function calls itself, or is nested too deeply")
        opsets = {**self.opsets, **(opsets_of(function.opset_import) if function.opset_import else {})}
        linker = Linker(opsets, self._functions.values(), self._depth + 1)
        body = Body(function.name, function_body(function, node.proto), node, linker)
        return Call(node, _FUNCTION_CALL, 0, {"function body": body.close})


def _call_function(*inputs: Typed | None, **attributes: Subgraph) -> tuple[Typed, ...]:
    return tuple(attributes["function body"].run([value for value in inputs if value is not None]))


_FUNCTION_CALL = Operator("", "model-local function", _call_function, by_sensitivity)


class Plan:
    def __init__(
        self, nodes: Sequence[Node], outputs: Sequence[str], linker: Linker, constants: Iterable[str] = ()
    ) -> None:
        self.nodes, self.outputs = nodes, outputs
        self.linker = linker
        self._constants: Scope = {}
        self._calls: dict[Node, Call] = {}
        for call in map(linker.bind, nodes):
            if (call.node.domain, call.node.op_type) == ("", "Constant") and call.node.writes:  # exports have thousands
                [(data, dtype)] = call.run((), {}, Evaluation())
                self._constants[call.node.outputs[0]] = Typed(read_only(data), dtype)
            else:
                self._calls[call.node] = call
        self._last_uses = last_uses(list(self._calls), keep=outputs)
        self._sizes = shape_arithmetic(nodes, constants) | {n for n in nodes if (n.domain, n.op_type) == ("", "Shape")}
        self._known = KnownSizes()

    def run(self, scope: Scope, evaluation: Evaluation) -> list[Typed]:
        """Consumes `scope`: each tensor leaves it after its last use."""
        return self.run_by(scope, partial(self.evaluate, scope, evaluation))

    def run_by(self, scope: Scope, evaluate: Callable[[Node], list[Typed]]) -> list[Typed]:
        scope.update(self._constants)
        for _ in walk(self._last_uses, scope, evaluate):
            pass
        return [scope[name] for name in self.outputs]

    def evaluate(self, scope: Scope, evaluation: Evaluation, node: Node) -> list[Typed]:
        call, inputs = self._calls[node], [scope[name] if name else None for name in node.inputs]
        if node in self._sizes:
            results = self._known.recall(node, inputs)
            return results or self._known.remember(call, inputs, rounded(call.run(inputs, scope, evaluation)))
        results = (evaluation.perform or Call.run)(call, inputs, scope, evaluation)
        return rounded(results) if evaluation.precision == "declared" else results


def rounded(results: Sequence[Typed]) -> list[Typed]:
    return [Typed(narrow(value), value.dtype) for value in results]


class Body(Plan):
    """The plan of a subgraph, or of a model-local function."""

    def __init__(self, label: str, graph: onnx.GraphProto, owner: Node, linker: Linker) -> None:
        self.label, self.graph, self.owner = label, graph, owner
        self.weights: dict[str, Tensor] = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        self.weights |= {tensor.values.name: sparse_to_array(tensor) for tensor in graph.sparse_initializer}
        self._inputs = [info.name for info in graph.input]
        super().__init__([Node(node) for node in graph.node], [i.name for i in graph.output], linker, self.weights)

    @cached_property
    def _typed_weights(self) -> Scope:
        return {name: typed(array) for name, array in self.weights.items()}

    def close(self, outer: Scope, evaluation: Evaluation) -> Subgraph:
        captured = {name: outer[name] for name in self.owner.reads if name in outer}
        return Subgraph(self.graph, partial(self._enter, captured | self._typed_weights, evaluation))

    def _enter(self, captured: Scope, evaluation: Evaluation, inputs: Sequence[Typed]) -> list[Typed]:
        if len(inputs) > len(self._inputs) or any(name not in self.weights for name in self._inputs[len(inputs) :]):
            raise InvalidNode(f"its {self.label} has {len(self._inputs)} inputs, but gets {len(inputs)}")
        scope = captured | dict(zip(self._inputs, inputs, strict=False))
        if evaluation.on_subgraph is not None:
            evaluation.on_subgraph(self, scope)
        with work.metered():
            return self.run(scope, evaluation)

    def evaluate(self, scope: Scope, evaluation: Evaluation, node: Node) -> list[Typed]:
        """A body can run any number of times, so even its plain nodes count as work."""
        results = super().evaluate(scope, evaluation, node)
        is_copy = self._calls[node].operator.allowance.kind == "exact"  # a Gather reads little of a large table
        touched = results if is_copy else [*results, *(scope[name] for name in node.inputs[:1] if name)]
        work.spend(work.PYTHON_STEP // 4 + work.VISIT * sum(getattr(x.data, "size", 0) for x in touched))
        return results
