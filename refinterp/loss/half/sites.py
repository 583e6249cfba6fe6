"""Every node of a model, at any depth, and what a run shows about whether it can work in a half type."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
import onnx

from refinterp.diagnosis.survey import flops_of
from refinterp.loss.mixture import Mixture, NodeStep, Switches, all_off
from refinterp.model.analysis import shape_arithmetic, tensors_from_shapes
from refinterp.model.dtypes import FLOAT32, is_float, type_name
from refinterp.model.graph import Model, Node, subgraphs
from refinterp.model.values import Trace, Typed
from refinterp.model.wiring import initializer_names
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.call import Call, type_variable
from refinterp.oracle.context import Evaluation, Scope
from refinterp.oracle.plan import Body

Address: TypeAlias = tuple[int | str, ...]
"""The position of a node, after that of its owner and the label of its body."""
Key: TypeAlias = tuple[Address, str]
"""A tensor, with the address of the graph that defines it."""

_NEVER = ("BitCast", "MeanVarianceNormalization", "TreeEnsemble")
"""Their schemas admit half types. But the first needs its width, and the others hold float32 constants."""


class Role(Enum):
    UNSEEN = auto()
    PLAIN = auto()
    """It has nothing to lower, or works out sizes, which a half type would get wrong from 2,049 on."""
    STUCK = auto()
    """It computes in float32, and has no form for the half type."""
    UNIT = auto()
    FOLLOWER = auto()
    """It takes its input in either type."""
    MAKER = auto()
    """It can give its result in either type."""


@dataclass(eq=False)
class Site:
    node: Node
    address: Address
    name: str
    """With the path to its body."""
    inputs: tuple[Key, ...]
    outputs: tuple[Key, ...]
    role: Role = Role.UNSEEN
    halved_inputs: tuple[int, ...] = ()
    halved_outputs: tuple[int, ...] = ()
    only_moves: bool = False
    flops: float = 0.0
    sizes: dict[Key, int] = field(default_factory=dict)
    """The elements of each float tensor that it reads."""
    source_type: np.dtype | None = None
    """That of its first input."""


Performer: TypeAlias = Callable[[Site, Call, Sequence[Typed | None], Scope, Evaluation, Switches], list[Typed]]


class Sites:
    def __init__(self, model: Model, half: np.dtype) -> None:
        self.model, self.half, self.plain = model, half, Mixture.plain(model)
        self.constants: set[Key] = set()
        self.at = {site.address: site for site in self._listed(model.proto.graph, (), "", {})}
        self.of = {node: self.at[index,] for index, node in enumerate(model.nodes)}
        """Grows as bodies are entered."""
        from_shapes = tensors_from_shapes(model)
        self._sizes = shape_arithmetic(model.nodes, model.weights)
        self._sizes |= {node for node in model.nodes if from_shapes.intersection(node.writes)}

    def _listed(self, graph: onnx.GraphProto, address: Address, path: str, outer: Mapping[str, Key]) -> Iterator[Site]:
        nodes = [Node(proto) for proto in graph.node]
        stored = initializer_names(graph) if address else list(self.model.weights)
        own = [*stored, *(info.name for info in graph.input), *(name for node in nodes for name in node.writes)]
        keys = {**outer, "": ((), ""), **{name: (address, name) for name in own}}
        self.constants.update(keys[name] for name in stored)
        for index, node in enumerate(nodes):
            inputs, outputs = (tuple(keys[name] for name in names) for names in (node.inputs, node.outputs))
            site = Site(node, (*address, index), path + node.name, inputs, outputs)
            if node.op_type in ("Constant", "ConstantOfShape") and not node.domain:
                site.role = Role.MAKER if _makes_float32(node) else Role.PLAIN
                self.constants.update(outputs if site.role is Role.MAKER else ())
            yield site
            for label, body in subgraphs(node.proto):
                yield from self._listed(body, (*site.address, label), f"{site.name}/{label}/", keys)

    def enter(self, body: Body, _: Scope) -> None:
        if body.nodes and body.nodes[0] not in self.of:
            address = (*self.of[body.owner].address, body.label)
            self.of |= {node: self.at[*address, index] for index, node in enumerate(body.nodes)}

    def steps(self, perform: Performer) -> list["SiteStep"]:
        return [SiteStep(step, self, perform) for step in self.plain.steps if isinstance(step, NodeStep)]

    def survey(self, feeds: Trace) -> Scope:
        """Runs the original, and gives its outputs. FLOPs add up over the runs."""
        return replace(self.plain, steps=self.steps(self._watch)).run(feeds, all_off())

    def _watch(
        self, site: Site, call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation, _: Switches
    ) -> list[Typed]:
        results = call.run(inputs, scope, evaluation)
        site.flops += 0.0 if call.graphs else flops_of(call, call.step(inputs, results, evaluation))
        if site.role is Role.UNSEEN:
            site.sizes = {key: x.data.size for key, x in zip(site.inputs, inputs, strict=True) if x and _is_floats(x)}
            site.source_type = inputs[0].dtype if inputs and inputs[0] else None
            site.role = self._role(site, call, inputs, results)
        return results

    def _role(self, site: Site, call: Call, inputs: Sequence[Typed | None], results: Sequence[Typed]) -> Role:
        node, rule = call.node, call.operator.allowance
        wide_inputs, wide_outputs = ([i for i, x in enumerate(xs) if _is_float32(x)] for xs in (inputs, results))
        is_cast = (node.domain, node.op_type) == ("", "Cast")
        if is_cast and wide_outputs and not wide_inputs and inputs[0] and inputs[0].dtype.kind not in "OUS":
            return Role.MAKER
        if not node.domain and wide_inputs and not wide_outputs and node.op_type in ("Cast", "Shape", "Size"):
            return Role.FOLLOWER if _takes(call, 0, self.half) and results[0].dtype.kind != "O" else Role.PLAIN
        if not wide_inputs or call.graphs or node in self._sizes or rule.random:
            return Role.PLAIN
        halved = [index for index in wide_inputs if _takes(call, index, self.half)]
        follows = is_cast or all(_follows(call, halved, index) for index in wide_outputs if node.outputs[index])
        is_quantised = rule.requantises or any(x and x.dtype.itemsize == 1 and x.dtype.kind != "b" for x in inputs)
        holds_more = any(x is not None and not isinstance(x.data, np.ndarray) for x in (*inputs, *results))
        if wide_inputs[0] not in halved or not follows or is_quantised or holds_more or node.op_type in _NEVER:
            return Role.STUCK
        site.halved_inputs, site.halved_outputs = tuple(halved), tuple(i for i in wide_outputs if node.outputs[i])
        site.only_moves = len(halved) == 1 and bool(wide_outputs) and (rule is exact or is_cast)
        return Role.UNIT


class SiteStep(NodeStep):
    """A node of the main graph, of which it and the nodes in its bodies are run by `perform`."""

    def __init__(self, plain: NodeStep, sites: Sites, perform: Performer) -> None:
        super().__init__(plain.call, follows_type=plain.follows_type)
        self._sites, self._perform = sites, perform

    def perform(
        self, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation, switches: Switches
    ) -> list[Typed]:
        def at_any_depth(call: Call, inputs: Sequence[Typed | None], scope: Scope, inner: Evaluation) -> list[Typed]:
            return self._perform(self._sites.of[call.node], call, inputs, scope, inner, switches)

        if self.call.graphs:
            evaluation.perform, evaluation.on_subgraph = at_any_depth, self._sites.enter
        return at_any_depth(self.call, inputs, scope, evaluation)


def _makes_float32(node: Node) -> bool:
    if not node.proto.attribute:
        return node.op_type == "ConstantOfShape"
    attribute = node.proto.attribute[0]
    return attribute.name.startswith("value_float") or attribute.t.data_type == onnx.TensorProto.FLOAT


def _is_floats(value: Typed) -> bool:
    return isinstance(value.data, np.ndarray) and is_float(value.dtype)


def _is_float32(value: Typed | None) -> bool:
    return value is not None and isinstance(value.data, np.ndarray) and value.dtype == FLOAT32


def _takes(call: Call, index: int, half: np.dtype) -> bool:
    """onnxruntime's own float operators take float16 for all their floats."""
    if call.schema is None or call.operator.schema is not None:
        return call.schema is not None and half == np.float16
    allowed = {each.type_param_str: each.allowed_type_strs for each in call.schema.type_constraints}
    return f"tensor({type_name(half)})" in allowed.get(type_variable(call.schema.inputs, index), ())


def _follows(call: Call, halved: Sequence[int], output: int) -> bool:
    """Whether the output has the type of one of these inputs. The statistics of onnxruntime's norms are float32."""
    if call.schema is None or call.operator.schema is not None:
        return call.schema is not None and not (call.node.op_type.endswith("Normalization") and output in (1, 2))
    return type_variable(call.schema.outputs, output) in {type_variable(call.schema.inputs, index) for index in halved}
