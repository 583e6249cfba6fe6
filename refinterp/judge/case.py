"""A few nodes cut out of a model, with their inputs: what is varied to explain a fault, and saved to reproduce it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from refinterp.model.extract import extract
from refinterp.model.graph import Model, Node, tensor_type
from refinterp.model.values import Data, Tensor, Trace, typed


@dataclass(frozen=True)
class Case:
    model: Model
    feeds: Mapping[str, Data]

    @property
    def tensors(self) -> dict[str, Data]:
        """Everything that the nodes read from outside."""
        return {**self.model.weights, **self.feeds}

    def with_tensors(self, changed: Mapping[str, Tensor]) -> "Case":
        """Each stays a weight or a feed, as it was. Inputs are declared anew, with fixed shapes."""
        proto, tensors = self.model.copy_proto(), {**self.tensors, **changed}
        for info in proto.graph.input:
            if info.type.HasField("tensor_type"):
                info.type.CopyFrom(tensor_type(typed(tensors[info.name]).dtype, tensors[info.name].shape))
        weights = {name: tensors[name] for name in self.model.weights}
        return Case(Model(proto, weights, self.model.name), {name: tensors[name] for name in self.feeds})

    def with_feeds(self, further: Mapping[str, Tensor]) -> "Case":
        """For the oracle alone, since they are not declared as inputs."""
        return replace(self, feeds={**self.feeds, **further})

    def with_node(self, old: Node, *new: onnx.NodeProto) -> "Case":
        """`old` may belong to another case of the same nodes."""
        proto = self.model.copy_proto()
        del proto.graph.node[:]
        for node in self.model.nodes:
            proto.graph.node.extend(new if node.outputs == old.outputs else [node.proto])
        return replace(self, model=Model(proto, self.model.weights, self.model.name))

    def followed_by(self, name: str, op_type: str, constant: Tensor) -> "Case":
        """With the tensor `name` put through one more operator, whose second input is `constant`."""
        node, before, operand = self.model.producers[name], f"{name}:before", f"{name}:operand"
        renamed = copy_of(node)
        renamed.output[node.outputs.index(name)] = before
        further = onnx.helper.make_node(op_type, [before, operand], [name])
        return self.with_node(node, renamed, further).with_feeds({operand: constant})

    def with_opset(self, domain: str, version: int) -> "Case":
        proto = self.model.copy_proto()
        del proto.opset_import[:]
        opsets = self.model.opsets | {domain: version}
        proto.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())
        return replace(self, model=Model(proto, self.model.weights, self.model.name))


def copy_of(node: Node) -> onnx.NodeProto:
    return onnx.NodeProto.FromString(node.proto.SerializeToString())


def with_attribute(case: Case, node: Node, name: str, value: Any) -> Case:
    """None leaves the attribute out."""
    changed = copy_of(node)
    kept = [attribute for attribute in node.proto.attribute if attribute.name != name]
    del changed.attribute[:]
    changed.attribute.extend(kept if value is None else [*kept, onnx.helper.make_attribute(name, value)])
    return case.with_node(node, changed)


def cut_out(model: Model, nodes: Sequence[Node], trace: Trace, outputs: Iterable[str]) -> Case:
    part = extract(model, nodes, trace, outputs)
    return Case(part, {name: trace[name] for name in part.inputs})
