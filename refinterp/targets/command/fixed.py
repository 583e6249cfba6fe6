"""For a program that has one model built in, and can run no other."""

import onnx
from onnx import helper

from refinterp.model.graph import Model
from refinterp.model.values import identical


def is_served_by(part: Model, whole: Model) -> bool:
    """Whether a run of the whole model on the part's inputs gives the part's outputs."""
    if part.inputs.keys() != whole.inputs.keys() or not set(part.outputs) <= set(whole.outputs):
        return False
    protos = {node.writes[0]: node.proto for node in whole.nodes if node.writes}
    return all(protos.get(node.writes[0]) == node.proto for node in part.nodes if node.writes) and all(
        name in whole.stored and (weight is whole.stored[name] or identical(part.weights[name], whole.weights[name]))
        for name, weight in part.stored.items()
    )


def probe_for(model: Model) -> Model:
    """Another model with the same inputs, and with one more output. Each is a copy of the first input."""
    source, type_ = next(iter(model.inputs.items()))
    names = [f"{max(model.inputs, key=len)}_copy_{position}" for position in range(len(model.outputs) + 1)]
    graph = helper.make_graph(
        [helper.make_node("Identity", [source], [name], name) for name in names],
        "probe",
        [helper.make_value_info(*item) for item in model.inputs.items()],
        [helper.make_value_info(name, type_) for name in names],
    )
    opsets = [helper.make_opsetid("", model.opsets.get("", 13))]
    return Model(onnx.ModelProto(ir_version=model.proto.ir_version, opset_import=opsets, graph=graph), {})
