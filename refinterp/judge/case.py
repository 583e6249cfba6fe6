"""A few nodes cut out of a model, with their inputs: what is varied to explain a fault, and saved to reproduce it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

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

    def with_node(self, old: Node, new: onnx.NodeProto) -> "Case":
        proto = self.model.copy_proto()
        proto.graph.node[self.model.position[old]].CopyFrom(new)
        return replace(self, model=Model(proto, self.model.weights, self.model.name))

    def with_opset(self, domain: str, version: int) -> "Case":
        proto = self.model.copy_proto()
        del proto.opset_import[:]
        opsets = self.model.opsets | {domain: version}
        proto.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())
        return replace(self, model=Model(proto, self.model.weights, self.model.name))


def cut_out(model: Model, nodes: Sequence[Node], trace: Trace, outputs: Iterable[str]) -> Case:
    part = extract(model, nodes, trace, outputs)
    return Case(part, {name: trace[name] for name in part.inputs})
