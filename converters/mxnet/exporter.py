"""An MXNet or Gluon model as ONNX, through MXNet's own exporter. Each node of the symbol counts as a layer."""

import json
from typing import Any, Dict, List

import mxnet as mx
import onnx
from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

from . import files

_OPSET, _IR_VERSION = 13, 7
"""The newest that the exporter writes. Left alone it claims the installed onnx's, which changes LSTM and LayerNorm."""

# Its check of the graph would assume that opset too. The finished model is checked instead.
onnx.checker.check_graph = lambda *arguments, **keywords: None


def describe() -> str:
    return "mxnet.onnx " + mx.__version__


def inspect(path: str) -> Dict[str, Any]:
    """A symbol holds no code, and it is run only once the exporter has converted each of its operators."""
    return {"format": "MXNet", "unlisted": []}


def unshaped(path: str) -> List[str]:
    return files.load(path).inputs


def export(path: str, destination: str, request: Dict[str, Any]) -> Dict[str, Any]:
    symbol, weights, inputs, params = files.load(path)
    shapes = [tuple(request["shapes"][name]) for name in inputs]
    types = [onnx.TensorProto.FLOAT] * len(inputs)
    graph = MXNetGraph().create_onnx_graph_proto(symbol, weights, shapes, types, opset_version=_OPSET, dynamic=False)
    found = _layers(symbol, {name for node in graph.node for name in node.output})
    exported = {native: name for _, _, tensors in found for name, native in tensors.items()}
    _keep(graph.input, inputs)
    _keep(graph.output, [exported[name] for name in symbol.list_outputs()])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    onnx.checker.check_model(model)
    onnx.save(model, destination)
    return {"layers": found, "notes": ["the weights are from " + params]}


def _layers(symbol: Any, written: Any) -> List[Any]:
    """The exporter calls a node's output by the node's name, followed by a number if there are several."""
    kinds = {node["name"]: node["op"] for node in json.loads(symbol.tojson())["nodes"] if node["op"] != "null"}
    tensors: Dict[str, Dict[str, str]] = {name: {} for name in kinds}
    for output in symbol.get_internals():
        if output.name in kinds:
            own = tensors[output.name]
            number = "" if not own and output.name in written else str(len(own))
            own[output.name + number] = output.list_outputs()[0]
    return [[name, kind, tensors[name]] for name, kind in kinds.items()]


def _keep(infos: Any, names: List[str]) -> None:
    """The exporter lists weights among the inputs, and outputs in the order of their nodes."""
    by_name = {info.name: info for info in infos}
    kept = [onnx.helper.make_value_info(name, by_name[name].type) for name in names]
    del infos[:]
    infos.extend(kept)
